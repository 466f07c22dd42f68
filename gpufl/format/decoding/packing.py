"""Parses a chunk of packed rows: templates, and a narrow column for each field that varies."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from gpufl.format.validation import InvalidError

COUNTS = struct.Struct("<II")  # The numbers of rows and of templates.
COLUMN_HEAD = struct.Struct("<QB")  # The base, and the bytes that each row takes.
_WIDTHS = {0, 1, 2, 4, 8}
_FEW_BYTES = 100  # Up to this size, Python's max() is quicker than a call of numpy.
MAX_CHUNK_ROWS = 1 << 16


# A column is a base, a width and each row's offset of that width. A value is the base plus the
# offset, modulo 2**64. A capture has a million columns, so they are plain tuples.
Column = tuple[int, int, memoryview]


class Chunk(NamedTuple):
    """Views into a chunk's payload. Nothing is expanded, so they take no memory of their own."""

    rows: int
    templates: memoryview
    numbers: Column  # Each row's index into the templates.
    columns: list[Column]  # The packed fields, as they are stored.


def _largest(column: Column) -> int:
    """Return the column's largest value, without the modulo."""
    base, width, data = column
    if not width:
        return base
    if width == 1 and len(data) <= _FEW_BYTES:
        return base + max(data)
    return base + int(np.frombuffer(data, f"<u{width}").max())


def parse_chunk(payload: memoryview, row_bytes: int, fields: int) -> Chunk:
    """`fields` is the number of packed fields. Raise InvalidError if the chunk is malformed."""
    size = len(payload)
    rows, templates = COUNTS.unpack_from(payload) if size >= COUNTS.size else (0, 0)
    if not 0 < templates <= rows <= min(MAX_CHUNK_ROWS, size):
        raise InvalidError("a chunk has an impossible count")
    at = templates_end = COUNTS.size + templates * row_bytes
    columns = []
    for _ in range(1 + fields):
        if (first := at + COLUMN_HEAD.size) > size:
            raise InvalidError("a column is missing")
        base, width = COLUMN_HEAD.unpack_from(payload, at)
        if width not in _WIDTHS:
            raise InvalidError("a column has an impossible width")
        at = first + rows * width
        columns.append((base, width, payload[first:at]))
    if at != size:
        raise InvalidError("a chunk is not as long as its rows")
    if _largest(numbers := columns.pop(0)) >= templates:
        raise InvalidError("a row names a missing template")
    return Chunk(rows, payload[COUNTS.size : templates_end], numbers, columns)


def plain_chunk(payload: memoryview, row_bytes: int) -> Chunk:
    """Treat each row that is stored at full width as its own template. Raise InvalidError."""
    rows, rest = divmod(len(payload), row_bytes)
    if rest:
        raise InvalidError("a chunk does not hold whole rows")
    return Chunk(rows, payload, (0, 0, payload[:0]), [])
