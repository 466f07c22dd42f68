"""Lays out a table's rows, and packs them into chunks. See docs/format.md."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from gpufl.format.chunks import FIRST_ROW_TABLE
from gpufl.format.decoding.packing import COLUMN_HEAD, COUNTS
from gpufl.format.layout import FIELD_BYTES, Field, PackedField, Table
from gpufl.model.arrays import Array
from gpufl.model.columns import TABLES

_STORED_AS = {"text": "str", "int32": "u4", "int64": "u8"}


def table_layout(
    table: str, without: Collection[str] = (), stored_as: Mapping[str, str] | None = None
) -> Table:
    """Return the header's entry for a table. The columns that it is `without` read as null.

    `stored_as` gives a column another width than that of its type, such as "u2".
    """
    fields, packed, row_bytes = [], [], 0
    for name, column in TABLES[table].items():
        if name in without:
            continue
        kind = (stored_as or {}).get(name, _STORED_AS[column.type])
        # A header may not say that a count can be null, though the reader knows which ones can.
        fields.append(Field(name, kind, row_bytes, column.zero_is_null and not column.is_count))
        row_bytes += FIELD_BYTES[kind]
        if column.per_row:
            packed.append(PackedField(name, minus="start_ns" if name == "end_ns" else None))
    return Table(FIRST_ROW_TABLE + list(TABLES).index(table), row_bytes, fields, packed)


def pack_column(values: Array, least_width: int = 0) -> bytes:
    """Return unsigned values as a base and the narrowest offsets that reach them all."""
    base = values.min()
    spread = int(values.max() - base)
    width = next(each for each in (least_width, 1, 2, 4, 8) if spread < 256**each)
    offsets = (values - base).astype(f"<u{width}").tobytes() if width else b""
    return COLUMN_HEAD.pack(base, width) + offsets


def pack_chunk(
    layout: Table, templates: Array, template: Array, values: Mapping[str, Array]
) -> list[bytes]:
    """Return the pieces of one chunk's payload.

    `template` has each row's index into `templates`, and `values` has each packed field as uint64.
    """
    used = np.bincount(template, minlength=len(templates)) > 0
    numbers = np.cumsum(used)[template] - 1
    return [
        COUNTS.pack(len(template), used.sum()),
        templates.view(f"V{layout.row_bytes}")[used].tobytes(),
        # A reader demands a byte for each row, so that a small file cannot stand for a huge one.
        pack_column(numbers, least_width=1),
        *(
            pack_column(values[each.name] - values[each.minus] if each.minus else values[each.name])
            for each in layout.packed
        ),
    ]
