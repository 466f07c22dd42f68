"""Joins neighbouring chunks of a table into bundles.

A chunk can be as small as one row, and numpy is only fast on many rows at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from gpufl.format.decoding.packing import Chunk, Column
from gpufl.format.layout import TableLayout
from gpufl.model import blocks
from gpufl.model.arrays import Array, group

_TEMPLATE_BYTES_AS_SLOW_AS_A_ROW = 32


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

    def write(self, out: Array) -> None:
        """Write the values to an unsigned array, which keeps as many low bytes as fit."""
        np.concatenate(self.offsets, out=out, casting="unsafe")
        out += np.repeat(np.array(self.bases, np.uint64).astype(out.dtype), self.sizes)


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
    template = np.arange(sum(sizes))
    if layout.packed:
        counts = (len(each.templates) // templates.itemsize for each in chunks[:-1])
        numbers = JoinedColumn.join([each.numbers for each in chunks], sizes)
        bases = map(sum, zip(numbers.bases, accumulate(counts, initial=0), strict=True))
        numbers._replace(bases=list(bases)).write(template.view(np.uint64))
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
