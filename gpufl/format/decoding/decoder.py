"""Turns the bundles of one table into Rows, without ever expanding a row to its full width."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gpufl.format.decoding.bundles import Bundle, distinct
from gpufl.format.layout import TableLayout
from gpufl.model.arrays import Array
from gpufl.model.blocks import in_threads
from gpufl.model.columns import FIELDS, OWN_FIELDS, TABLES, TEXT, TIMES
from gpufl.model.rows import Rows


class RowDecoder:
    """Appends bundles to long columns, so that a file is never in memory beside its rows."""

    def __init__(self, table: str, layout: TableLayout) -> None:
        self._table, self._layout = table, layout
        self._minus = {field.name: field.minus for field in layout.packed}
        self._widths = {name: layout.dtype[name].itemsize for name in layout.dtype.names or ()}
        wide = all(self._widths.get(name) == 8 for name in TIMES)
        self._has_durations = wide and self._minus.get("end_ns") == "start_ns"
        self._templates: list[Array] = []  # Each bundle's templates.
        self._edges = [0]  # The row at which each bundle starts, and the end.
        self._template = np.empty(0, np.uint16)  # Each row's index into its bundle's templates.
        # The columns as they are stored. One that is all zeros is left out.
        self._columns: dict[str, Array] = {}

    def add(self, bundles: Sequence[Bundle], growth: float) -> None:
        """Append bundles, and reserve `growth` times the room. Unused room takes no memory."""
        done, first = self._edges[-1], len(self._templates)
        for each in bundles:
            self._templates.append(each.templates)
            self._edges.append(self._edges[-1] + len(each.template))
        count, room = self._edges[-1], len(self._template)
        room = room if count <= room else int(count * growth)

        def fitted(old: Array | None, width: int) -> Array:
            if old is not None and len(old) == room and old.itemsize >= width:
                return old
            new = np.empty(room, f"u{width if old is None else max(width, old.itemsize)}")
            new[:done] = 0 if old is None else old[:done]
            return new

        self._template = fitted(self._template, max(each.template.itemsize for each in bundles))
        for name in bundles[0].columns:
            if name in self._columns or not all(each.columns[name].is_zero for each in bundles):
                self._columns[name] = fitted(self._columns.get(name), self._width(name, bundles))

        def write(at: int) -> None:
            rows = slice(*self._edges[first + at : first + at + 2])
            self._template[rows] = bundles[at].template
            for name, values in self._columns.items():
                bundles[at].columns[name].write(values[rows])

        in_threads(write, range(len(bundles)), len(bundles))

    def _width(self, name: str, bundles: Sequence[Bundle]) -> int:
        if name == "end_ns" and self._has_durations:
            return 4 if all(each.columns[name].bound < 2**31 for each in bundles) else 8
        return 8 if name in self._minus.values() else self._widths[name]

    def rows(self) -> Rows:
        """Return the rows unchecked. A time from 2**63 on shows as a negative start or end."""
        own = OWN_FIELDS.get(self._table, ())
        shared, template = self._merged_templates(bool(own))
        others = [name for name in self._widths if name not in own]
        templates = {name: shared[name] for name in others if name not in self._minus}
        # A writer may pack any field, but the analysis expects all that repeat in templates.
        for name in (name for name in others if name in self._minus):
            template, templates = _with_field(template, templates, name, self._values(name))
        for name, values in templates.items():
            kind = FIELDS[self._table][name]
            templates[name] = values.astype(np.int64 if kind == TEXT else kind)
        for name in (name for name, column in TABLES[self._table].items() if column.is_multiple):
            stored = templates.get(name, np.zeros_like(next(iter(templates.values())), np.int64))
            templates[name] = np.where(stored == 0, 1, stored)
        named = (name for name in own if name in self._widths and name not in TIMES)
        columns = {name: self._values(name) for name in named}
        start, duration = self._times() if own else (np.empty(0, np.int64),) * 2
        nullable = frozenset(self._layout.zero_is_null)
        return Rows(template, templates, columns, start, duration, zero_is_null=nullable)

    def _merged_templates(self, only_distinct: bool) -> tuple[Array, Array]:
        """Return the merged templates of all bundles, and each row's index into them."""
        parts, local, dtype = self._templates, self._template[: self._edges[-1]], self._layout.dtype
        if len(parts) == 1:
            return parts[0], local
        firsts = [0, *accumulate(map(len, parts))]
        joined = np.concatenate([each.view(f"V{dtype.itemsize}") for each in parts]).view(dtype)
        templates, codes = distinct(joined) if only_distinct else (joined, np.arange(len(joined)))
        wide_enough = np.promote_types(local.dtype, np.min_scalar_type(len(templates)))
        codes, template = codes.astype(wide_enough), local.astype(wide_enough, copy=False)

        def renumber(at: int) -> None:
            own = template[self._edges[at] : self._edges[at + 1]]
            own[:] = codes[firsts[at] :].take(own)

        in_threads(renumber, range(len(parts)), len(parts))
        return templates, template

    def _stored(self, name: str) -> Array:
        if name not in self._columns:
            return np.broadcast_to(np.uint8(0), self._edges[-1])
        return self._columns[name][: self._edges[-1]]

    def _values(self, name: str) -> Array:
        """Return a field's values, no wider than the field. Those of eight bytes are signed."""
        values = self._stored(name)
        if (minus := self._minus.get(name)) is not None:
            values = np.add(values, self._stored(minus), dtype=np.uint64)
        if values.itemsize > (width := self._widths[name]):
            values = values.astype(f"u{width}")
        return values.view(np.int64) if values.itemsize == 8 else values

    def _times(self) -> tuple[Array, Array]:
        """Return each row's start and duration."""
        start = np.require(self._values("start_ns"), np.int64, "W")
        if self._has_durations and "end_ns" in self._columns:
            duration = self._stored("end_ns")
            return start, duration.view(f"i{duration.itemsize}")
        return start, self._values("end_ns") - start


def _with_field(
    template: Array, templates: dict[str, Array], name: str, values: Array
) -> tuple[Array, dict[str, Array]]:
    """Move a column into the templates, and split those in whose rows it differs."""
    kinds, codes = np.unique(values, return_inverse=True)
    keys = template.astype(np.int64) * len(kinds) + codes
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    split = {each: old[template[first]] for each, old in templates.items()}
    return numbers, {**split, name: values[first]}
