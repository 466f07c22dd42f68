"""Indexes that find a process's rows by their ids or by their times."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpufl.engine.sorting import sorted_by_key
from gpufl.model.arrays import Array, expand_ranges, run_starts
from gpufl.model.blocks import blocks, filled, in_blocks
from gpufl.model.rows import Rows

# A direct table beats a binary search while the ids span at most this many for each one wanted.
_SPARSEST = 32
_MOST_KEYS_FOR_EACH = 8  # Where more keys lie between the wanted ids, each is searched for.
_ZONE_ROWS = 4096


class IdIndex:
    """Finds rows by id. It is quickest when the ids ascend, as correlation ids nearly do."""

    def __init__(
        self,
        rows: Rows,
        field: str,
        usable: Callable[[slice], Array] | None = None,
        ties: Array | None = None,
    ) -> None:
        """`usable` returns a mask of the rows in a block that may be found.

        Of the rows that share an id, the one with the least value in `ties` is found, or the first.
        """

        def of_block(block: slice) -> tuple[Array, Array]:
            ids = rows.values(field, block)
            can_match = usable(block) if usable else np.ones(len(ids), np.bool_)
            own = np.flatnonzero(can_match & _is_known(rows, field, ids))
            return ids.take(own), np.add(own, block.start, dtype=np.int32, casting="unsafe")

        self._ties = ties
        self._keys, self._rows = sorted_by_key(of_block, blocks(len(rows)), len(rows))

    def find(self, rows: Rows, field: str) -> Array:
        """Return, for the id that each of these rows has in a field, the indexed row or -1."""

        def of_block(block: slice) -> Array:
            ids = rows.values(field, block)
            known = np.flatnonzero(_is_known(rows, field, ids))
            if len(known) == len(ids):
                return self._find(ids)
            found = np.full(len(ids), -1, np.int32)
            found[known] = self._find(ids.take(known)) if len(known) else -1
            return found

        return filled(of_block, len(rows), np.int32)

    def _find(self, wanted: Array) -> Array:
        wanted = wanted.astype(np.promote_types(self._keys.dtype, wanted.dtype), copy=False)
        low, high = wanted.min(), wanted.max()
        first, stop = np.searchsorted(self._keys, low), np.searchsorted(self._keys, high, "right")
        near: Array | slice = slice(first, stop)
        if stop - first > _MOST_KEYS_FOR_EACH * len(wanted):
            ids = np.unique(wanted)
            near = expand_ranges(*(np.searchsorted(self._keys, ids, e) for e in ("left", "right")))
        keys, rows = self._first_of_each(self._keys[near], self._rows[near])
        if not len(keys):
            return np.full(len(wanted), -1)
        if (span := int(high) - int(low)) < _SPARSEST * len(wanted):
            table = np.full(span + 1, -1, np.int32)
            table[(keys - low).astype(np.intp)] = rows
            in_table: Array = table.take(wanted - low)
            return in_table
        places = np.searchsorted(keys, wanted)
        return np.where(
            keys.take(places, mode="clip") == wanted, rows.take(places, mode="clip"), -1
        )

    def _first_of_each(self, keys: Array, rows: Array) -> tuple[Array, Array]:
        if not (keys[1:] == keys[:-1]).any():
            return keys, rows
        if self._ties is not None:
            rows = rows[np.lexsort((self._ties.take(rows), keys))]
        firsts = run_starts(keys)
        return keys[firsts], rows[firsts]


def _is_known(rows: Rows, field: str, ids: Array) -> Array:
    """Mark the ids that are not null, which matches nothing."""
    mask: Array = ids != 0 if field in rows.zero_is_null else np.full(len(ids), rows.has(field))
    return mask


class TimeIndex:
    """Finds the calls or the ranges of a period, without a pass over all of them.

    It keeps the earliest start and a bound on the latest end for each zone of neighbouring rows.
    Rows are nearly in order of time, so a period touches few zones.
    """

    def __init__(self, rows: Rows) -> None:
        def of_block(block: slice) -> tuple[Array, Array, Array]:
            start, firsts = rows.start[block], np.arange(0, block.stop - block.start, _ZONE_ROWS)
            latest, longest = (
                np.maximum.reduceat(each, firsts).clip(0).astype(np.uint64)
                for each in (start, rows.duration[block])
            )
            # The sum is unsigned, so that a damaged time cannot overflow it.
            return firsts + block.start, np.minimum.reduceat(start, firsts), latest + longest

        zones = zip(*in_blocks(of_block, len(rows)) or [of_block(slice(0, 0))], strict=True)
        firsts, self._earliest, self._latest = map(np.concatenate, zones)
        self._rows, self._edges = rows, np.append(firsts, len(rows))

    def during(self, start: int, end: int) -> tuple[Array, Array]:
        """Return the rows that overlap the period, and how long each overlaps it."""
        zones = np.flatnonzero((self._earliest < end) & (self._latest > np.uint64(start)))
        rows = expand_ranges(self._edges[zones], self._edges[zones + 1])
        begun, ended = self._rows.times(rows)
        inside = np.flatnonzero((begun < end) & (ended > start))
        return rows[inside], np.minimum(ended[inside], end) - np.maximum(begun[inside], start)
