"""Weighs each telemetry sample by the selected work that ran just before it.

A sample's reach is the time that it stands for: back to the previous sample, or REACH_NS at most.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpufl.engine.work import COPY, DeviceWork
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks

# A sample says nothing of work that ended longer before it than this.
REACH_NS = 250_000_000


class Weights(NamedTuple):
    """Times in ns. The arrays have one for the reach of each sample."""

    work: Array  # The time in which work ran, or the whole interval if no work was timed.
    kernels: Array | None = None  # The time in which a kernel ran.
    all_kernels_ns: int | None = None  # That time in all, including what no sample reaches.


def reaches(times: Array) -> Array:
    """Return the start and the end of each sample's reach, one after the other."""
    earlier = np.concatenate([times[:1], times[:-1]])
    return np.column_stack([np.maximum(earlier, times - REACH_NS), times]).ravel()


class _Cover:
    """Sums how much time before each edge is covered by intervals, added in order of start."""

    def __init__(self, edges: Array) -> None:
        self._edges, self._before = edges, np.zeros(len(edges), np.int64)
        self._reach = 0

    def add(self, start: Array, end: Array) -> None:
        if not len(start):
            return
        reach = np.maximum.accumulate(np.concatenate([[self._reach], end]))
        start, self._reach = np.maximum(start, reach[:-1]), int(reach[-1])
        lengths = np.maximum(end - start, 0)
        at = np.maximum(np.searchsorted(start, self._edges, "right") - 1, 0)
        earlier = (np.cumsum(lengths) - lengths)[at]
        self._before += earlier + (self._edges - start[at]).clip(0, lengths[at])

    @property
    def per_interval(self) -> Array:
        return np.diff(self._before, prepend=self._before[:1])


def by_work(device: DeviceWork, times: Array) -> Weights:
    work_cover, kernel_cover = _Cover(reaches(times)), _Cover(reaches(times))
    for block in blocks(len(device)):
        work = device.take(np.arange(*block.indices(len(device))))
        kept = slice(None) if work.selected is None else work.selected
        start, end = (device.process.clipped(each[kept]) for each in (work.start, work.end))
        is_kernel = work.kind[kept] != COPY
        work_cover.add(start, end)
        kernel_cover.add(start[is_kernel], end[is_kernel])
    kernels = kernel_cover.per_interval
    return Weights(work_cover.per_interval[1::2], kernels[1::2], int(kernels.sum()))


def by_time(times: Array, period: tuple[int, int]) -> Weights:
    within = times.clip(*period)
    return Weights(np.diff(within, prepend=within[:1]))
