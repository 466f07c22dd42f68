"""Parses chunks of packed rows, and joins neighbouring chunks of a table into bundles.

A chunk holds templates, and a narrow column for each field that varies. It can be as small as one
row, and numpy is only fast on many rows at a time.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from gpufl.format.layout import TableLayout
from gpufl.format.metadata import InvalidError
from gpufl.model import blocks
from gpufl.model.arrays import Array, group

COUNTS = struct.Struct("<II")  # The numbers of rows and of templates.
COLUMN_HEAD = struct.Struct("<QB")  # The base, and the bytes that each row takes.
_WIDTHS = {0, 1, 2, 4, 8}
_FEW_BYTES = 100  # Up to this size, Python's max() is quicker than a call of numpy.
MAX_CHUNK_ROWS = 1 << 16


# A column is a base, a width and each row's offset of that width. A value is the base plus the
# offset, modulo 2**64. A capture has a million columns, so they are plain tuples.
Column = tuple[int, int, memoryview]

_TEMPLATE_BYTES_AS_SLOW_AS_A_ROW = 32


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


class JoinedColumn(NamedTuple):
    """One packed column of several chunks."""

    offsets: list[Array]  # Those of all the chunks, end to end.
    bases: list[int]  # Each chunk's base.
    sizes: list[int]  # Each chunk's number of rows.

    @classmethod
    def join(cls, columns: Sequence[Column], sizes: list[int]) -> JoinedColumn:
        offsets = []
        for width, run in groupby(zip(columns, sizes, strict=True), lambda each: each[0][1]):
            own, counts = zip(*run, strict=True)
            if width:
                offsets.append(np.frombuffer(b"".join([each[2] for each in own]), f"<u{width}"))
            else:
                offsets.append(np.broadcast_to(np.uint8(0), sum(counts)))
        return cls(offsets, [each[0] for each in columns], sizes)

    @property
    def bound(self) -> int:
        """An upper bound of the values, without the modulo."""
        return max(self.bases) + max(int(each.max()) for each in self.offsets)

    @property
    def is_zero(self) -> bool:
        return not any(self.bases) and not any(each.strides[0] for each in self.offsets)

    def values(self, dtype: np.typing.DTypeLike) -> Array:
        """Return the values in an unsigned type, which keeps as many low bytes as fit."""
        values: Array = np.concatenate(self.offsets, dtype=dtype, casting="unsafe")
        values += np.repeat(np.array(self.bases, np.uint64).astype(dtype), self.sizes)
        return values


class Bundle(NamedTuple):
    templates: Array
    template: Array  # Each row's index into `templates`.
    columns: dict[str, JoinedColumn]  # The packed and the per-row fields, as they are stored.


def neighbours(chunks: Sequence[Chunk]) -> Iterator[Sequence[Chunk]]:
    """Yield the chunks of each bundle, which has about a block of rows."""
    first = size = 0
    for stop, chunk in enumerate(chunks, 1):
        size += max(chunk.rows, len(chunk.templates) // _TEMPLATE_BYTES_AS_SLOW_AS_A_ROW)
        if size >= blocks.BLOCK_ROWS or stop == len(chunks):
            yield chunks[first:stop]
            first, size = stop, 0


def bundle(layout: TableLayout, own: Sequence[str], chunks: Sequence[Chunk]) -> Bundle:
    """Join chunks. Templates that differ only in the per-row fields `own` become one."""
    templates = np.frombuffer(bytearray().join(each.templates for each in chunks), layout.dtype)
    sizes, names = [each.rows for each in chunks], set(layout.dtype.names or ())
    if layout.packed:
        counts = (len(each.templates) // templates.itemsize for each in chunks[:-1])
        numbers = JoinedColumn.join([each.numbers for each in chunks], sizes)
        bases = map(sum, zip(numbers.bases, accumulate(counts, initial=0), strict=True))
        template = numbers._replace(bases=list(bases)).values(np.uint64).view(np.int64)
    else:
        template = np.arange(sum(sizes))
    needed = names | {each.minus for each in layout.packed if each.name in names}
    columns = {
        field.name: JoinedColumn.join([each.columns[at] for each in chunks], sizes)
        for at, field in enumerate(layout.packed)
        if field.name in needed
    }
    for name in names.intersection(own).difference(columns):
        columns[name] = JoinedColumn([templates[name][template]], [0], [len(template)])
        templates[name] = 0
    templates, codes = distinct(templates) if own else (templates, np.arange(len(templates)))
    return Bundle(
        templates, codes.astype(np.min_scalar_type(len(templates))).take(template), columns
    )


def distinct(rows: Array) -> tuple[Array, Array]:
    """Return the distinct rows in order of first appearance, and which of them each row is."""
    codes, first = group(*(np.ascontiguousarray(rows[name]) for name in rows.dtype.names or ()))
    # numpy copies whole rows much faster than it copies them field by field.
    return rows.view(f"V{rows.itemsize}")[first].view(rows.dtype), codes
