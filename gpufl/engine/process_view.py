"""Applies the filters to one process. This is the only code that selects or clips timed rows."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.launches import WORK_TABLES
from gpufl.engine.ownership import with_descendants
from gpufl.engine.process_rows import ProcessRows
from gpufl.engine.range_names import RangeNames
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array
from gpufl.model.blocks import filled


class ProcessView(ProcessRows):
    """All of a process's rows, and which of them are selected.

    A filter by time selects the rows that overlap `period`, and clips their times to it. A filter
    by range selects host calls, and with them the work that they launched, whenever that ran.
    """

    def __init__(
        self,
        whole: StoredCapture,
        index: int,
        period: tuple[int, int] | None,
        range_names: RangeNames,
    ) -> None:
        super().__init__(whole, index)
        self.period, self.range_names = period, range_names
        self.by_range = bool(range_names.patterns)
        self.is_filtered = self.by_range or period is not None
        self._masks: dict[str, Array] = {}

    def unfiltered(self) -> ProcessView:
        """Return a view that selects everything, and shares the rows and joins made so far."""
        if not self.is_filtered:
            return self
        _ = self.stream_waits  # Both views need these and the rows, so they are made first.
        view = ProcessView(self.whole, self.index, None, RangeNames(self.whole, []))
        vars(view).update(
            {key: made for key, made in vars(self).items() if key in vars(ProcessRows)}
        )
        return view

    @cached_property
    def range_labels(self) -> Array:
        """For each range, the code of its name in the report. Numbered names share one code."""
        labels: Array = self.range_names.row_of[self.codes("ranges", "name")][self.ranges.template]
        return labels

    @cached_property
    def matching_ranges(self) -> Array:
        """A mask of the ranges that --range matches or that lie in a match, whatever the period."""
        if not self.by_range:
            return np.ones(len(self.ranges), np.bool_)
        matches = self.range_names.matching[self.codes("ranges", "name")]
        return with_descendants(self.parent_rows, matches[self.ranges.template])

    @cached_property
    def owned_calls(self) -> Array:
        """A mask of the calls that matching ranges own, with a last False for the call row -1."""
        owned, segment = self.ownership.owned_segments(self.matching_ranges), self.ownership.segment
        return filled(lambda block: owned.take(segment[block]), len(segment), np.bool_)

    def host_periods(self) -> tuple[Array, Array]:
        """Return the starts and ends of the disjoint periods in which a matching range was open."""
        start, end = self.ranges.times()
        chosen = self.matching_ranges & (start < end)
        return intervals.union(start[chosen], end[chosen])

    def selected_mask(self, table: str) -> Array:
        """Return a mask of the table's selected rows. The caller must not alter it."""
        if not self.is_filtered:
            return np.broadcast_to(True, len(self.rows[table]))
        if table not in self._masks:
            in_ranges = self._in_ranges(table) if self.by_range else True
            self._masks[table] = in_ranges & self._in_period(table)
        return self._masks[table]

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
            # The last test keeps a row without length at the very start of the period.
            mask: Array = (start < last) & ((end > first) | (start >= first))
            return mask

        mask = filled(overlaps, len(rows), np.bool_)
        mask[rows.untimed] = False
        return mask

    def selected_rows(self, table: str, block: slice) -> Array | slice:
        """Return a block's selected rows. If all are, that is the slice, which copies nothing."""
        if not self.is_filtered or (mask := self.selected_mask(table)[block]).all():
            return block
        rows: Array = np.flatnonzero(mask) + block.start
        return rows

    def clipped(self, times: Array) -> Array:
        """Return the times, cut to the selected period."""
        return times.clip(*self.period) if self.period else times

    def durations(self, table: str, rows: Array | slice) -> Array:
        """Return how long each row lasted within the selected period."""
        if self.period is None:
            return self.rows[table].duration[rows]
        start, end = self.rows[table].times(rows)
        within: Array = self.clipped(end) - self.clipped(start)
        return within

    def nonzero_waits(
        self, table: str, rows: Array | slice, whole: bool = False
    ) -> tuple[Array, Array]:
        """Return the indices, within `rows`, of the kernels that waited, and their stream waits.

        The waits are cut to the selected period unless they are wanted `whole`. In most captures
        few kernels wait, so this is quicker than waits().
        """
        if table != "kernels" or self.stream_waits is None:
            return np.empty(0, np.intp), np.empty(0, np.int64)
        waits = self.stream_waits[rows]
        late = np.flatnonzero(waits != 0)
        if whole or self.period is None:
            return late, waits[late]
        start = self.rows[table].start[rows][late]
        return late, self.clipped(start + waits[late]) - self.clipped(start)
