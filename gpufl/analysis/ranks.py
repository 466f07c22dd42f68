"""Each process's share of the work, and the totals of each rank."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from gpufl.analysis.grouping import sum_by
from gpufl.analysis.timing import durations
from gpufl.store.directory import StoredCapture

_PASS_OF_TOTAL = {"launches": "kernel", "total_ns": "kernel", "samples": "pcsampling"}


def add_totals(stored: StoredCapture, processes: Sequence[dict[str, Any]]) -> None:
    kernels = stored.table("kernels")
    timed = kernels.select(["process"]).append_column("total_ns", durations(kernels))
    found = [
        *(
            {"process": each["values"], "launches": each["counts"]}
            for each in pc.value_counts(kernels["process"]).to_pylist()
        ),
        *sum_by(timed, ["process"], ["total_ns"]).to_pylist(),
        *sum_by(stored.table("pc_samples"), ["process"], ["samples"]).to_pylist(),
    ]
    for process in processes:
        ready = process["readiness"]["state"] == "ready"
        for key, owner in _PASS_OF_TOTAL.items():
            process[key] = 0 if ready and owner in process["passes"] else None
    for totals in found:
        processes[totals.pop("process")].update(totals)


def by_rank(processes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Processes that have no rank are left out."""
    members = defaultdict(list)
    for index, process in enumerate(processes):
        if process["rank"] is not None:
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
