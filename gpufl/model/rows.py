"""One file's rows of one table, kept narrow: what they repeat is held once, in templates."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks, filled, looked_up, rows_where
from gpufl.model.columns import FIELDS, OWN_FIELDS
from gpufl.model.disk_arrays import is_long


@dataclass
class Rows:
    """String columns hold indices into the file's strings. No array may be altered.

    The arrays of a long table are on the disk, and are best read a block at a time.
    """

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
            found = looked_up(self.templates[name], self.template[rows])
        else:
            count = len(range(len(self))[rows] if isinstance(rows, slice) else self.template[rows])
            if is_long(count):
                return np.broadcast_to(np.int64(null), count)
            return np.full(count, null, np.int64)
        if not null or name not in self.zero_is_null:
            return found

        def with_null(block: slice) -> Array:
            return np.where((own := found[block]) == 0, np.int64(null), own)

        return filled(with_null, len(found), np.promote_types(np.int64, found.dtype))

    def times(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Return the starts and ends of these rows."""
        if isinstance(rows, slice):
            return (start := self.start[rows]), start + self.duration[rows]
        start = self.start.take(rows)
        return start, start + self.duration.take(rows)

    def timed(self) -> Array:
        """Return a mask of the rows whose times are not null."""
        marks = filled(lambda _: np.array(True), len(self), np.bool_)
        marks[self.untimed] = False
        return marks

    def only(self, rows: Array) -> Rows:
        """Return the rows that indices or a mask select, with only the templates that they use."""
        template, used = self.template[rows], np.zeros(self.template_count, np.bool_)
        for block in blocks(len(template)):
            used[template[block]] = True
        numbers = (np.cumsum(used) - 1).astype(template.dtype)
        has_times, timed = len(self.start) > 0, self.timed()[rows]
        return replace(
            self,
            template=looked_up(numbers, template),
            templates={name: values[used] for name, values in self.templates.items()},
            columns={name: values[rows] for name, values in self.columns.items()},
            start=self.start[rows] if has_times else self.start,
            duration=self.duration[rows] if has_times else self.duration,
            untimed=rows_where(lambda block: ~timed[block], len(timed)),
        )
