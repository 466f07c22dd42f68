"""The steps of one process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpufl.model.arrays import Array, search_sorted
from gpufl.model.rows import Rows

NO_STEP = -1


class Turns(NamedTuple):
    by_id: bool
    cuts: Array  # Where each turn begins in launch order, and last where the last one stops.
    declared: Array | None = None  # When the host began each turn, if the program itself said so.


class StepBounds(NamedTuple):
    """Those arrays of Steps that say which step a row is of. They may be on the disk."""

    by_id: bool
    first: Array
    stop: Array
    host_start: Array
    host_end: Array

    def of_work(self, rows: Rows, at: Array | slice) -> Array:
        return _holding(launch_order(rows, self.by_id, at), self.first, self.stop)

    def on_host(self, times: Array) -> Array:
        return _holding(times, self.host_start, self.host_end)


@dataclass(eq=False)
class Steps:
    """Each array has an entry for each step that was measured.

    On the GPU a step lasts from the end of the work before it to the end of its own, so it holds
    the gap in which its data was loaded. On the host it lasts from the return of the last launch or
    wait before it to that of its own last. A step starts where the one before it ends, unless a
    recording window closed between them.
    """

    by_id: bool  # Whether launch order is that of the correlation ids, or else of the starts.
    total: int  # In a very long run, a report measures only some of the steps.
    work_end: int  # When the last work ended, be it in a step or after the loop.
    number: Array  # It is the step's index, if all were measured.
    # A step's work lies from `first` up to `stop` in that order.
    first: Array
    stop: Array
    start: Array
    end: Array
    host_start: Array  # Without host calls, these two are the GPU's.
    host_end: Array
    launches: Array  # Kernels only.
    kernel_ns: Array  # The sum of their durations.
    paused_ns: Array  # How long gpufl kept the GPU idle, which is no part of the duration.
    paused: Array  # A mask of the steps that hold a pause, or that one slowed.
    usual: Array  # A mask of the steady steps, or of those that would be if all were not paused.

    def __len__(self) -> int:
        return len(self.first)

    @property
    def durations(self) -> Array:
        durations: Array = self.end - self.start - self.paused_ns
        return durations

    @property
    def steady(self) -> Array:
        mask: Array = self.usual & ~self.paused
        return mask

    def of_work(self, rows: Rows, at: Array | slice = slice(None)) -> Array:
        """Return the step that launched each of these kernels, copies or fills, or NO_STEP."""
        return _holding(launch_order(rows, self.by_id, at), self.first, self.stop)

    def on_host(self, times: Array) -> Array:
        """Return the step that the host was in at each time, or NO_STEP."""
        return _holding(times, self.host_start, self.host_end)


def launch_order(rows: Rows, by_id: bool, at: Array | slice = slice(None)) -> Array:
    """Return a number for each row that rises with the order of launch. 0 stands for unknown."""
    return rows.values("correlation_id", at) if by_id else rows.start[at]


def _holding(points: Array, first: Array, stop: Array) -> Array:
    index = search_sorted(first, points, "right") - 1
    return np.where(points < stop.take(index), index, NO_STEP)
