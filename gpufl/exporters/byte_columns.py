"""Byte strings, built a column at a time. Plain bytes stand for the same in every row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.exporters.trace import Batch
from gpufl.model.arrays import Array

Bytes = Any  # bytes, or an Arrow array of BINARY
BINARY = pa.large_binary()


def join(*parts: Bytes, skip_nulls: bool = False) -> Bytes:
    """Null in a row where any part is, unless `skip_nulls`."""
    merged: list[Bytes] = [b""]
    for part in parts:
        if isinstance(part, bytes) and isinstance(merged[-1], bytes):
            merged[-1] += part
        else:
            merged.append(part)
    if len(merged) == 1:
        return merged[0]
    merged = merged if merged[0] else merged[1:]
    if len(merged) == 1 and not skip_nulls:
        return merged[0]
    columns = (pa.scalar(part, BINARY) if isinstance(part, bytes) else part for part in merged)
    return pc.binary_join_element_wise(
        *columns, pa.scalar(b"", BINARY), null_handling="replace" if skip_nulls else "emit_null"
    )


def column_of(items: Iterable[bytes]) -> pa.Array:
    return pa.array(list(items), BINARY)


def only_where(mask: Array, column: Bytes) -> pa.Array:
    if isinstance(column, bytes):
        column = pa.scalar(column, BINARY)
    return pc.if_else(mask, column, None)


def in_order(run: Sequence[Batch], encoded: Sequence[pa.Array]) -> memoryview:
    """The bytes of a run's slices, with those of its tables interleaved again."""
    order = np.argsort(np.concatenate([batch.slices for batch in run]), kind="stable")
    return end_to_end(pa.concat_arrays(encoded).take(order))


def end_to_end(column: pa.Array) -> memoryview:
    """Of a column that is not a slice of another."""
    _, offsets, data = column.buffers()
    return memoryview(data)[: np.frombuffer(offsets, np.int64)[len(column)]]
