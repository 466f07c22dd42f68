"""The columns of a capture's Arrow tables, as numpy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array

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
