"""Counts how often each group had each value. Such counts merge, and give exact quantiles."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpufl.model import blocks
from gpufl.model.arrays import Array, run_starts, sums

_SAMPLED = 64  # One row in this many is sampled to find a group's usual values.
_SAMPLE_RUNS = 61  # The sample is this many evenly spaced runs of rows.
_LEAST_PENDING = 1 << 18  # Merged parts are not folded until they have this many entries.

# It returns the groups and the values of a block's rows, and may leave rows out. No value may be
# negative.
Source = Callable[[slice], tuple[Array, Array]]


class _Part(NamedTuple):
    groups: Array
    values: Array
    counts: Array


class ValueCounts:
    """Holds its counts in parts, and folds those into one sorted part only when it must."""

    def __init__(self, *parts: _Part) -> None:
        self._parts = list(parts)  # The first part holds all that were folded before.
        self._folded = not parts

    @classmethod
    def of(cls, groups: Array, values: Array) -> ValueCounts:
        keys, unpack = _packed(groups, values)
        keys.sort()
        firsts = run_starts(keys)
        counted = cls(_Part(*unpack(keys[firsts]), np.diff(firsts, append=len(keys))))
        counted._folded = True
        return counted

    def regrouped(self, new_groups: Array) -> ValueCounts:
        """Return the counts with each group g renumbered to `new_groups[g]`."""
        return ValueCounts(*(part._replace(groups=new_groups[part.groups]) for part in self._parts))

    def merge(self, other: ValueCounts) -> None:
        self._parts += other._parts
        self._folded = False
        sizes = [len(part.counts) for part in self._parts]
        if sizes[1:] and sum(sizes[1:]) > max(sizes[0], _LEAST_PENDING):
            self._fold()

    def _fold(self) -> _Part:
        """Return the counts as one part, in order of group and value, with each pair once."""
        if not self._parts:
            return _Part(*(np.empty(0, np.int64),) * 3)
        if not self._folded:
            groups, values, counts = map(np.concatenate, zip(*self._parts, strict=True))
            self._parts.clear()
            keys, unpack = _packed(groups, values)
            del groups, values
            order = np.argsort(keys, kind="stable")  # It only has to merge sorted runs.
            keys, counts = keys.take(order), counts.take(order)
            firsts = run_starts(keys)
            counts = np.diff(np.append(0, np.cumsum(counts))[np.append(firsts, len(keys))])
            self._parts, self._folded = [_Part(*unpack(keys[firsts]), counts)], True
        return self._parts[0]

    def __getstate__(self) -> dict[str, object]:
        self._fold()  # Workers fold in parallel, which spares their one parent the work.
        return vars(self)

    def sizes(self, groups: int) -> Array:
        """Return how many values each group has."""
        part = self._fold()
        return sums(part.groups, part.counts, groups)

    def quantiles(self, groups: int, shares: Sequence[float]) -> list[Array]:
        """Return each group's quantile for each share, as numpy interpolates it, or 0 if empty."""
        part, sizes = self._fold(), self.sizes(groups)
        if not len(part.values):
            return [sizes for _ in shares]
        passed, first = np.cumsum(part.counts), np.where(sizes > 0, np.cumsum(sizes) - sizes, 0)
        found = []
        for share in shares:
            place = share * np.maximum(sizes - 1, 0)
            below, above = place.astype(np.int64), np.ceil(place).astype(np.int64)
            low, high = (
                part.values[np.searchsorted(passed, first + each, "right")]
                for each in (below, above)
            )
            between = np.rint((high - low) * (place - below)).astype(np.int64)
            found.append(np.where(sizes > 0, low + between, 0))
        return found


def _packed(groups: Array, values: Array) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
    """Pack each pair into a key that sorts as the pair does, and return a function that unpacks.

    One sort of such keys is much quicker than a sort by two columns.
    """
    distinct, group_bits = None, int(groups.max(initial=0)).bit_length()
    if int(values.max(initial=0)).bit_length() + group_bits > 63:
        distinct, values = np.unique(values, return_inverse=True)
    bits = int(values.max(initial=0)).bit_length()

    def unpack(keys: Array) -> tuple[Array, Array]:
        low = keys & ((1 << bits) - 1)
        return (keys >> bits).astype(np.int32), low if distinct is None else distinct[low]

    keys = groups.astype(np.int64)
    keys <<= bits
    keys |= values
    return keys, unpack


def count_values(source: Source, rows: int, groups: int) -> ValueCounts:
    """Count the values of a table's rows by group.

    Most of a group's values lie close together. Those get a counter each, and need no sort.
    """
    if rows <= blocks.BLOCK_ROWS:
        return ValueCounts.of(*source(slice(0, rows)))
    low, width = _usual_values(source, rows, groups)
    first, total = np.cumsum(width) - width, int(width.sum())
    counters, lock = np.zeros(total + 1, np.uint32), threading.Lock()

    def count(block: slice) -> tuple[Array, Array]:
        group, value = source(block)
        group = group.astype(np.intp, copy=False)
        place = value - low.take(group)
        unusual = np.flatnonzero(place.view(np.uint64) >= width.take(group).view(np.uint64))
        place += first.take(group)
        place[unusual] = total
        with lock:
            np.add.at(counters, place, np.uint32(1))
        return group[unusual].astype(np.int32), value[unusual]

    rest = ValueCounts.of(*map(np.concatenate, zip(*blocks.in_blocks(count, rows), strict=True)))
    used = np.flatnonzero(counters[:-1] > 0)
    sizes = np.diff(np.searchsorted(used, first), append=len(used))
    group = np.repeat(np.arange(groups, dtype=np.int32), sizes)
    values, counts = used + np.repeat(low - first, sizes), counters[used].astype(np.int64)
    return ValueCounts(_Part(group, values, counts), rest._fold())


def _usual_values(source: Source, rows: int, groups: int) -> tuple[Array, Array]:
    """Return the lowest value and the width of each group's usual range, judged by a sample.

    The widths add up to about `rows` at most, which bounds the memory of the counters.
    """
    length = rows // _SAMPLED // _SAMPLE_RUNS + 1
    starts = range(0, rows, -(-rows // _SAMPLE_RUNS))
    runs = (source(slice(at, min(at + length, rows))) for at in starts)
    sample = ValueCounts.of(*map(np.concatenate, zip(*runs, strict=True)))
    low, middle, high = sample.quantiles(groups, (0.02, 0.5, 0.98))
    margin = np.minimum((high - low) // 2, rows)
    width = np.minimum(4 * margin + 2, sample.sizes(groups) * _SAMPLED)
    return np.maximum(low - margin, middle - width // 2).clip(0), width
