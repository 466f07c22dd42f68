"""The report: every pass's results for each kernel, and the verdict on the capture."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pyarrow as pa

from gpufl.device.arch_file import Arch
from gpufl.engine.grouping import sum_by
from gpufl.engine.launches import recorded
from gpufl.engine.reduction import Reduced, WorkTotals, reduce_processes
from gpufl.engine.selection import SelectedCapture, describe, origin_ns, view_of
from gpufl.engine.work import WorkNames
from gpufl.format.directory import StoredCapture
from gpufl.model.names.families import family
from gpufl.model.names.short_names import short_names
from gpufl.model.selection import Selection
from gpufl.model.verdict import Verdict
from gpufl.sections import lines as source
from gpufl.sections import ranking as findings
from gpufl.sections.kernels import times as kernel_times
from gpufl.sections.processes.accounts import describe_processes, measured_passes
from gpufl.sections.processes.missing_ranks import check_ranks
from gpufl.sections.processes.runs import check_runs, duty_cycle
from gpufl.sections.ranks import totals as ranks
from gpufl.sections.ranks.collectives import match_collectives
from gpufl.sections.roofline.section import roofline
from gpufl.sections.samples import totals as samples
from gpufl.sections.sass import totals as sass
from gpufl.sections.telemetry.checks import check_telemetry
from gpufl.sections.telemetry.series import summarize_telemetry
from gpufl.sections.xids import events as xids

SCHEMA = 1

_MEASURES = [
    "launches",
    "total_ns",
    "own_ns",
    *kernel_times.SPREAD_KEYS,
    "shape",
    "occupancy",
    "samples",
    "stalls",
    "sass_launches",
    "inst_executed",
    "thread_inst_executed",
    "metrics",
    "lines",
]
_SECTIONS = [
    *["origin_ns", "time", "host_calls", "ranges", "ranges_left_out", "outside_ranges"],
    *["graphs", "graphs_left_out", "collectives", "unfinished", "memcpys", "memsets"],
    *["sampling", "sass_uncounted", "telemetry", "xids", "roofline"],
]
_VARIANT_KEYS = (
    *kernel_times.SHAPE_KEYS,
    *["launches", "total_ns", "own_ns"],
    *["cubin_crc", "samples", "inst_executed", "thread_inst_executed"],
)
_NOTHING_RAN: dict[str, dict[str, Any]] = {
    "kernel": {"launches": 0, "total_ns": 0, "own_ns": 0},
    "pcsampling": {"samples": 0, "stalls": {}},
    "sass": {"sass_launches": 0},
}


class _Kernels:
    """Gathers each pass's results by kernel name. What no pass measured stays null."""

    def __init__(self) -> None:
        self.unseen: dict[str, Any] = dict.fromkeys(_MEASURES)  # for a kernel that a pass never met
        self.measures: dict[str, dict[str, Any]] = defaultdict(dict)
        self.shapes: dict[str, list[dict[str, Any]]] = {}
        self._cubins: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)

    def add_by_cubin(self, table: pa.Table, columns: list[str]) -> None:
        for row in sum_by(table, ["name", "cubin_crc"], columns).to_pylist():
            # SASS records keep only the checksum's low 32 bits.
            crc = row["cubin_crc"] = row["cubin_crc"] & 0xFFFFFFFF
            self._cubins[row.pop("name")].setdefault(crc, {}).update(row)

    def _variants(self, name: str) -> list[dict[str, Any]]:
        cubins = [cubin for _, cubin in sorted(self._cubins[name].items())]
        groups = (group for group in (self.shapes.get(name, []), cubins) if len(group) > 1)
        return [{**dict.fromkeys(_VARIANT_KEYS), **each} for group in groups for each in group]

    def ranked(self, shorts: dict[str, str]) -> list[dict[str, Any]]:
        kernels = [
            {"name": name, "short_name": shorts[name], "family": family(name)}
            | {**self.unseen, **measures, "variants": self._variants(name)}
            for name, measures in sorted(self.measures.items())
        ]
        weights = ("own_ns", "samples", "inst_executed")
        return sorted(kernels, key=lambda kernel: [-(kernel[key] or 0) for key in weights])


def summarize(
    stored: StoredCapture, details: bool = True, arch: Arch | None = None
) -> dict[str, Any]:
    """`stored` may be a selection. The verdict is on the whole capture even then.

    Without `details` it has no timeline, source lines or findings, which take most of the time.
    """
    view, verdict = view_of(stored), Verdict()
    processes = describe_processes(view.whole, verdict)
    xids.warn_of_xids(view.whole, verdict)
    if details:
        source.check_cubins(view.whole, verdict)
    check_runs(view.whole, verdict)
    job = check_ranks(view, verdict)
    check_telemetry(view.whole, verdict)
    reduced = reduce_processes(view, processes, details, arch or Arch())
    ranks.add_totals(view, processes, dict(reduced.by_process))
    measured = measured_passes(view.whole)
    if "kernel" in measured:
        reduced.flaws.check(verdict)
    kernels, sections = _measure(view.whole, reduced.whole, measured, verdict)
    # From all the names, so that a kernel is called the same under every filter.
    shorts = short_names(sorted(kernels.measures))
    if view.selection:
        kernels, sections = _measure(view, reduced.selected, measured, Verdict())
    if details and "kernel" in measured:
        sections.update(_add_timeline(view, kernels, reduced))
    if details:
        sections["roofline"] = roofline(view, reduced.roofline, arch, verdict)
    for name, lines in source.lines_by_kernel(view, verdict).items() if details else ():
        if name in kernels.measures:
            kernels.measures[name]["lines"] = lines
    # A kernel that a pass has no record of did not run there, unless that pass was cut short.
    cut_short = {name for each in processes if not _is_whole(each) for name in each["passes"]}
    for name in measured - cut_short:
        kernels.unseen.update(_NOTHING_RAN[name])
    if not measured and verdict.complete:
        verdict.gaps.append("Nothing was captured.")
    summary: dict[str, Any] = {
        "schema": SCHEMA,
        "complete": verdict.complete,
        "sampled": duty_cycle(view.whole),
        "warnings": verdict.warnings,
        "command": stored.command and list(stored.command),
        "filter": describe(view),
        "findings": None,
        "processes": processes,
        "job": job,
        "ranks": ranks.by_rank(view, processes),
        "kernels": kernels.ranked(shorts),
        "filtered_out_kernels": [
            {"name": name, "short_name": short}
            for name, short in shorts.items()
            if name not in kernels.measures
        ],
        **dict.fromkeys(_SECTIONS),
        **sections,
    }
    if details:
        summary["telemetry"] = summarize_telemetry(view, processes, dict(reduced.weights))
        summary["xids"] = xids.describe_xids(view, processes)
        summary["findings"] = findings.find(view, summary, reduced.evidence)
    return summary


def _measure(
    stored: StoredCapture, work: WorkTotals, measured: set[str], verdict: Verdict
) -> tuple[_Kernels, dict[str, Any]]:
    kernels = _Kernels()
    sections: dict[str, Any] = {}
    if "kernel" in measured:
        measures, kernels.shapes = work.shapes.by_name(view_of(stored).whole.names)
        kernels.measures.update(measures)
        sections.update(memcpys=work.copies.by_kind(), memsets=work.fills.entry())
    for name, add in (("pcsampling", _add_samples), ("sass", _add_sass)):
        if name in measured:
            sections.update(add(stored, kernels, verdict))
    return kernels, sections


def _whole_processes(stored: StoredCapture) -> StoredCapture:
    """The selected ranks, for what has no time by which to cut it further."""
    view = view_of(stored)
    if not view.selection.within_processes:
        return stored
    return SelectedCapture(view.whole, Selection(ranks=view.selection.ranks))


def _add_timeline(view: SelectedCapture, kernels: _Kernels, reduced: Reduced) -> dict[str, Any]:
    names = view.whole.names
    for name, spread in reduced.spreads.by_name(names).items():
        kernels.measures[name].update(spread)
    has_calls = (recorded(view, "host_calls") & view.processes).any()
    return {
        "origin_ns": origin_ns(view) if any(f.first_ns is not None for f in view.files) else None,
        "time": reduced.time,
        "host_calls": reduced.calls.by_function() if has_calls else None,
        **reduced.ranges.sections(view),
        **reduced.graphs.sections(WorkNames(view.whole)),
        "collectives": match_collectives(reduced.members),
        "unfinished": reduced.unfinished,
    }


def _is_whole(process: dict[str, Any]) -> bool:
    ready = process["readiness"]["state"] == "ready"
    return bool(ready and process["end"] == "clean" and not process["dropped"])


def _add_samples(stored: StoredCapture, kernels: _Kernels, verdict: Verdict) -> dict[str, Any]:
    table = stored.table("pc_samples")
    kernels.add_by_cubin(table, ["samples"])
    for name, stalls in samples.stalls_by_kernel(table).items():
        kernels.measures[name].update(samples=sum(stalls.values()), stalls=stalls)
    account = samples.account_for_samples(_whole_processes(stored), kernels.measures, verdict)
    return {"sampling": account}


def _add_sass(stored: StoredCapture, kernels: _Kernels, verdict: Verdict) -> dict[str, Any]:
    instructions = sass.by_instruction(stored)
    coverage = sass.coverage_by_kernel(stored, instructions)
    kernels.add_by_cubin(instructions, list(sass.BASIC_METRICS))
    for row in sum_by(instructions, ["name"], sass.metric_names(stored)).to_pylist():
        measures = kernels.measures[row.pop("name")]
        measures.update({name: row.pop(name) for name in sass.BASIC_METRICS})
        measures.update(metrics=row, sass_launches=None)
    for name, kernel in coverage.items():
        kernels.measures[name]["sass_launches"] = kernel.counted_launches
    timed = {name: kernels.measures[name]["launches"] for name in kernels.shapes}
    return {"sass_uncounted": sass.check_coverage(stored, coverage, timed, verdict)}
