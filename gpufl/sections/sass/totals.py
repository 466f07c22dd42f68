"""SASS counts, checked against the launches that they should cover."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpufl.engine.grouping import sum_by
from gpufl.format.directory import StoredCapture
from gpufl.model.names.demangling import demangle_all
from gpufl.model.verdict import Verdict, counted, some_names
from gpufl.sections.samples.totals import INSTRUCTION_KEYS

PREFIX = "smsp__sass_"
BASIC_METRICS = ("inst_executed", "thread_inst_executed")
_BOUNDS = ("kernel", "launch_skip", "launch_count", "skip_kernel")


def metric_names(stored: StoredCapture) -> list[str]:
    lists = (
        names
        for file in stored.files
        for names in (
            file.metadata.options.get("sass_metrics", ()),
            file.metadata.sass_metrics.names if file.metadata.sass_metrics else (),
        )
    )
    asked = (name for names in lists for name in names)
    names = dict.fromkeys([*BASIC_METRICS, *(name.removeprefix(PREFIX) for name in asked)])
    return [name for name in names if name not in INSTRUCTION_KEYS]


def by_instruction(stored: StoredCapture) -> pa.Table:
    """A column per metric. The file leaves out zeros."""
    counts, metrics = stored.table("sass_counts"), metric_names(stored)
    wide = counts.select(INSTRUCTION_KEYS)
    stored_names = counts["metric"].cast(pa.string())
    for name in metrics:
        chosen = pc.is_in(stored_names, pa.array([name, PREFIX + name]))
        wide = wide.append_column(name, pc.if_else(chosen, counts["value"], 0))
    order = [(key, "ascending") for key in ("process", "cubin_crc", "pc_offset")]
    return sum_by(wide, INSTRUCTION_KEYS, metrics).sort_by(order)


@dataclass
class Launches:
    launches: int = 0
    instrumented_launches: int = 0
    instrumented_warps: int = 0


@dataclass
class KernelCoverage:
    """Every warp runs a kernel's first instruction once, so that count says what was counted."""

    entry_warps: int = 0
    direct: Launches = field(default_factory=Launches)
    replayed: Launches = field(default_factory=Launches)

    @property
    def launches(self) -> int:
        return self.direct.launches + self.replayed.launches

    @property
    def expected_warps(self) -> int:
        return self.direct.instrumented_warps + self.replayed.instrumented_warps

    @property
    def counted_launches(self) -> int | None:
        """None when the counts fit no known set of launches."""
        if self.entry_warps == self.expected_warps:
            return self.direct.instrumented_launches + self.replayed.instrumented_launches
        if self.entry_warps == self.direct.instrumented_warps:
            return self.direct.instrumented_launches
        return None if self.entry_warps else 0


def coverage_by_kernel(stored: StoredCapture, instructions: pa.Table) -> dict[str, KernelCoverage]:
    coverage: dict[str, KernelCoverage] = defaultdict(KernelCoverage)
    columns = ["launches", "instrumented_launches", "instrumented_warps"]
    for row in sum_by(stored.table("sass_launches"), ["name", "in_graph"], columns).to_pylist():
        launches = Launches(*(row[column] for column in columns))
        setattr(coverage[row["name"]], "replayed" if row["in_graph"] else "direct", launches)
    entries = instructions.filter(pc.equal(instructions["pc_offset"], 0))
    for row in sum_by(entries, ["name"], ["inst_executed"]).to_pylist():
        coverage[row["name"]].entry_warps = row["inst_executed"]
    return dict(coverage)


def check_coverage(
    stored: StoredCapture,
    coverage: Mapping[str, KernelCoverage],
    timed_launches: Mapping[str, int],
    verdict: Verdict,
) -> list[dict[str, Any]]:
    """The kernels that ran and whose counts are absent or short, each with the reason."""
    bounded = any(key in file.metadata.options for file in stored.files for key in _BOUNDS)
    symbols = [note.symbol.encode() for file in stored.files for note in file.metadata.skipped]
    deadlocking = set(demangle_all(symbols))
    bounded |= bool(deadlocking)
    uncounted = []
    for name in sorted({*coverage, *timed_launches}):
        kernel = coverage.get(name, KernelCoverage())
        if kernel.entry_warps < kernel.expected_warps:
            reason = "partly_counted" if kernel.entry_warps else "not_instrumented"
        elif kernel.entry_warps:
            continue
        elif name in deadlocking:
            reason = "would_deadlock"
        elif not kernel.launches:
            reason = "not_seen"
        else:
            reason = "not_selected" if bounded else "not_instrumented"
        launches = kernel.launches or timed_launches.get(name)
        uncounted.append({"name": name, "launches": launches, "reason": reason})

    for reason, fate in _FATES.items():
        if names := [str(each["name"]) for each in uncounted if each["reason"] == reason]:
            excused = bounded and reason in ("not_selected", "not_seen")
            (verdict.cautions if excused else verdict.gaps).append(
                f"{counted(len(names), 'kernel')} {fate}: {some_names(names)}."
            )
    if not any(kernel.entry_warps for kernel in coverage.values()):
        hint = "Check --kernel and --launch-skip." if bounded else "No kernel was instrumented."
        verdict.gaps.append(f"The sass pass is empty. {hint}")
    if names := [name for name, each in coverage.items() if each.entry_warps > each.expected_warps]:
        verdict.cautions.append(
            f"The SASS counts of {counted(len(names), 'kernel')} include launches that could not "
            f"be seen, from a graph or from the device, so sass_launches is unknown: "
            f"{some_names(names)}."
        )
    if names := [
        name
        for name, kernel in coverage.items()
        if timed_launches and kernel.launches != timed_launches.get(name, 0)
    ]:
        verdict.cautions.append(
            f"The runs did different work, as when the first uses up standard input or fills a "
            f"cache. Launch counts differ for {some_names(names)}."
        )
    _check_graphs(stored, coverage, bounded, verdict)
    return uncounted


_FATES = {
    "not_instrumented": "ran in the sass pass and got no counts",
    "partly_counted": "got SASS counts for only some of the launches",
    "not_seen": "ran in the kernel pass and did not appear in the sass pass",
    "not_selected": "fell outside --kernel, --skip-kernel, --launch-skip and --launch-count",
    "would_deadlock": "got no SASS counts, since counting them held one up for the other",
}


def _check_graphs(
    stored: StoredCapture, coverage: Mapping[str, KernelCoverage], bounded: bool, verdict: Verdict
) -> None:
    unlisted = sum(note.replays for file in stored.files for note in file.metadata.unlisted_graphs)
    if bounded and (unlisted or any(kernel.replayed.launches for kernel in coverage.values())):
        verdict.cautions.append(
            "Graph replays are not counted with --kernel, --skip-kernel, --launch-skip or "
            "--launch-count. Leave those out to count them."
        )
    elif unlisted:
        verdict.gaps.append(
            f"{counted(unlisted, 'graph replay')} may have run kernels that got no SASS counts: "
            "the graph is older than the capture, or has conditional nodes."
        )
