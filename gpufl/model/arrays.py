"""Grouping, searching and summing over numpy arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]

_FEW_KEYS = 6  # Up to this many keys, one pass for each key is quicker than a sort.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio spreads keys evenly.


def has_times(start: Array, end: Array) -> Array:
    """Return a mask of the rows that finished and whose times do not run backwards."""
    mask: Array = (start > 0) & (end >= start)
    return mask


def run_starts(keys: Array) -> Array:
    """Return the index at which each run of equal keys begins."""
    changes = np.ones(len(keys), np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=changes[1:])
    return np.flatnonzero(changes)


def runs(keys: Array) -> Iterator[slice]:
    """Yield a slice for each run of equal keys."""
    return (slice(*pair) for pair in pairwise([*run_starts(keys).tolist(), len(keys)]))


def split(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct key, in ascending order, with the indices of its rows."""
    if len(keys) and (most := int(keys.max())) - (least := int(keys.min())) < _FEW_KEYS:
        for key in range(least, most + 1):
            if len(rows := np.flatnonzero(keys == key)):
                yield key, rows
    else:
        order = np.argsort(keys, kind="stable")
        yield from ((int(keys[order[run.start]]), order[run]) for run in runs(keys[order]))


def narrowed(numbers: Array) -> Array:
    """Take numbers from 0 up. numpy sorts those of one or two bytes several times as quickly."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def expand_ranges(first: Array, stop: Array) -> Array:
    """Return `range(first[i], stop[i])` for every i, concatenated."""
    sizes = stop - first
    numbers: Array = np.arange(sizes.sum()) + np.repeat(stop - np.cumsum(sizes), sizes)
    return numbers


def search_sorted(edges: Array, points: Array, side: Literal["left", "right"] = "left") -> Array:
    """Do what np.searchsorted does, but much faster when many points come in ascending order."""
    if not len(points) or (points[1:] < points[:-1]).any():
        return np.searchsorted(edges, points, side)
    first, stop = np.searchsorted(edges, points[[0, -1]], side)
    if stop - first > len(points) // 2:
        found: Array = first + np.searchsorted(edges[first:stop], points, side)
        return found
    cuts = np.searchsorted(points, edges[first:stop], "right" if side == "left" else "left")
    return np.repeat(np.arange(first, stop + 1), np.diff(cuts, prepend=0, append=len(points)))


def group(*keys: Array) -> tuple[Array, Array]:
    """Number the distinct combinations of integer keys from 0, in order of first appearance.

    Return each row's group, and each group's first row.
    """
    rows = len(keys[0])
    # All the keys are folded into one code for each row, which lies below `size`.
    codes, size = np.zeros(rows, np.int64), 1
    for key in keys if rows else ():
        least = key.min()
        if (count := int(key.max()) - int(least) + 1) == 1:
            continue
        if size * count >= 2**62:
            codes, key = _first_rows(codes).astype(np.int64), _first_rows(key)
            size, count, least = rows, rows, 0
        codes *= count
        codes += np.subtract(key, least, dtype=np.int64)
        size *= count
    if size == 1:
        return np.zeros(rows, np.int32), np.zeros(min(rows, 1), np.intp)
    first_row = _first_in_slot(codes, size) if size <= 2 * rows else _first_rows(codes)
    first = np.flatnonzero(first_row == np.arange(rows, dtype=np.int32))
    number = np.empty(rows, np.int32)
    number[first] = np.arange(len(first), dtype=np.int32)
    return number.take(first_row), first


def _first_in_slot(slot: Array, slots: int) -> Array:
    """Return, for each row, the first row that has the same slot."""
    row_of_slot = np.empty(slots, np.int32)
    # Where an index repeats, numpy keeps the last value. Reversed, that is the first row.
    row_of_slot[slot[::-1]] = np.arange(len(slot) - 1, -1, -1, dtype=np.int32)
    return row_of_slot.take(slot)


def _first_rows(key: Array) -> Array:
    """Return, for each row, the first row that has the same key.

    A hash table finds most of them faster than a sort does. Only the rows whose slot another key
    took are sorted.
    """
    bits = len(key).bit_length()
    slot = key.astype(np.uint64)
    slot *= _HASH_MULTIPLIER
    slot >>= np.uint64(64 - bits)
    found = _first_in_slot(slot.view(np.int64), 1 << bits)
    lost = np.flatnonzero(key.take(found) != key)
    _, first, inverse = np.unique(key[lost], return_index=True, return_inverse=True)
    found[lost] = lost[first[inverse]]
    return found


def sums(groups: Array, amounts: Array, count: int) -> Array:
    """Return each group's exact sum. np.bincount would round it, since it adds in floats."""
    totals = np.zeros(count, np.int64)
    np.add.at(totals, groups, amounts.astype(np.int64, copy=False))
    return totals


def sum_by(
    columns: Mapping[str, Array], keys: Sequence[str], amounts: Sequence[str]
) -> dict[str, Array]:
    """Return a row for each distinct combination of the key columns, with the amounts summed."""
    # Rows that are alike mostly come in runs, and adding those up is much quicker than grouping.
    changes = np.zeros(len(columns[keys[0]]), np.bool_)
    changes[:1] = True
    for key in keys:
        changes[1:] |= columns[key][1:] != columns[key][:-1]
    if 2 * np.count_nonzero(changes) < len(changes):
        starts = np.flatnonzero(changes)
        by_run = {name: np.add.reduceat(columns[name], starts, dtype=np.int64) for name in amounts}
        columns = {key: columns[key][starts] for key in keys} | by_run
    groups, first = group(*(columns[key] for key in keys))
    summed = {name: sums(groups, columns[name], len(first)) for name in amounts}
    return {key: columns[key][first] for key in keys} | summed


def rows_in(columns: Mapping[str, Array]) -> Iterator[tuple[int, ...]]:
    """Yield each row of some integer columns as a tuple of Python's own integers."""
    return zip(*(column.tolist() for column in columns.values()), strict=True)
