"""Each kernel's SASS instruction counts, and the kernels whose counts are absent or short."""

from __future__ import annotations

from gpufl.engine.grouping import sum_by
from gpufl.model.verdict import Verdict
from gpufl.sections.kernels.entries import KernelEntries, cubin_variant
from gpufl.sections.sass.totals import (
    BASIC_METRICS,
    by_instruction,
    check_coverage,
    coverage_by_kernel,
    metric_names,
)
from gpufl.sections.sass.types import Keys as Keys
from gpufl.sections.section import Context, Section


class Sass(Section[Keys]):
    needs_pass, detailed = "sass", False

    def __init__(self) -> None:
        self._faults: list[Verdict] = []

    def summarize(self, context: Context, summary: Keys) -> None:
        view, kernels = context.view, KernelEntries(summary)
        instructions = by_instruction(view)
        for row in sum_by(instructions, ["name"], metric_names(view)).to_pylist():
            kernel = kernels[row.pop("name")]
            kernel["inst_executed"], kernel["thread_inst_executed"] = map(row.pop, BASIC_METRICS)
            kernel["metrics"] = row
        for row in sum_by(instructions, ["name", "cubin_crc"], list(BASIC_METRICS)).to_pylist():
            variant = cubin_variant(kernels[row["name"]], row["cubin_crc"])
            variant["inst_executed"], variant["thread_inst_executed"] = map(row.pop, BASIC_METRICS)
        coverage = coverage_by_kernel(view, instructions)
        for name, covered in coverage.items():
            kernels[name]["sass_launches"] = covered.counted_launches
        timed = {name: each["launches"] for name, each in kernels.items() if each["launches"]}
        self._faults = [Verdict()]
        summary["sass_uncounted"] = check_coverage(view, coverage, timed, self._faults[0])

    def check(self, context: Context, summary: Keys, verdict: Verdict) -> None:
        verdict.gaps += self._faults[0].gaps
        verdict.cautions += self._faults[0].cautions
