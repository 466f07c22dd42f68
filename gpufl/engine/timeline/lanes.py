"""Lanes for intervals that overlap, so that a timeline can show them all."""

from __future__ import annotations

import numpy as np

from gpufl.model.arrays import Array, run_starts


def assign_lanes(start_ns: Array, end_ns: Array, group: Array | None = None) -> Array:
    """Return a lane for each interval, from 0, so that no two of a lane and `group` overlap.

    It uses the fewest lanes possible, and an interval that begins while no other is under way is
    in lane 0. Intervals may touch, and may come in any order. One without length takes 1 ns.
    """
    end_ns = np.maximum(end_ns, start_ns + 1)
    group = np.zeros(len(start_ns), np.int8) if group is None else _narrow(group)
    order = np.lexsort((start_ns, group))
    start_ns, end_ns, group = start_ns[order], end_ns[order], group[order]
    lanes = np.zeros(len(order), np.int32)
    overlaps = (start_ns[1:] < end_ns[:-1]) & (group[1:] == group[:-1])
    if overlaps.any():
        # An interval can also begin during one that is not its neighbour.
        edges = np.append(run_starts(group), len(group))
        for at in np.flatnonzero(np.logical_or.reduceat(np.append(overlaps, False), edges[:-1])):
            own = slice(edges[at], edges[at + 1] - 1)
            overlaps[own] = start_ns[1:][own] < np.maximum.accumulate(end_ns[own])
        crowded = np.append(overlaps, False) | np.append(False, overlaps)
        lanes[order[crowded]] = _reuse_lanes(start_ns[crowded], end_ns[crowded], group[crowded])
    return lanes


def _narrow(numbers: Array) -> Array:
    """Take numbers from 0 up. numpy sorts those of one or two bytes several times as quickly."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def _reuse_lanes(start_ns: Array, end_ns: Array, group: Array) -> Array:
    """Give each interval the lane that was freed last, which needs no loop over the intervals."""
    count = len(start_ns)
    # Ends come first, and the sort is stable: a lane is free again at the instant of an end.
    edges = np.lexsort((np.concatenate([end_ns, start_ns]), np.tile(group, 2)))
    opens = edges >= count
    level = np.cumsum(np.where(opens, 1, -1), dtype=np.int32) + ~opens
    burst = np.cumsum(opens & (level == 1), dtype=np.int32)[opens]

    # The level is the number of open intervals, and a burst lasts until that falls to 0.
    # The starts that reach a level alternate with the ends that leave it. Within a burst of
    # overlaps, each such start inherits from the end before it, and the first opens a new lane.
    starts, ends = (np.argsort(_narrow(level[side]), kind="stable") for side in (opens, ~opens))
    opened, closed = edges[opens][starts] - count, edges[~opens][ends]
    level, burst = level[opens][starts], burst[starts]
    inherits = (level[1:] == level[:-1]) & (burst[1:] == burst[:-1])
    source = np.arange(count)
    source[opened[1:][inherits]] = closed[:-1][inherits]
    while not np.array_equal(further := source[source], source):
        source = further
    new_lane = np.empty(count, np.int32)
    new_lane[opened] = level - 1
    return new_lane[source]


class Lanes:
    """Does what assign_lanes() does, for intervals that come some at a time in order of start."""

    def __init__(self) -> None:
        # The start, end, group and lane of each interval that may still be under way.
        self._open = np.empty((4, 0), np.int64)

    def assign(self, start_ns: Array, end_ns: Array, group: Array) -> Array:
        *earlier, kept_lanes = self._open[:, self._open[1] > start_ns[0]]
        own = start_ns, np.maximum(end_ns, start_ns + 1), group
        start_ns, end_ns, group = map(np.concatenate, zip(earlier, own, strict=True))
        lanes, count = assign_lanes(start_ns, end_ns, group), len(kept_lanes)
        for moved in np.unique(group[:count][lanes[:count] != kept_lanes]):
            # The earlier intervals got the first lanes. They go back to their own, and the others
            # of that burst of overlaps take the lanes that this leaves.
            members = np.flatnonzero(group == moved)
            apart = start_ns[members[1:]] >= np.maximum.accumulate(end_ns[members[:-1]])
            burst = members[: np.append(apart, True).argmax() + 1]
            taken = kept_lanes[group[:count] == moved]
            free = np.setdiff1d(np.arange(lanes[burst].max() + 1), taken)
            lanes[burst] = np.append(taken, free).take(lanes[burst])
        at = np.flatnonzero(end_ns > start_ns[-1])
        self._open = np.array([each[at] for each in (start_ns, end_ns, group, lanes)])
        return lanes[count:]


class NestedLanes:
    """Like Lanes, but lane 0 also keeps the intervals that nest, as a call stack does.

    An outer interval must come before those inside it.
    """

    def __init__(self) -> None:
        self._open = np.empty((3, 0), np.int64)  # Likewise, but only those of lane 0.
        self._further = Lanes()

    def assign(self, start_ns: Array, end_ns: Array, group: Array) -> Array:
        both = zip(self._open, (start_ns, end_ns, group), strict=True)
        start_ns, end_ns, group = map(np.concatenate, both)
        crosses, lanes = np.zeros(len(group), np.bool_), np.zeros(len(group), np.int32)
        for unnested in _unnested_groups(start_ns, end_ns, group):
            members = np.flatnonzero(group == unnested)
            crosses[members] = _crossing(start_ns[members].tolist(), end_ns[members].tolist())
        if crosses.any():
            lanes[crosses] = 1 + self._further.assign(
                start_ns[crosses], end_ns[crosses], group[crosses]
            )
        count, at = self._open.shape[1], np.flatnonzero((end_ns > start_ns[-1]) & ~crosses)
        self._open = np.array([each[at] for each in (start_ns, end_ns, group)])
        return lanes[count:]


def _unnested_groups(start_ns: Array, end_ns: Array, group: Array) -> Array:
    """Return the groups whose intervals do not nest: one ends at another depth than it began at."""
    lasting = end_ns > start_ns
    start_ns, end_ns, group = start_ns[lasting], end_ns[lasting], _narrow(group[lasting])
    count = len(group)
    # Reversed, so that of two intervals that end together the inner one ends first.
    edges = np.lexsort(
        (np.concatenate([end_ns[::-1], start_ns]), np.concatenate([group[::-1], group]))
    )
    depth = np.empty(2 * count, np.int32)
    depth[edges] = np.cumsum(np.where(edges >= count, np.int8(1), np.int8(-1)), dtype=np.int32)
    return np.unique(group[depth[count:] != depth[:count][::-1] + 1])


def _crossing(starts: list[int], ends: list[int]) -> list[bool]:
    """Return whether each interval outlasts the one that it began in."""
    open_ends: list[int] = []
    crosses = []
    for start, end in zip(starts, ends, strict=True):
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        crosses.append(bool(open_ends) and end > open_ends[-1])
        if not crosses[-1]:
            open_ends.append(end)
    return crosses
