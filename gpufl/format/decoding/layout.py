"""A table's rows as its file's header describes them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from gpufl.format import schema
from gpufl.format.checked_json import InvalidError, check
from gpufl.format.decoding.packing import PackedField
from gpufl.model.columns import FIELDS, KEYS, MULTIPLES, NULLABLE_COUNTS, TEXT, TIMES, counts_of

_FIELD_BYTES = {"u1": 1, "u2": 2, "u4": 4, "u8": 8, "str": 4}


@dataclass
class TableLayout:
    id: int
    dtype: np.dtype[np.void]  # of the fields that this version knows
    string_fields: set[str]
    zero_is_null: set[str]
    counts: set[str]
    packed: list[PackedField]  # empty if the rows are stored as they are


def parse_layouts(tables: dict[str, Any]) -> dict[str, TableLayout]:
    """The result is shared, and must not be altered. Raises InvalidError."""
    return _checked_layouts(json.dumps(tables))


# Every rank has the same tables, and checking them takes as long as reading a small file.
@lru_cache(maxsize=2)
def _checked_layouts(text: str) -> dict[str, TableLayout]:
    tables = json.loads(text)
    check({"tables": tables}, schema.TABLES)
    if len({table["id"] for table in tables.values()}) < len(tables):
        raise InvalidError("two tables have one id")
    return {name: _parse(name, table) for name, table in tables.items()}


def _parse(name: str, table: dict[str, Any]) -> TableLayout:
    known, counts = FIELDS.get(name, {}), counts_of(name)
    fields = [
        each for each in table["fields"] if each["name"] in known and each["type"] in _FIELD_BYTES
    ]
    names = [each["name"] for each in fields]
    strings = {each["name"] for each in fields if each["type"] == "str"}
    nullable = {each["name"] for each in fields if each.get("zero_is_null")}
    spans = sorted((each["offset"], each["offset"] + _FIELD_BYTES[each["type"]]) for each in fields)
    spans.append((table["row_bytes"], table["row_bytes"]))

    if len(set(names)) < len(names) or any(a[1] > b[0] for a, b in pairwise(spans)):
        raise InvalidError(f"the fields of `{name}` repeat, overlap or overrun the row")
    if missing := (known.keys() & (KEYS | counts | TIMES)) - set(names):
        raise InvalidError(f"`{name}` lacks `{min(missing)}`")
    texts = {each for each in names if known[each] == TEXT}
    if mistyped := (strings ^ texts) | (nullable & (KEYS | counts)):
        raise InvalidError(f"`{name}` has the wrong type for `{min(mistyped)}`")
    dtype = np.dtype(
        {
            "names": names,
            "formats": [f"<u{_FIELD_BYTES[each['type']]}" for each in fields],
            "offsets": [each["offset"] for each in fields],
            "itemsize": table["row_bytes"],
        }
    )
    nullable |= counts & NULLABLE_COUNTS
    counts = counts | (MULTIPLES & set(names))
    return TableLayout(table["id"], dtype, strings, nullable, counts, _parse_packed(name, table))


def _parse_packed(name: str, table: dict[str, Any]) -> list[PackedField]:
    packed = [PackedField(each["name"], each.get("minus")) for each in table.get("packed", ())]
    whole: set[str | None] = {None}  # the earlier ones that are stored as they are
    for field in packed:
        if field.minus not in whole:
            raise InvalidError(f"a packed field of `{name}` is a distance from no earlier value")
        whole.add(field.name if field.minus is None else None)
    if len({field.name for field in packed}) < len(packed):
        raise InvalidError(f"the packed fields of `{name}` repeat")
    return packed
