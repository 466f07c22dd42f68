"""Each process's share of the work, and the totals of each rank."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gpufl.engine.grouping import sum_by
from gpufl.engine.selection import SelectedCapture

_PASS_OF_TOTAL = {
    **dict.fromkeys(("launches", "total_ns", "own_ns"), "kernel"),
    "samples": "pcsampling",
}


def add_totals(
    view: SelectedCapture,
    processes: Sequence[dict[str, Any]],
    kernels: Mapping[int, Mapping[str, int | None]],
) -> None:
    """They are null for a process of a rank that was not selected.

    `kernels` has the launches and time of each process that has any.
    """
    for process in processes:
        ready = process["readiness"]["state"] == "ready"
        for key, owner in _PASS_OF_TOTAL.items():
            measured = ready and owner in process["passes"] and _is_selected(view, process)
            process[key] = 0 if measured else None
    for index, totals in kernels.items():
        processes[index].update(totals)
    for row in sum_by(view.table("pc_samples"), ["process"], ["samples"]).to_pylist():
        processes[row["process"]]["samples"] = row["samples"]


def _is_selected(view: SelectedCapture, process: dict[str, Any]) -> bool:
    return view.selection.ranks is None or process["rank"] in view.selection.ranks


def by_rank(view: SelectedCapture, processes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Processes that have no rank are left out."""
    members = defaultdict(list)
    for index, process in enumerate(processes):
        if process["rank"] is not None and _is_selected(view, process):
            members[process["rank"]].append(index)
    return [
        {"rank": rank, "processes": indices, **_totals([processes[index] for index in indices])}
        for rank, indices in sorted(members.items())
    ]


def _totals(processes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    totals: dict[str, Any] = {
        "hosts": sorted({process["host"] for process in processes if process["host"]})
    }
    for key in (*_PASS_OF_TOTAL, "dropped"):
        known = [process[key] for process in processes if process[key] is not None]
        totals[key] = sum(known) if known else None
    totals["stopped_early"] = any(process["stopped_early"] for process in processes)
    clean = all(process["end"] == "clean" for process in processes)
    return {**totals, "end": "clean" if clean else "unfinished"}
