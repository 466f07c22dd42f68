"""Builds the bytes of many rows at once, in Arrow columns, so that no Python code runs per row."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.model.arrays import Array

# A column of BINARY, or plain bytes that stand for the same value in every row.
Bytes: TypeAlias = "bytes | pa.Array"
BINARY = pa.large_binary()


def batches(text_bytes: Array, most_rows: int, most_bytes: int) -> Iterator[slice]:
    """Split rows into batches, so that an export holds little of its output at a time.

    A long name is stored once but written in each of its rows, so the text is limited too.
    """
    first = 0
    while first < len(text_bytes):
        sizes = np.cumsum(text_bytes[first : first + most_rows], dtype=np.int64)
        count = max(int(np.searchsorted(sizes, most_bytes, "right")), 1)
        yield slice(first, first + count)
        first += count


def join(*parts: Bytes, skip_nulls: bool = False) -> Bytes:
    """Concatenate the parts in each row. A null part makes its row null, unless `skip_nulls`."""
    merged: list[Bytes] = [b""]
    for part in parts:
        if isinstance(part, bytes) and isinstance(merged[-1], bytes):
            merged[-1] += part
        else:
            merged.append(part)
    if len(merged) == 1:
        return merged[0]
    merged = [part for part in merged if not isinstance(part, bytes) or part]
    if len(merged) == 1 and not skip_nulls:
        return merged[0]
    columns = (pa.scalar(part, BINARY) if isinstance(part, bytes) else part for part in merged)
    return pc.binary_join_element_wise(
        *columns, pa.scalar(b"", BINARY), null_handling="replace" if skip_nulls else "emit_null"
    )


def column_of(items: Iterable[bytes]) -> pa.Array:
    return pa.array(list(items), BINARY)


def as_column(value: Bytes, rows: int) -> pa.Array:
    return column_of([value] * rows) if isinstance(value, bytes) else value


def only_where(mask: Array, column: Bytes) -> pa.Array:
    """Return the column with null outside the mask."""
    if isinstance(column, bytes):
        column = pa.scalar(column, BINARY)
    return pc.if_else(mask, column, None)


def end_to_end(column: pa.Array) -> memoryview:
    """Return all rows' bytes without copying them. The column must not be a slice of another."""
    _, offsets, data = column.buffers()
    return memoryview(data)[: np.frombuffer(offsets, np.int64)[len(column)]]
