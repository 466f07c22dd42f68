"""A capture's columns as numpy arrays, and statistics over groups of rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Literal, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.format.directory import StoredCapture

Array = np.ndarray[Any, np.dtype[Any]]
_FEW_KEYS = 6  # up to so many, a pass for each beats a sort
_Function = TypeVar("_Function", bound=Callable[..., Any])


def once_per_capture(function: _Function) -> _Function:
    """Keeps the result with the capture, which is the first argument. Callers must not alter it."""

    @functools.wraps(function)
    def remembering(stored: StoredCapture, *arguments: Any, **named: Any) -> Any:
        results = vars(stored).setdefault("_derived", {})
        if (key := (function, *arguments, *named.values())) not in results:
            results[key] = function(stored, *arguments, **named)
        return results[key]

    return cast(_Function, remembering)


def values(table: pa.Table, column: str, null: int = 0) -> Array:
    """Text gives its codes, which index texts(). The result is read-only."""
    chunks = table[column].chunks or [pa.array([], table[column].type)]
    if pa.types.is_dictionary(table[column].type):
        chunks = [chunk.indices for chunk in chunks]
    joined = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    return cast(Array, (joined.fill_null(null) if joined.null_count else joined).to_numpy())


def texts(table: pa.Table, column: str) -> list[str]:
    """The store gives every chunk of a column the same dictionary."""
    chunks = table[column].chunks
    return cast(list[str], chunks[0].dictionary.to_pylist()) if chunks else []


def map_texts(table: pa.Table, column: str, test: Callable[[str], object]) -> Array:
    """Whether each row's text passes. Only texts that occur are tested, and each once."""
    codes, known = values(table, column), texts(table, column)
    passes = np.zeros(len(known), np.bool_)
    passes[codes] = True
    used = np.flatnonzero(passes)
    passes[used] = [bool(test(known[code])) for code in used.tolist()]
    return cast(Array, passes[codes])


@once_per_capture
def process_rows(stored: StoredCapture, table: str) -> list[slice]:
    """Each file's rows, which the store keeps together and in the order of the files."""
    processes = np.arange(len(stored.files) + 1, dtype=np.int32)
    bounds = np.searchsorted(values(stored.table(table), "process"), processes)
    return [slice(*pair) for pair in pairwise(bounds.tolist())]


def has_times(start: Array, end: Array) -> Array:
    """Marks the rows that finished, leaving out those whose times run backwards."""
    return cast(Array, (start > 0) & (end >= start))


def run_starts(keys: Array) -> Array:
    """Where each stretch of equal neighbours begins."""
    changes = np.ones(len(keys), np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=changes[1:])
    return np.flatnonzero(changes)


def runs(keys: Array) -> Iterator[slice]:
    """The stretches of equal neighbours."""
    return (slice(*pair) for pair in pairwise([*run_starts(keys).tolist(), len(keys)]))


def split(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct key in ascending order, with its rows."""
    if len(keys) and (most := int(keys.max())) - (least := int(keys.min())) < _FEW_KEYS:
        for key in range(least, most + 1):
            if len(rows := np.flatnonzero(keys == key)):
                yield key, rows
    else:
        order = np.argsort(keys, kind="stable")
        yield from ((int(keys[order[run.start]]), order[run]) for run in runs(keys[order]))


def spans(first: Array, stop: Array) -> Array:
    """All the numbers from each first up to its stop."""
    sizes = stop - first
    return cast(Array, np.arange(sizes.sum()) + np.repeat(stop - np.cumsum(sizes), sizes))


def places(edges: Array, points: Array, side: Literal["left", "right"] = "left") -> Array:
    """As np.searchsorted, but much quicker for many points that are in order."""
    if not len(points) or (points[1:] < points[:-1]).any():
        return np.searchsorted(edges, points, side)
    first, stop = np.searchsorted(edges, points[[0, -1]], side)
    if stop - first > len(points) // 2:
        return cast(Array, first + np.searchsorted(edges[first:stop], points, side))
    cuts = np.searchsorted(points, edges[first:stop], "right" if side == "left" else "left")
    return np.repeat(np.arange(first, stop + 1), np.diff(cuts, prepend=0, append=len(points)))


def group(*keys: Array) -> tuple[Array, Array]:
    """Numbers the distinct combinations from 0. Gives each row's, and each one's first row."""
    joint, size = np.zeros(len(keys[0]), np.int64), 1
    for key in keys if len(joint) else ():
        least = key.min()
        if (count := int(key.max()) - int(least) + 1) == 1:
            continue
        if size * count >= 2**62:
            (joint, size), (key, count), least = _encode(joint), _encode(key), 0
        joint = joint.astype(np.int64, copy=False) * count + np.subtract(key, least, dtype=np.int64)
        size *= count
    numbers = _encode(joint)[0] if size > 1 else joint.astype(np.int32)
    # Numbers are handed out in order, so a new one is a new maximum.
    highest = np.maximum.accumulate(numbers)
    first = np.searchsorted(highest, np.arange(numbers.max(initial=-1) + 1, dtype=np.int32))
    return numbers, first


def _encode(key: Array) -> tuple[Array, int]:
    encoded = pc.dictionary_encode(pa.array(key))
    return encoded.indices.to_numpy(), len(encoded.dictionary)


def sums(groups: Array, amounts: Array, count: int) -> Array:
    """In int64, which bincount's floats cannot hold."""
    totals = np.zeros(count, np.int64)
    np.add.at(totals, groups, amounts.astype(np.int64, copy=False))
    return totals
