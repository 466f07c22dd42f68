"""How long a device was busy and idle, and its working time, of which a finding takes a share.

The working time leaves out interludes: long gaps that are not part of the program's loop, such as
start-up, compilation or a checkpoint.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.gaps import Gaps, HostActivity, join_gaps
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.work import COMMUNICATION, COMPUTE, COPY, DeviceWork, Work
from gpufl.model import blocks
from gpufl.model.arrays import Array, expand_ranges, group

# What happens this many times is taken to be in a loop.
REPEATS = 5
# A launch never takes this long, but loading a module, allocating and compiling do.
LONG_GAP_NS = 1_000_000
# An autotuner compiles again and again between the same two kernels, for longer than this.
_LONGEST_STEP_GAP_NS = 250_000_000
# A slow data loader makes such gaps too, but this share of all the work lies between its first gap
# and its last.
_MAIN_LOOP_SHARE = 0.75
# The work is indexed by time in zones of this many rows.
_ZONE_ROWS = 64


class Times(NamedTuple):
    """Times in ns. Each of the first five is the time in which any work of that sort ran."""

    busy: int
    kernels: int
    compute: int
    communication: int
    copies: int
    idle: int
    launch_wait: int  # The idle time in which the next work had not been launched yet.
    setup: int  # The wait that gpufl itself caused, which is not idle time.
    paused: int  # The same for the pauses in which it measured launches.


@dataclass
class Activity:
    """The selected work of one process on one device."""

    device: DeviceWork
    start_ns: int | None  # None if nothing is selected.
    times: Times
    working_ns: int
    long_gaps: Gaps  # The gaps of LONG_GAP_NS or more that are not interludes.
    work: Work  # The work before and after each of those gaps.
    zones: Array  # Two rows: the position at which each zone starts, and its latest end.

    def kernel_time(self, start: Array, end: Array) -> Array:
        """Return the kernels' own time within each period. Two kernels at once count twice."""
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

        step = -(-blocks.BLOCK_ROWS // _ZONE_ROWS)
        groups = (near[at : at + step] for at in range(0, len(near), step))
        for at, amounts in blocks.in_threads(in_zones, groups, -(-len(near) // step)):
            total[at] += amounts
        return total


class ActivityReader:
    """Makes a device's Activity from the blocks of its work, which may come on any thread."""

    def __init__(self, device: DeviceWork, host: HostActivity) -> None:
        self._device, self._host = device, host
        self._times: list[Times] = []
        self._starts: list[int] = []
        self._long: list[Gaps] = []
        self._zones: list[Array] = []

    def read(self, block: WorkBlock) -> None:
        work, gaps = block.work, block.gaps
        self._add_times(block)
        self._long.append(gaps.only(gaps.lengths >= LONG_GAP_NS).with_positions(work))
        firsts = np.arange(block.first, len(work.end), _ZONE_ROWS)
        self._zones.append(np.array([work.position[firsts], np.maximum.reduceat(work.end, firsts)]))

    def _add_times(self, block: WorkBlock) -> None:
        work, gaps, first = block.work, block.gaps, block.first
        start, end, kind = work.start, work.end, block.kind
        reach: Array | None = block.reach
        if work.selected is not None:
            kept, first = np.flatnonzero(work.selected), int(work.selected[:first].sum())
            start, end = (self._device.process.clipped(each.take(kept)) for each in (start, end))
            kind, reach = kind.take(kept), None

        # The rows before `first` belong to earlier blocks, which have counted the time they cover.
        def added(start: Array, end: Array, first: int, reach: Array | None = None) -> int:
            counted = intervals.covered(start[:first], end[:first])
            return intervals.covered(start, end, reach) - counted

        def added_by(chosen: Array) -> int:
            return added(start[chosen], end[chosen], int(chosen[:first].sum()))

        copies, collectives = (np.flatnonzero(kind == each) for each in (COPY, COMMUNICATION))
        busy = added(start, end, first, reach)
        kernels = added_by(kind != COPY) if len(copies) else busy
        compute = added_by(kind == COMPUTE) if len(collectives) else kernels
        communicating, copying = (
            added(start[at], end[at], int(np.searchsorted(at, first)))
            for at in (collectives, copies)
        )
        waits = int(gaps.lengths.sum()), self._host.launch_wait(work, gaps)
        own = block.setup_ns, block.paused_ns
        self._times.append(Times(busy, kernels, compute, communicating, copying, *waits, *own))
        self._starts += [*start[:1].tolist(), *gaps.start[:1].tolist()]

    def finish(self) -> Activity:
        times = Times(*map(sum, zip(*self._times, strict=True)))
        work, long = join_gaps(self._device, self._long)
        in_loop = _in_loop(work, long, times.busy)
        working_ns = times.busy + times.idle - int(long.lengths[~in_loop].sum())
        zones = np.concatenate(sorted(self._zones, key=lambda each: each[0, 0]), axis=1)
        start_ns = min(self._starts, default=None)
        return Activity(self._device, start_ns, times, working_ns, long.only(in_loop), work, zones)


def loop_places(work: Work, gaps: Gaps) -> Array:
    """Number the gaps, so that those between the same two kinds of work share a number."""
    return group(work.name_code(gaps.before), work.name_code(gaps.after))[0]


def _in_loop(work: Work, long: Gaps, busy_ns: int) -> Array:
    """Mark the long gaps that are part of a loop. The others are interludes."""
    if work.device.process.judged:  # Steady steps have no interludes.
        return np.ones(len(long), np.bool_)
    places = loop_places(work, long)
    repeats = np.bincount(places)[places]
    brief = long.lengths <= np.maximum(busy_ns // repeats, _LONGEST_STEP_GAP_NS)
    in_loop: Array = repeats >= REPEATS
    if (doubtful := in_loop & ~brief).any():
        in_loop[doubtful] = _in_main_loop(work, long.only(doubtful), places[doubtful])
    return in_loop


def _in_main_loop(work: Work, gaps: Gaps, places: Array) -> Array:
    """Mark the gaps that recur at their place from the start of the work to its end."""
    done = work.device.selected_so_far(np.append(work.position[gaps.after], len(work.device) - 1))
    _, first, place, repeats = np.unique(
        places, return_index=True, return_inverse=True, return_counts=True
    )
    last = len(places) - 1 - np.unique(places[::-1], return_index=True)[1]
    between = done[last] - done[first]
    marks: Array = ((repeats >= REPEATS) & (between >= _MAIN_LOOP_SHARE * done[-1]))[place]
    return marks
