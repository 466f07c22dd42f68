"""One process's timed rows, which of them are selected, and the joins between them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpufl.engine.launches import (
    NO_KEY,
    NO_WANTED_KEY,
    WORK_TABLES,
    calls_by_id,
    makes_work,
)
from gpufl.engine.ownership import Ownership, ownership, parent_rows, with_descendants
from gpufl.engine.range_names import RangeNames
from gpufl.engine.stream_waits import stream_waits
from gpufl.format.directory import StoredCapture
from gpufl.format.file_reader import all_tables
from gpufl.model.arrays import Array
from gpufl.model.blocks import filled
from gpufl.model.columns import OWN_FIELDS
from gpufl.model.rows import Rows


class ProcessView:
    def __init__(
        self,
        whole: StoredCapture,
        index: int,
        period: tuple[int, int] | None,
        range_names: RangeNames,
    ) -> None:
        self.whole, self.index, self.file = whole, index, whole.files[index]
        self.period, self.range_names = period, range_names
        self.by_range = bool(range_names.patterns)
        self.is_filtered = self.by_range or period is not None
        self.recorded_calls = self.file.metadata.recorded("host_calls")
        self._kept: dict[str, Array] = {}

    @cached_property
    def rows(self) -> dict[str, Rows]:
        """The tables with times. In a large job, the first use reads them from the disk."""
        tables = all_tables(self.file)
        return {name: tables.get(name) or Rows.empty(name) for name in OWN_FIELDS}

    @property
    def calls(self) -> Rows:
        return self.rows["host_calls"]

    @property
    def ranges(self) -> Rows:
        return self.rows["ranges"]

    def unfiltered(self) -> ProcessView:
        """Return a view of all the same rows, without reading them again."""
        if not self.is_filtered:
            return self
        _ = self.stream_waits  # These do not depend on the filter, so both views share them.
        view = copy.copy(self)
        view.period, view.by_range, view.is_filtered = None, False, False
        view.range_names = RangeNames(self.whole, [])
        for name in ("range_labels", "matching_ranges", "owned_calls"):
            vars(view).pop(name, None)
        return view

    def codes(self, table: str, field: str) -> Array:
        """Each template's text, as its place in the capture's names (of a symbol) or texts."""
        known = self.whole.names if field == "symbol" else self.whole.texts
        if not self.rows[table].has(field):
            return np.full(self.rows[table].template_count, -1, np.int32)
        return known.codes(self.index, self.rows[table].templates[field])

    def templates_where(self, table: str, field: str, test: Callable[[str], object]) -> Array:
        """Marks the templates whose text passes. A symbol is tested by its name."""
        known = self.whole.names if field == "symbol" else self.whole.texts
        codes = self.codes(table, field).tolist()
        passes = {code: code >= 0 and bool(test(known[code])) for code in set(codes)}
        return np.array([passes[code] for code in codes], np.bool_)

    @cached_property
    def call_of(self) -> dict[str, Array]:
        """For each row of each work table, the row of its launch call, or -1."""
        calls, making_work = self.calls, self.templates_where("host_calls", "name", makes_work)
        by_id = calls_by_id(
            calls.values("correlation_id", null=NO_KEY),
            calls.start,
            lambda block: making_work.take(calls.template[block]),
        )
        return {
            name: by_id.find(self.rows[name].values("correlation_id", null=NO_WANTED_KEY))
            for name in WORK_TABLES
        }

    @cached_property
    def stream_waits(self) -> Array | None:
        """Each kernel's wait for earlier ones of its stream, selected or not. None if all are 0."""
        return stream_waits(self.rows["kernels"])

    @cached_property
    def ownership(self) -> Ownership:
        return ownership(self.calls, self.ranges)

    @cached_property
    def parent_rows(self) -> Array:
        return parent_rows(self.ranges)

    @cached_property
    def range_labels(self) -> Array:
        """For each range, the code of what the report calls it. Numbered names share one."""
        labels: Array = self.range_names.row_of[self.codes("ranges", "name")][self.ranges.template]
        return labels

    @cached_property
    def matching_ranges(self) -> Array:
        """Marks the ranges that match or lie in a match, at whatever time."""
        if not self.by_range:
            return np.ones(len(self.ranges), np.bool_)
        matches = self.range_names.matching[self.codes("ranges", "name")]
        return with_descendants(self.parent_rows, matches[self.ranges.template])

    @cached_property
    def owned_calls(self) -> Array:
        """Marks the calls that those ranges own. A last entry stands for the -1 of no call."""
        owned, segment = self.ownership.owned_segments(self.matching_ranges), self.ownership.segment
        return filled(lambda block: owned.take(segment[block]), len(segment), np.bool_)

    def selected_mask(self, table: str) -> Array:
        """Marks the selected rows."""
        if not self.is_filtered:
            return np.broadcast_to(True, len(self.rows[table]))
        if table not in self._kept:
            marks = self._in_ranges(table) if self.by_range else True
            self._kept[table] = marks & self._in_period(table)
        return self._kept[table]

    def _in_ranges(self, table: str) -> Array:
        if table not in WORK_TABLES:
            return self.matching_ranges if table == "ranges" else self.owned_calls[:-1]
        owned, calls = self.owned_calls, self.call_of[table]
        return filled(lambda block: owned.take(calls[block]), len(calls), np.bool_)

    def _in_period(self, table: str) -> Array:
        rows = self.rows[table]
        if self.period is None:
            return np.ones(len(rows), np.bool_)
        first, last = self.period

        def overlaps(block: slice) -> Array:
            start, end = rows.times(block)
            marks: Array = (start < last) & ((end > first) | (start >= first))
            return marks

        marks = filled(overlaps, len(rows), np.bool_)
        marks[rows.untimed] = False
        return marks

    def selected_rows(self, table: str, block: slice) -> Array | slice:
        """The selected rows of a block."""
        if not self.is_filtered or (marks := self.selected_mask(table)[block]).all():
            return block
        rows: Array = np.flatnonzero(marks) + block.start
        return rows

    def clipped(self, times: Array) -> Array:
        """Cut to the selected period."""
        return times.clip(*self.period) if self.period else times

    def durations(self, table: str, rows: Array | slice) -> Array:
        """Within the selected period."""
        if self.period is None:
            return self.rows[table].duration[rows]
        start, end = self.rows[table].times(rows)
        within: Array = self.clipped(end) - self.clipped(start)
        return within

    def has_waits(self, table: str) -> bool:
        """Whether any row's own time is less than its duration."""
        return table == "kernels" and self.stream_waits is not None

    def waits(self, table: str, rows: Array | slice) -> Array | int:
        """Return the first part of each row's duration, which is not its own time."""
        return 0 if table != "kernels" or self.stream_waits is None else self.stream_waits[rows]

    def nonzero_waits(
        self, table: str, rows: Array | slice, whole: bool = False
    ) -> tuple[Array, Array]:
        """Return the places among these rows of those that waited, and their waits.

        Waits are cut to the selected period unless they are wanted `whole`. Most captures have few.
        """
        if table != "kernels" or self.stream_waits is None:
            return np.empty(0, np.intp), np.empty(0, np.int64)
        waits = self.stream_waits[rows]
        late = np.flatnonzero(waits != 0)
        if whole or self.period is None:
            return late, waits[late]
        start = self.rows[table].start[rows][late]
        return late, self.clipped(start + waits[late]) - self.clipped(start)
