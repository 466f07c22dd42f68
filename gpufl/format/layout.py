"""Checks how a file's header describes the rows of its tables."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from gpufl.format.chunks import FIRST_ROW_TABLE
from gpufl.format.metadata import InvalidError, typed
from gpufl.model.columns import TABLES, TEXT, required_columns
from gpufl.model.process import Index

FIELD_BYTES = {"u1": 1, "u2": 2, "u4": 4, "u8": 8, "str": 4}


class Field(Struct, omit_defaults=True):
    name: str
    type: str
    offset: Index
    zero_is_null: bool = False


class PackedField(Struct, omit_defaults=True):
    name: str
    minus: str | None = None  # The field is stored as its distance from this earlier one.


class Table(Struct, omit_defaults=True):
    """An entry of the header's `tables`."""

    id: Annotated[int, Meta(ge=FIRST_ROW_TABLE, lt=2**32)]
    row_bytes: Annotated[int, Meta(ge=1, le=2**16)]
    fields: Annotated[list[Field], Meta(max_length=1024)]
    packed: Annotated[list[PackedField], Meta(max_length=1024)] = []


class _Tables(Struct):
    tables: dict[str, Table]


@dataclass
class TableLayout:
    """How to decode a table's rows."""

    id: int
    dtype: np.dtype[np.void]  # It has only the fields that this version knows.
    string_fields: set[str]
    label_fields: set[str]  # The string fields whose texts must be short.
    zero_is_null: set[str]
    counts: set[str]
    packed: list[PackedField]  # This is empty if the rows are stored at their full width.


def row_dtype(fields: Sequence[Field], row_bytes: int) -> np.dtype[np.void]:
    return np.dtype(
        {
            "names": [each.name for each in fields],
            "formats": [f"<u{FIELD_BYTES[each.type]}" for each in fields],
            "offsets": [each.offset for each in fields],
            "itemsize": row_bytes,
        }
    )


def parse_layouts(tables: object) -> dict[str, TableLayout]:
    """Raise InvalidError if they are invalid. The result is shared, and must not be altered."""
    return _checked_layouts(json.dumps(tables))


# Every rank has the same tables, and checking them takes as long as reading a small file.
@lru_cache(maxsize=2)
def _checked_layouts(text: str) -> dict[str, TableLayout]:
    tables = typed({"tables": json.loads(text)}, _Tables).tables
    if len({table.id for table in tables.values()}) < len(tables):
        raise InvalidError("two tables have one id")
    return {name: _parse(name, table) for name, table in tables.items()}


def _parse(name: str, table: Table) -> TableLayout:
    known = TABLES.get(name, {})
    fields = [each for each in table.fields if each.name in known and each.type in FIELD_BYTES]
    names = [each.name for each in fields]
    strings = {each.name for each in fields if each.type == "str"}
    nullable = {each.name for each in fields if each.zero_is_null}
    spans = sorted((each.offset, each.offset + FIELD_BYTES[each.type]) for each in fields)
    spans.append((table.row_bytes, table.row_bytes))

    if len(set(names)) < len(names) or any(a[1] > b[0] for a, b in pairwise(spans)):
        raise InvalidError(f"the fields of `{name}` repeat, overlap or overrun the row")
    if missing := required_columns(name) - set(names):
        raise InvalidError(f"`{name}` lacks `{min(missing)}`")
    texts = {each for each in names if known[each].type == TEXT}
    never_null = {each for each in names if known[each].is_key or known[each].is_count}
    if mistyped := (strings ^ texts) | (nullable & never_null):
        raise InvalidError(f"`{name}` has the wrong type for `{min(mistyped)}`")
    dtype = row_dtype(fields, table.row_bytes)
    # A count in which 0 means unknown is so in every file, whatever its header says.
    nullable |= {each for each in never_null if known[each].zero_is_null}
    counts = {each for each in names if known[each].is_count or known[each].is_multiple}
    labels = {each for each in strings if not known[each].may_be_long}
    packed = _parse_packed(name, table)
    return TableLayout(table.id, dtype, strings, labels, nullable, counts, packed)


def _parse_packed(name: str, table: Table) -> list[PackedField]:
    packed = table.packed
    whole: set[str | None] = {None}  # A distance may be taken from these earlier fields.
    for field in packed:
        if field.minus not in whole:
            raise InvalidError(f"a packed field of `{name}` is a distance from no earlier value")
        whole.add(field.name if field.minus is None else None)
    if len({field.name for field in packed}) < len(packed):
        raise InvalidError(f"the packed fields of `{name}` repeat")
    return packed
