"""The report: every pass's results for each kernel, and the verdict on the capture."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pyarrow as pa

from gpufl.analysis import ranks, samples, sass, timing
from gpufl.analysis.grouping import sum_by
from gpufl.analysis.processes import describe_processes, measured_passes
from gpufl.analysis.runs import check_runs
from gpufl.analysis.verdict import Verdict
from gpufl.store.directory import StoredCapture

SCHEMA = 1

_MEASURES = [
    "launches",
    "total_ns",
    "samples",
    "stalls",
    "sass_launches",
    "inst_executed",
    "thread_inst_executed",
    "metrics",
    "lines",
]
_VARIANT_KEYS = (
    *timing.SHAPE_KEYS,
    *["launches", "total_ns", "cubin_crc", "samples", "inst_executed", "thread_inst_executed"],
)
_NOTHING_RAN: dict[str, dict[str, Any]] = {
    "kernel": {"launches": 0, "total_ns": 0},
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

    def ranked(self) -> list[dict[str, Any]]:
        kernels = [
            {"name": name, **self.unseen, **measures, "variants": self._variants(name)}
            for name, measures in sorted(self.measures.items())
        ]
        weights = ("total_ns", "samples", "inst_executed")
        return sorted(kernels, key=lambda kernel: [-(kernel[key] or 0) for key in weights])


def summarize(stored: StoredCapture) -> dict[str, Any]:
    verdict, kernels = Verdict(), _Kernels()
    processes = describe_processes(stored, verdict)
    check_runs(stored, verdict)
    ranks.add_totals(stored, processes)
    measured = measured_passes(stored)
    sections = dict.fromkeys(("memcpys", "memsets", "sampling", "sass_uncounted"))
    for name, add in (("kernel", _add_timing), ("pcsampling", _add_samples), ("sass", _add_sass)):
        if name in measured:
            sections.update(add(stored, kernels, verdict))
    # A kernel that a pass has no record of did not run there, unless that pass was cut short.
    cut_short = {name for each in processes if not _is_whole(each) for name in each["passes"]}
    for name in measured - cut_short:
        kernels.unseen.update(_NOTHING_RAN[name])
    if not measured and verdict.complete:
        verdict.gaps.append("Nothing was captured.")
    return {
        "schema": SCHEMA,
        "complete": verdict.complete,
        "warnings": verdict.warnings,
        "command": stored.command and list(stored.command),
        "processes": processes,
        "ranks": ranks.by_rank(processes),
        "kernels": kernels.ranked(),
        "unfinished": timing.unfinished(stored.table("kernels"), processes)
        if "kernel" in measured
        else None,
        **sections,
    }


def _is_whole(process: dict[str, Any]) -> bool:
    ready = process["readiness"]["state"] == "ready"
    return bool(ready and process["end"] == "clean" and not process["dropped"])


def _add_timing(stored: StoredCapture, kernels: _Kernels, verdict: Verdict) -> dict[str, Any]:
    timing.check_work(stored, verdict)
    kernels.shapes = timing.launch_shapes(stored.table("kernels"))
    for name, shapes in kernels.shapes.items():
        times = [shape["total_ns"] for shape in shapes if shape["total_ns"] is not None]
        kernels.measures[name].update(
            launches=sum(shape["launches"] for shape in shapes),
            total_ns=sum(times) if times else None,
        )
    return {
        "memcpys": timing.transfers(stored.table("memcpys"), ["kind"]),
        "memsets": timing.transfers(stored.table("memsets"), [])[0],
    }


def _add_samples(stored: StoredCapture, kernels: _Kernels, verdict: Verdict) -> dict[str, Any]:
    table = stored.table("pc_samples")
    kernels.add_by_cubin(table, ["samples"])
    for name, stalls in samples.stalls_by_kernel(table).items():
        kernels.measures[name].update(samples=sum(stalls.values()), stalls=stalls)
    return {"sampling": samples.account_for_samples(stored, kernels.measures, verdict)}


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
