"""Where each device's time went: compute, communication, copies and idle."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpufl.engine.gaps import Gaps, join_gaps
from gpufl.engine.host_activity import HostActivity
from gpufl.engine.intervals import covered
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.work import COMMUNICATION, COMPUTE, COPY, DeviceWork
from gpufl.model.arrays import Array

_GAPS_PER_DEVICE = 10
_GAPS_IN_ALL = 1000  # shared among the processes, each of which gets at least one


class Times(NamedTuple):
    """In ns. Each of the first five is the time in which some work of that sort ran."""

    busy: int
    kernels: int
    compute: int
    communication: int
    copies: int
    idle: int
    launch_wait: int
    setup: int


class Breakdown:
    """Reads the blocks of one device."""

    def __init__(self, device: DeviceWork, host: HostActivity, processes: int) -> None:
        self._device, self._host = device, host
        self._listed = min(max(_GAPS_IN_ALL // processes, 1), _GAPS_PER_DEVICE)
        self._parts: list[Times] = []
        self._starts: list[int] = []
        self._longest: list[Gaps] = []

    def read(self, block: WorkBlock) -> None:
        work, gaps, first = block.work, block.gaps, block.first
        start, end, kind = work.start, work.end, block.kind
        reach: Array | None = block.reach
        if work.selected is not None:
            kept, first = np.flatnonzero(work.selected), int(work.selected[:first].sum())
            start, end = (self._device.process.clipped(each.take(kept)) for each in (start, end))
            kind, reach = kind.take(kept), None

        def added(start: Array, end: Array, first: int, reach: Array | None = None) -> int:
            return covered(start, end, reach) - covered(start[:first], end[:first])

        def only(chosen: Array) -> int:
            return added(start[chosen], end[chosen], int(chosen[:first].sum()))

        copies, communication = (np.flatnonzero(kind == each) for each in (COPY, COMMUNICATION))
        busy = added(start, end, first, reach)
        kernels = only(kind != COPY) if len(copies) else busy
        compute = only(kind == COMPUTE) if len(communication) else kernels
        talking, copying = (
            added(start[at], end[at], int(np.searchsorted(at, first)))
            for at in (communication, copies)
        )
        idle = int(gaps.lengths.sum()), self._host.launch_wait(work, gaps), block.setup_ns
        self._parts.append(Times(busy, kernels, compute, talking, copying, *idle))
        self._starts += [*start[:1].tolist(), *gaps.start[:1].tolist()]
        self._longest.append(gaps.only(gaps.longest(self._listed)).with_positions(work))

    @property
    def times(self) -> Times:
        return Times(*map(sum, zip(*self._parts, strict=True)))

    def entries(self, rank: int | None) -> list[dict[str, Any]]:
        """The device's entry in the summary's `time`, unless nothing of it is selected."""
        if not self._starts:
            return []
        times, process = self.times, self._device.process
        entry = {
            "process": process.index,
            "rank": rank,
            "device": self._device.number,
            "start_ns": min(self._starts),
            "span_ns": times.busy + times.idle,
            "compute_ns": times.compute,
            "communication_ns": times.kernels - times.compute,
            "copies_ns": times.busy - times.kernels,
            "idle_ns": times.idle,
            "communication_total_ns": times.communication,
            "copies_total_ns": times.copies,
            "launch_wait_ns": times.launch_wait if process.recorded_calls else None,
            "setup_ns": times.setup or None,
            "gaps": self._gaps(),
        }
        return [entry]

    def _gaps(self) -> list[dict[str, Any]]:
        (work, gaps), names = join_gaps(self._device, self._longest), self._device.tables.names
        entries = []
        for at in gaps.longest(self._listed).tolist():
            start, end = int(gaps.start[at]), int(gaps.end[at])
            threads = self._host.threads(work, gaps, at)
            entries.append(
                {
                    "start_ns": start,
                    "duration_ns": end - start,
                    "before": names[int(work.name_code(gaps.before[at]))],
                    "after": names[int(work.name_code(gaps.after[at]))],
                    "host": self._host.main_call(start, end, threads),
                    "range": self._host.main_range(start, end, threads),
                }
            )
        return entries
