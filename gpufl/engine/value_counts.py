"""Counts how often each group had each value. Such counts merge, and give exact quantiles."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpufl.engine.sorting import sorted_by_key
from gpufl.model import blocks
from gpufl.model.arrays import Array, run_starts, search_sorted, sums

_SAMPLED = 64  # One row in this many is sampled to find a group's usual values.
_SAMPLE_RUNS = 61  # The sample is this many evenly spaced runs of rows.
_MOST_COUNTERS = 1 << 23
_LEAST_PENDING = 1 << 18  # Merged parts are not folded until they have this many entries.

# It returns the groups and the values of a block's rows, and may leave rows out. No value may be
# negative.
Source = Callable[[slice], tuple[Array, Array]]
_Pack = Callable[[Array, Array], Array]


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
        pack, unpack = _packing([groups], [values])
        keys = pack(groups, values)
        keys.sort()
        firsts = run_starts(keys)
        counted = cls(_Part(*unpack(keys[firsts]), np.diff(firsts, append=len(keys))))
        counted._folded = True
        return counted

    def regrouped(self, new_groups: Array) -> ValueCounts:
        """Return the counts with each group g renumbered to `new_groups[g]`."""
        parts = (e._replace(groups=blocks.looked_up(new_groups, e.groups)) for e in self._parts)
        return ValueCounts(*parts)

    def merge(self, other: ValueCounts) -> None:
        self._parts += other._parts
        self._folded = False
        sizes = [len(part.counts) for part in self._parts]
        if sizes[1:] and sum(sizes[1:]) > max(sizes[0], _LEAST_PENDING):
            self._fold()

    def _fold(self) -> _Part:
        """Return the counts as one part, in order of group and value. Few pairs come twice."""
        if not self._parts:
            return _Part(*(np.empty(0, np.int64),) * 3)
        if not self._folded:
            pack, unpack = _packing(*list(zip(*self._parts, strict=True))[:2])
            keys, counts = _in_order(self._parts, pack)
            self._parts.clear()

            def added_up(block: slice) -> tuple[Array, ...]:
                firsts = run_starts(own := keys[block])
                return *unpack(own[firsts]), np.add.reduceat(counts[block], firsts)

            self._parts = [_joined(blocks.in_turn(added_up, blocks.blocks(len(keys))), len(keys))]
            self._folded = True
        return self._parts[0]

    def __getstate__(self) -> dict[str, object]:
        self._fold()  # Workers fold in parallel, which spares their one parent the work.
        return vars(self)

    def sizes(self, groups: int) -> Array:
        """Return how many values each group has."""
        part, sizes = self._fold(), np.zeros(groups, np.int64)
        for block in blocks.blocks(len(part.counts)):
            sizes += sums(part.groups[block], part.counts[block], groups)
        return sizes

    def quantiles(self, groups: int, shares: Sequence[float]) -> list[Array]:
        """Return each group's quantile for each share, as numpy interpolates it, or 0 if empty."""
        part, sizes = self._fold(), self.sizes(groups)
        if not len(part.values):
            return [sizes for _ in shares]
        passed = blocks.running_sum(part.counts)[1:]
        first = np.where(sizes > 0, np.cumsum(sizes) - sizes, 0)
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


def _joined(pieces: Iterable[Sequence[Array]], most_rows: int) -> _Part:
    columns = blocks.GrowingColumns(most_rows, np.int32, np.int64, np.int64)
    for piece in pieces:
        columns.add(*piece)
    return _Part(*columns.finish())


def _in_order(parts: Sequence[_Part], pack: _Pack) -> tuple[Array, Array]:
    """Return the keys of all parts in order, and their counts."""
    rows = sum(len(part.counts) for part in parts)
    if rows <= 4 * blocks.BLOCK_ROWS:
        groups, values, counts = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(keys := pack(groups, values), kind="stable")  # It only merges runs.
        return keys.take(order), counts.take(order)

    def keyed(item: tuple[_Part, slice]) -> tuple[Array, Array]:
        part, block = item
        return pack(part.groups[block], part.values[block]), part.counts[block]

    items = [(part, block) for part in parts for block in blocks.blocks(len(part.counts))]
    return sorted_by_key(keyed, items, rows)


def _packing(
    groups: Sequence[Array], values: Sequence[Array]
) -> tuple[_Pack, Callable[[Array], tuple[Array, Array]]]:
    """Return functions that pack such pairs into keys that sort as they do, and unpack those.

    One sort of such keys is much quicker than a sort by two columns.
    """
    group_bits, bits = (
        max(int(each.max(initial=0)) for each in parts).bit_length() for parts in (groups, values)
    )
    distinct = None
    if bits + group_bits > 63:
        distinct = np.unique(np.concatenate(values))
        bits = len(distinct).bit_length()

    def pack(group: Array, value: Array) -> Array:
        keys = group.astype(np.int64)
        keys <<= bits
        keys |= value if distinct is None else np.searchsorted(distinct, value)
        return keys

    def unpack(keys: Array) -> tuple[Array, Array]:
        low = keys & ((1 << bits) - 1)
        return (keys >> bits).astype(np.int32), low if distinct is None else distinct[low]

    return pack, unpack


def count_values(source: Source, rows: int, groups: int) -> ValueCounts:
    """Count the values of a table's rows by group.

    Most of a group's values lie close together. Those get a counter each, and need no sort.
    """
    if rows <= blocks.BLOCK_ROWS:
        return ValueCounts.of(*source(slice(0, rows)))
    low, width = _usual_values(source, rows, groups)
    first, total = np.cumsum(width) - width, int(width.sum())
    counters, lock = np.zeros(total + 1, np.uint32), threading.Lock()

    def count(block: slice) -> _Part:
        group, value = source(block)
        group = group.astype(np.intp, copy=False)
        place = value - low.take(group)
        unusual = np.flatnonzero(place.view(np.uint64) >= width.take(group).view(np.uint64))
        place += first.take(group)
        place[unusual] = total
        with lock:
            np.add.at(counters, place, np.uint32(1))
        return ValueCounts.of(group[unusual], value[unusual])._fold()

    def counted(block: slice) -> _Part:
        used = np.flatnonzero(counters[block] > 0) + block.start
        group = search_sorted(first, used, "right") - 1
        return _Part(group, used + (low - first).take(group), counters.take(used))

    rest = _joined(blocks.in_turn(count, blocks.blocks(rows)), rows)
    return ValueCounts(_joined(map(counted, blocks.blocks(total)), total), rest)


def _usual_values(source: Source, rows: int, groups: int) -> tuple[Array, Array]:
    """Return the lowest value and the width of each group's usual range, judged by a sample.

    The widths add up to about `rows` at most, and never to more than _MOST_COUNTERS.
    """
    length = min(rows // _SAMPLED, 2 * blocks.BLOCK_ROWS) // _SAMPLE_RUNS + 1
    starts = range(0, rows, -(-rows // _SAMPLE_RUNS))
    runs = (source(slice(at, min(at + length, rows))) for at in starts)
    sample = ValueCounts.of(*map(np.concatenate, zip(*runs, strict=True)))
    low, middle, high = sample.quantiles(groups, (0.02, 0.5, 0.98))
    margin = np.minimum((high - low) // 2, rows)
    width = np.minimum(4 * margin + 2, sample.sizes(groups) * (rows // (length * len(starts))))
    width = width * _MOST_COUNTERS // max(int(width.sum()), _MOST_COUNTERS)
    return np.maximum(low - margin, middle - width // 2).clip(0), width
