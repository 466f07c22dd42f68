"""Merges any number of intervals into a bounded number of slices, as the intervals arrive.

At a given resolution, short intervals that start in the same cell of the time axis share a slice.
Whether an interval begins a slice depends only on itself and the one before it. So intervals can be
merged early, as long as they stay apart wherever a resolution that may yet be chosen parts them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from gpufl.engine.intervals import NEVER
from gpufl.model.arrays import Array, group, run_starts

# The round resolutions in ns, where 0 merges only intervals that overlap.
_RESOLUTIONS: list[int] = [
    0,
    *(digit * 10**power for power in range(19) for digit in (1, 2, 3, 5, 7)),
]
# Each of these parts two intervals wherever any coarser one does.
_COVERING = {0, *(10**power for power in range(19))}
# A place has its row in the upper bits, and in the lower ones a number that rises along the row.
_PLACE_BITS = 40


@dataclass
class Slices:
    """Each array has an entry for each slice, which is one interval or several in one row."""

    place: Array  # That of its first interval.
    start_ns: Array
    end_ns: Array
    busy_ns: Array  # How much of the slice its intervals cover.
    count: Array
    longest_ns: Array
    event: Array  # The caller's number for its longest interval.
    # These two say where its first interval is parted from the one before: at resolutions up to
    # the longer one's duration, and where the two start in different cells.
    longer_ns: Array
    previous_ns: Array

    def __len__(self) -> int:
        return len(self.place)

    @property
    def row(self) -> Array:
        rows: Array = self.place >> _PLACE_BITS
        return rows

    def holding(self, places: Array) -> Array:
        """Return the slice of the interval at each place. The slices must be in order."""
        return np.searchsorted(self.place, places, "right") - 1

    def apart_at(self, resolution_ns: int) -> Array:
        """Return a mask of the slices that do not join the one before at this resolution."""
        apart: Array = self.longer_ns >= resolution_ns
        if resolution_ns:
            apart |= self.start_ns // resolution_ns != self.previous_ns // resolution_ns
        return apart

    def merged(self, apart: Array) -> Slices:
        """Join each slice that the mask does not mark to the one before it, if its row has one."""
        first = np.flatnonzero(apart | (np.diff(self.row, prepend=-1) != 0))
        if len(first) == len(self):
            return self
        longest_ns = np.maximum.reduceat(self.longest_ns, first)
        sizes = np.diff(first, append=len(self))
        longest = np.flatnonzero(self.longest_ns == np.repeat(longest_ns, sizes))
        return Slices(
            place=self.place[first],
            start_ns=self.start_ns[first],
            end_ns=np.maximum.reduceat(self.end_ns, first),
            busy_ns=np.add.reduceat(self.busy_ns, first),
            count=np.add.reduceat(self.count, first),
            longest_ns=longest_ns,
            event=self.event[longest[np.searchsorted(longest, first + sizes) - 1]],
            longer_ns=self.longer_ns[first],
            previous_ns=self.previous_ns[first],
        )

    def finest_for(self, most: int, least_ns: int) -> int:
        """Return the finest resolution from `least_ns` on that leaves `most`, or one in a row."""
        most = max(most, len(run_starts(self.row)))
        possible = _RESOLUTIONS[_RESOLUTIONS.index(least_ns) :]
        fitting = (each for each in possible if np.count_nonzero(self.apart_at(each)) <= most)
        return next(fitting, possible[-1])

    def thinned(self, least_ns: int) -> Slices:
        """Merge the slices that no resolution from `least_ns` on keeps apart."""
        apart = np.zeros(len(self), np.bool_)
        for each in _RESOLUTIONS[_RESOLUTIONS.index(least_ns) :]:
            apart |= self.apart_at(each)
            if each in _COVERING:
                break
        return self.merged(apart)

    @classmethod
    def joined(cls, parts: Sequence[Slices]) -> Slices:
        """Return the slices of all parts in order. Each part loses its arrays, to save memory."""

        def column(name: str) -> Array:
            return np.concatenate(
                [np.empty(0, np.int64), *(vars(each).pop(name) for each in parts)]
            )

        order = np.argsort(place := column("place"), kind="stable")
        return cls(place[order], *(column(each.name)[order] for each in fields(cls)[1:]))


class Row:
    """A row of a timeline, which is given its intervals in order of start."""

    def __init__(self, number: int) -> None:
        self._place = number << _PLACE_BITS
        self._start, self._duration, self._reach = 0, NEVER, -NEVER  # Of the intervals so far.

    def extend(self, start_ns: Array, end_ns: Array, event: Array) -> Slices:
        """Return a slice for each interval. One that overlaps an earlier one always joins it."""
        reach = np.maximum.accumulate(np.append(self._reach, end_ns))
        starts, durations = (
            np.append(self._start, start_ns),
            np.append(self._duration, end_ns - start_ns),
        )
        overlaps = start_ns < reach[:-1]
        slices = Slices(
            place=np.arange(self._place, self._place + len(event)),
            start_ns=start_ns,
            end_ns=end_ns,
            busy_ns=reach[1:] - np.maximum(start_ns, reach[:-1]),
            count=np.ones(len(event), np.int64),
            longest_ns=durations[1:],
            event=event,
            longer_ns=np.where(overlaps, -1, np.maximum(durations[:-1], durations[1:])),
            previous_ns=np.where(overlaps, start_ns, starts[:-1]),
        )
        self._place += len(event)
        self._start, self._duration, self._reach = starts[-1], durations[-1], reach[-1]
        return slices


class Names(NamedTuple):
    """The caller's numbers for the intervals' names, each with a place at which it occurs."""

    name: Array
    place: Array

    @classmethod
    def first_of(cls, parts: Sequence[Names]) -> Names:
        """Return each name with its first place, in order of those."""
        nothing = cls(*np.empty((2, 0), np.int64))
        name, place = map(np.concatenate, zip(nothing, *parts, strict=True))
        order = np.argsort(place, kind="stable")
        first = order[group(name[order])[1]]
        return cls(name[first], place[first])


class SliceMerger:
    """Holds what is needed to make `most` slices or fewer, which is about three times as many."""

    def __init__(self, most: int, least_ns: int = 0) -> None:
        self._most = most
        self.least_ns = least_ns  # Every finer resolution is known to give too many slices.
        self._slices: list[Slices] = []
        self._names: list[Names] = []
        self._added = 0

    def add(self, slices: Slices, names: Names, least_ns: int = 0) -> None:
        """The slices are used up. They may already have been thinned to `least_ns`."""
        self.least_ns = max(self.least_ns, least_ns)
        self._slices.append(slices.thinned(self.least_ns) if self.least_ns else slices)
        self._names.append(names)
        self._added += len(self._slices[-1]) + len(names.name)
        if self._added > self._most:
            self.finish()

    def finish(self) -> tuple[Slices, Names, int]:
        """Return the slices so far in order, each name's first place, and `least_ns`."""
        if self._added or not self._slices:
            slices = Slices.joined(self._slices)
            self.least_ns = slices.finest_for(self._most, self.least_ns)
            self._slices, self._names = (
                [slices.thinned(self.least_ns)],
                [Names.first_of(self._names)],
            )
            self._added = 0
        return self._slices[0], self._names[0], self.least_ns
