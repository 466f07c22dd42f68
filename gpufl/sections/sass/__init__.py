"""Each kernel's SASS instruction counts, and the kernels whose counts are absent or short."""

from __future__ import annotations

from collections import ChainMap, Counter

from gpufl.model.arrays import rows_in
from gpufl.model.verdict import Verdict
from gpufl.sections.kernels.entries import KernelEntries, cubin_variant
from gpufl.sections.sass import tables
from gpufl.sections.sass.coverage import Coverage
from gpufl.sections.sass.metrics import BASIC_METRICS, metric_names, metric_totals
from gpufl.sections.sass.types import Keys as Keys
from gpufl.sections.section import Context, Section


class Sass(Section[Keys]):
    needs_pass, detailed = "sass", False
    position = 90
    tables = staticmethod(tables.tables)

    def summarize(self, context: Context, summary: Keys) -> None:
        view, kernels = context.view, KernelEntries(summary)
        counts, others = view.counts("sass_counts"), metric_names(view.whole)[len(BASIC_METRICS) :]
        at_entry = {"is_entry": (counts["pc_offset"] == 0).view("int8")}
        keys = ("name", "cubin_crc", "is_entry")
        totals = metric_totals(view.whole, ChainMap(at_entry, counts), keys)
        entry_warps: Counter[str] = Counter()
        for code, checksum, is_entry, warps, threads, *values in rows_in(totals):
            kernel = kernels[view.whole.names[code]]
            for entry in (kernel, cubin_variant(kernel, checksum)):
                entry["inst_executed"] = (entry["inst_executed"] or 0) + warps
                entry["thread_inst_executed"] = (entry["thread_inst_executed"] or 0) + threads
            metrics = kernel["metrics"] = kernel["metrics"] or dict.fromkeys(others, 0)
            for name, value in zip(others, values, strict=True):
                metrics[name] += value
            if is_entry:
                entry_warps[kernel["name"]] += warps
        # This is set only after the workers' sections have been merged, and check() reads it.
        self._coverage = Coverage(view, entry_warps, summary["kernels"])
        for name, covered in self._coverage.by_kernel.items():
            kernels[name]["sass_launches"] = covered.counted_launches
        summary["sass_uncounted"] = self._coverage.uncounted()

    def check(self, context: Context, summary: Keys, verdict: Verdict) -> None:
        self._coverage.check(verdict)
