"""One file's rows of one table, kept narrow: what they repeat is held once, in templates."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from gpufl.model.arrays import Array
from gpufl.model.columns import FIELDS, OWN_FIELDS


@dataclass
class Rows:
    """String columns hold indices into the file's strings. No array may be altered."""

    template: Array  # Each row's index into the templates.
    templates: dict[str, Array]  # The fields that repeat, except those that the file lacks.
    columns: dict[str, Array]  # The fields that differ from row to row, except the times.
    # These are empty in a table without times. A duration takes fewer bytes than an end would.
    start: Array
    duration: Array
    # The indices of the rows that lack a start or an end. Their start and duration are 0.
    untimed: Array = field(default_factory=lambda: np.empty(0, np.intp))
    zero_is_null: frozenset[str] = frozenset()

    @classmethod
    def empty(cls, table: str) -> Rows:
        nothing = np.empty(0, np.int64)
        shared = FIELDS[table].keys() - OWN_FIELDS.get(table, ())
        return cls(nothing, dict.fromkeys(shared, nothing), {}, nothing, nothing)

    def __len__(self) -> int:
        return len(self.template)

    @property
    def template_count(self) -> int:
        return len(next(iter(self.templates.values())))

    def has(self, name: str) -> bool:
        return name in self.templates or name in self.columns

    def shared(self, name: str) -> Array:
        """Return a field's value in each template, with 0 for null."""
        if name not in self.templates:
            return np.zeros(self.template_count, np.int32)
        return self.templates[name]

    def listed(self, name: str, templates: Array) -> list[int | None]:
        """Return a field's value in each of these templates, with None for null."""
        values: list[int | None] = self.shared(name)[templates].tolist()
        nullable = name in self.zero_is_null or not self.has(name)
        return [value or None for value in values] if nullable else values

    def values(self, name: str, rows: Array | slice = slice(None), null: int = 0) -> Array:
        """Return a field's value in each of these rows, with `null` for null."""
        if name in self.columns:
            found = self.columns[name][rows]
        elif name in self.templates:
            found = self.templates[name].take(self.template[rows])
        else:
            return np.full(len(self.template[rows]), null, np.int64)
        if null and name in self.zero_is_null:
            return np.where(found == 0, np.int64(null), found)
        return found

    def times(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Return the starts and ends of these rows."""
        if isinstance(rows, slice):
            return self.start[rows], self.start[rows] + self.duration[rows]
        start = self.start.take(rows)
        return start, start + self.duration.take(rows)

    def timed(self) -> Array:
        """Return a mask of the rows whose times are not null."""
        marks = np.ones(len(self), np.bool_)
        marks[self.untimed] = False
        return marks

    def only(self, rows: Array) -> Rows:
        """Return the rows that indices or a mask select, with only the templates that they use."""
        used, template = np.unique(self.template[rows], return_inverse=True)
        has_times = len(self.start) > 0
        return replace(
            self,
            template=template,
            templates={name: values[used] for name, values in self.templates.items()},
            columns={name: values[rows] for name, values in self.columns.items()},
            start=self.start[rows] if has_times else self.start,
            duration=self.duration[rows] if has_times else self.duration,
            untimed=np.flatnonzero(~self.timed()[rows]),
        )
