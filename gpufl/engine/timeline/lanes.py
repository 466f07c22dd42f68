"""Lanes for intervals that overlap, so that a timeline can show them all."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from gpufl.model.arrays import Array, group, narrowed, split

_LONG_AGO_NS = 2**61  # Every interval starts after minus this.


def assign_lanes(start_ns: Array, end_ns: Array) -> Array:
    """Return a lane for each interval, from 0, so that no two of a lane overlap.

    It uses the fewest lanes possible, and an interval that begins while no other is under way is
    in lane 0. Intervals may touch, and may come in any order. One without length takes 1 ns.
    """
    order = np.argsort(start_ns, kind="stable")
    start_ns, end_ns = start_ns[order], np.maximum(end_ns, start_ns + 1)[order]
    lanes = np.zeros(len(order), np.int32)
    if (overlaps := start_ns[1:] < np.maximum.accumulate(end_ns[:-1])).any():
        crowded = np.append(overlaps, False) | np.append(False, overlaps)
        lanes[order[crowded]] = _reuse_lanes(start_ns[crowded], end_ns[crowded])
    return lanes


def _reuse_lanes(start_ns: Array, end_ns: Array) -> Array:
    """Give each interval the lane that was freed last, which needs no loop over the intervals."""
    count = len(start_ns)
    # Ends come first, and the sort is stable: a lane is free again at the instant of an end.
    edges = np.argsort(np.concatenate([end_ns, start_ns]), kind="stable")
    opens = edges >= count
    level = np.cumsum(np.where(opens, 1, -1), dtype=np.int32) + ~opens
    burst = np.cumsum(opens & (level == 1), dtype=np.int32)[opens]

    # The level is the number of open intervals, and a burst lasts until that falls to 0.
    # The starts that reach a level alternate with the ends that leave it. Within a burst of
    # overlaps, each such start inherits from the end before it, and the first opens a new lane.
    starts, ends = (np.argsort(narrowed(level[side]), kind="stable") for side in (opens, ~opens))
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


class TrackLanes:
    """Gives a track's intervals the lanes that assign_lanes() would, but a block at a time."""

    def __init__(self) -> None:
        # The last interval of each lane, since the track was last idle, in order of start.
        self._lane, self._end = np.empty((2, 0), np.int64)

    def assign(self, start: Array, end: Array) -> Array:
        # Those intervals are put first, and all begin before any ends, so each opens a lane.
        earlier = len(self._lane)
        end = np.append(self._end, np.maximum(end, start + 1))
        start = np.append(np.arange(earlier) - _LONG_AGO_NS, start)
        after_idle = np.flatnonzero(start[1:] >= np.maximum.accumulate(end[:-1])) + 1
        lanes = np.zeros(len(start), np.int32)
        if len(after_idle) < len(start) - 1:
            lanes = assign_lanes(start, end)
            going_on = lanes[: after_idle[0] if len(after_idle) else None]
            going_on[:] = np.append(self._lane, np.arange(earlier, lanes.max() + 1))[going_on]
        since = after_idle[-1] if len(after_idle) else 0
        last = len(lanes) - 1 - group(lanes[since:][::-1])[1][::-1]
        self._lane, self._end = lanes[last], end[last]
        return lanes[earlier:]


class Lanes:
    """Does the same for several tracks. Each one's intervals must come in order of start."""

    def __init__(self) -> None:
        self._tracks = defaultdict[int, TrackLanes](TrackLanes)

    def assign(self, start_ns: Array, end_ns: Array, track: Array) -> Array:
        lanes = np.empty(len(track), np.int32)
        for number, at in split(narrowed(track)):
            lanes[at] = self._tracks[number].assign(start_ns.take(at), end_ns.take(at))
        return lanes


class NestedLanes:
    """Like Lanes, but lane 0 also keeps the intervals that nest, as a call stack does.

    An outer interval must come before those inside it.
    """

    def __init__(self) -> None:
        self._open = np.empty((3, 0), np.int64)  # The start, end and track of those open in lane 0.
        self._further = Lanes()

    def assign(self, start_ns: Array, end_ns: Array, track: Array) -> Array:
        both = zip(self._open, (start_ns, end_ns, track), strict=True)
        start_ns, end_ns, track = map(np.concatenate, both)
        crosses, lanes = np.zeros(len(track), np.bool_), np.zeros(len(track), np.int32)
        for unnested in _unnested_tracks(start_ns, end_ns, track):
            members = np.flatnonzero(track == unnested)
            crosses[members] = _crossing(start_ns[members].tolist(), end_ns[members].tolist())
        if crosses.any():
            lanes[crosses] = 1 + self._further.assign(
                start_ns[crosses], end_ns[crosses], track[crosses]
            )
        count, at = self._open.shape[1], np.flatnonzero((end_ns > start_ns[-1]) & ~crosses)
        self._open = np.array([each[at] for each in (start_ns, end_ns, track)])
        return lanes[count:]


def _unnested_tracks(start_ns: Array, end_ns: Array, track: Array) -> Array:
    """Return the tracks whose intervals do not nest: one ends at another depth than it began at."""
    lasting = end_ns > start_ns
    start_ns, end_ns, track = start_ns[lasting], end_ns[lasting], narrowed(track[lasting])
    count = len(track)
    # Reversed, so that of two intervals that end together the inner one ends first.
    edges = np.lexsort(
        (np.concatenate([end_ns[::-1], start_ns]), np.concatenate([track[::-1], track]))
    )
    depth = np.empty(2 * count, np.int32)
    depth[edges] = np.cumsum(np.where(edges >= count, np.int8(1), np.int8(-1)), dtype=np.int32)
    return np.unique(track[depth[count:] != depth[:count][::-1] + 1])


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
