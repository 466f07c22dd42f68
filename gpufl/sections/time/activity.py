"""Each device's work and gaps, and the working time that every share is a part of."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.gaps import Gaps, join_gaps
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.work import COPY, DeviceWork, Work
from gpufl.model import blocks
from gpufl.model.arrays import Array, expand_ranges, group
from gpufl.sections.time.breakdown import Times

# What happens this often is taken to be in a loop.
REPEATS = 5
# A launch does not take this long. Loading a module, allocating and compiling do.
LONG_GAP_NS = 1_000_000
# An autotuner compiles again and again between the same kernels, for longer than this.
_LONGEST_STEP_GAP_NS = 250_000_000
# So does a slow data loader, but its gaps have this much of the device's work between them.
_MAIN_LOOP = 0.75
_ZONE = 64


@dataclass
class Activity:
    """One process on one device."""

    device: DeviceWork
    times: Times
    working_ns: int  # busy or idle, without the pauses
    long_gaps: Gaps  # likewise
    work: Work  # on both sides of those
    zones: Array  # a row for the first places of short runs of work, and one for their last ends

    def kernel_time(self, start: Array, end: Array) -> Array:
        """How much own time kernels had within each period. Two at once count twice."""
        total = np.zeros(len(start), np.int64)
        if not len(start):
            return total
        (firsts, ends), (begun, ended) = self.zones, intervals.union(start, end)
        stops = np.append(firsts[1:], len(self.device))
        following = np.searchsorted(ended, self.device.start[firsts], "right")
        near = np.flatnonzero(
            (following < len(ended)) & (begun.take(following, mode="clip") < ends)
        )

        def in_zones(zones: Array) -> tuple[Array, Array]:
            work = self.device.take(expand_ranges(firsts[zones], stops[zones]))
            kernels = work.kind != COPY
            at = np.flatnonzero((start < ends[zones].max()) & (end > work.start[0]))
            begun, ended = work.own_start(kernels), work.end[kernels]
            return at, intervals.overlap(start[at], end[at], begun, ended)

        step = -(-blocks.BLOCK_ROWS // _ZONE)
        groups = (near[at : at + step] for at in range(0, len(near), step))
        for at, amounts in blocks.in_threads(in_zones, groups, -(-len(near) // step)):
            total[at] += amounts
        return total


class ActivityReader:
    def __init__(self, device: DeviceWork) -> None:
        self._device = device
        self._long: list[Gaps] = []
        self._zones: list[Array] = []

    def read(self, block: WorkBlock) -> None:
        work, gaps = block.work, block.gaps
        self._long.append(gaps.only(gaps.lengths >= LONG_GAP_NS).with_positions(work))
        firsts = np.arange(block.first, len(work.end), _ZONE)
        self._zones.append(np.array([work.position[firsts], np.maximum.reduceat(work.end, firsts)]))

    def finish(self, times: Times) -> Activity:
        work, long = join_gaps(self._device, self._long)
        in_loop = _in_loop(work, long, times.busy)
        working_ns = times.busy + times.idle - int(long.lengths[~in_loop].sum())
        zones = np.concatenate(sorted(self._zones, key=lambda each: each[0, 0]), axis=1)
        return Activity(self._device, times, working_ns, long.only(in_loop), work, zones)


def places(work: Work, gaps: Gaps) -> tuple[Array, Array]:
    """Numbers the gaps by the work on either side. Gives each one's, and how many share it."""
    numbers = group(work.name_code(gaps.before), work.name_code(gaps.after))[0]
    return numbers, np.bincount(numbers)[numbers]


def _in_loop(work: Work, long: Gaps, busy_ns: int) -> Array:
    """Marks the long gaps that are no pauses, such as start-up, compilation or a checkpoint."""
    numbers, repeats = places(work, long)
    brief = long.lengths <= np.maximum(busy_ns // repeats, _LONGEST_STEP_GAP_NS)
    in_loop: Array = repeats >= REPEATS
    if (doubtful := in_loop & ~brief).any():
        in_loop[doubtful] = _in_main_loop(work, long.only(doubtful), numbers[doubtful])
    return in_loop


def _in_main_loop(work: Work, gaps: Gaps, numbers: Array) -> Array:
    """Marks the gaps that recur at their place from the start of the work to its end."""
    done, after = work.device.selected_so_far(), work.position[gaps.after]
    _, first, place, repeats = np.unique(
        numbers, return_index=True, return_inverse=True, return_counts=True
    )
    last = len(numbers) - 1 - np.unique(numbers[::-1], return_index=True)[1]
    between = done[after[last]] - done[after[first]]
    marks: Array = ((repeats >= REPEATS) & (between >= _MAIN_LOOP * done[-1]))[place]
    return marks
