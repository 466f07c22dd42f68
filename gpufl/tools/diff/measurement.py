"""One capture, cut down to what a comparison needs, so that many fit in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gpufl.engine.grouping import sum_by
from gpufl.engine.selection import view_of
from gpufl.format.directory import StoredCapture
from gpufl.sections.processes.accounts import measured_passes
from gpufl.sections.summary import summarize
from gpufl.tools.diff.series import Series, series_by_name


@dataclass
class Kernel:
    launches: int | None  # in the kernel pass
    series: Series | None  # those of them that finished
    stalls: dict[str, int]
    seen_launches: int  # in the sass pass
    counted_launches: int | None  # those of them that `instructions` covers; None if unknown
    instructions: int | None


@dataclass
class Measurement:
    path: str
    complete: bool
    warnings: list[str]
    command: list[str] | None
    filter: dict[str, Any] | None
    passes: set[str]
    processes: list[dict[str, Any]]
    kernels: dict[str, Kernel]


def measure(path: str, stored: StoredCapture) -> Measurement:
    view = view_of(stored)
    summary, series = summarize(view, details=False), series_by_name(view)
    tally = sum_by(view.table("sass_launches"), ["name"], ["launches"]).to_pylist()
    seen = {row["name"]: row["launches"] for row in tally}
    kernels = {
        each["name"]: Kernel(
            each["launches"],
            series.get(each["name"]),
            each["stalls"] or {},
            seen.get(each["name"], 0),
            each["sass_launches"],
            each["inst_executed"],
        )
        for each in summary["kernels"]
    }
    return Measurement(
        path,
        summary["complete"],
        summary["warnings"],
        summary["command"],
        summary.get("filter"),
        measured_passes(view),
        summary["processes"],
        kernels,
    )
