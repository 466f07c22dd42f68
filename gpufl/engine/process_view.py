"""One process's timed rows, with their steps and filters. No other code selects or clips them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.joins import (
    WORK_TABLES,
    with_descendants,
)
from gpufl.engine.process_rows import ProcessRows
from gpufl.engine.range_names import RangeNames
from gpufl.engine.steps.batches import step_bounds
from gpufl.engine.steps.finding import find_turns
from gpufl.engine.steps.judged import Judged
from gpufl.engine.steps.measuring import measure
from gpufl.engine.steps.sample import rows_around
from gpufl.engine.steps.types import NO_STEP, StepBounds, Steps, Turns
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks, filled, looked_up
from gpufl.model.columns import PAYLOAD_OWNERS
from gpufl.model.selection import STEADY, StepChoice

MOST_MEASURED_STEPS = 1 << 16


class ProcessSteps(ProcessRows):
    """The rows with their steps, which no filter changes either."""

    @cached_property
    def turns(self) -> Turns | None:
        return find_turns(self)

    @cached_property
    def steps(self) -> Steps | None:
        """The turns of the process's main loop, or None if nothing repeats."""
        return self.turns and measure(self, *self.turns)

    @cached_property
    def some_steps(self) -> Steps | None:
        """The steps, or some runs of them if there are so many that measuring all is slow."""
        if self.turns and len(self.turns.cuts) > MOST_MEASURED_STEPS:
            return measure(self, *self.turns, most=MOST_MEASURED_STEPS)
        return self.steps

    @cached_property
    def _step_bounds(self) -> StepBounds | None:
        """What stands in for the steps, if there are so many that they would fill the memory."""
        if self.turns and len(self.turns.cuts) > MOST_MEASURED_STEPS and self.some_steps:
            return step_bounds(self, self.turns)
        return None

    def steps_of(self, table: str, rows: Array | slice = slice(None)) -> Array:
        """Return the step that launched each piece of work, or in which any other row began."""
        steps = ("steps" not in vars(self) and self._step_bounds) or self.steps
        if not steps:
            return np.full(len(self.rows[table].template[rows]), NO_STEP)
        if table in WORK_TABLES:
            return steps.of_work(self.rows[table], rows)
        start, end = self.rows[table].times(rows)
        # A range may close after its step's last call. One that goes on for longer is of no step.
        step = steps.on_host(start)
        if table == "ranges":
            step[np.searchsorted(steps.host_end, end) > step + 1] = NO_STEP
        return step


# Views of one process share these attributes.
_UNFILTERED = {*vars(ProcessRows), *vars(ProcessSteps)}


class ProcessView(ProcessSteps):
    """All of a process's rows, and which of them are selected.

    A filter by time selects the rows that overlap `period`, and clips their times to it. A filter
    by range selects host calls, and with them the work that they launched, whenever that ran. A
    filter by steps does the same, and selects the idle time within those steps.
    """

    def __init__(
        self,
        whole: StoredCapture,
        index: int,
        period: tuple[int, int] | None,
        range_names: RangeNames,
        step_choice: StepChoice | None = None,
    ) -> None:
        super().__init__(whole, index)
        self.period, self.range_names = period, range_names
        self.by_range = bool(range_names.patterns)
        self._step_choice, self.by_steps = step_choice, step_choice is not None
        self.is_filtered = self.by_range or self.by_steps or period is not None
        self._masks: dict[str, Array] = {}
        self._original: ProcessView | None = None
        self.judged: Judged | None = None  # Only the views of the steady pass have this.

    def unfiltered(self) -> ProcessView:
        """Return a view that selects everything, and shares the rows and joins made so far."""
        if not self.is_filtered:
            return self
        # Both views need these and the rows, so they are made first.
        _ = self.stream_waits, self.by_steps and self.steps
        view = ProcessView(self.whole, self.index, None, RangeNames(self.whole, []))
        vars(view).update({key: made for key, made in vars(self).items() if key in _UNFILTERED})
        return view

    def steady_view(self, launches: int, warm_up: bool = False) -> ProcessView | None:
        """Return the view for the steady pass, or None if no step is selected.

        It selects a sample of the judged steps that has about this many launches. With `warm_up`,
        steps that are not steady are judged too.
        """
        if not (steps := self.steps if self.is_filtered else self.some_steps):
            return None
        chosen = self.chosen_steps if self.is_filtered else np.ones(len(steps), np.bool_)
        if self.period:
            chosen = chosen & (steps.start >= self.period[0]) & (steps.end <= self.period[1])
        chosen = chosen & self.steps_in_ranges(steps)
        if not chosen.any():
            return None
        steady = chosen & steps.usual
        as_named = warm_up or self.by_steps or not steady.any()
        judged = Judged.among(steps, chosen, chosen if as_named else steady, launches)
        view = self.of_steps(judged.sample, steps)
        view.judged = judged
        return view

    def steps_in_ranges(self, steps: Steps) -> Array:
        """Return a mask of the steps that have work of the selected ranges. Without any, all do."""
        if not self.by_range:
            return np.ones(len(steps), np.bool_)
        has_work = np.zeros(len(steps) + 1, np.bool_)  # The last entry is for NO_STEP.
        for name in WORK_TABLES:
            for block in blocks(len(self.rows[name])):
                has_work[self.steps_of(name, self.selected_rows(name, block))] = True
        return has_work[:-1]

    def of_steps(self, chosen: Array, steps: Steps | None = None) -> ProcessView:
        """Return a view of what is selected within the steps that a mask marks.

        If those are a small part of the run, the view has a copy of only the rows around them, so
        that it costs little to reduce. Its rows then have other indices, but its frames, templates
        and steps are the same. The mask is of `steps`, if those are given.
        """
        view = ProcessView(self.whole, self.index, self.period, self.range_names, STEADY)
        shared = _UNFILTERED & vars(self).keys()
        view._original = self.original
        steps = steps or self.steps
        if steps and 2 * np.count_nonzero(chosen) < steps.total:
            shared &= {"_tables", "stacks"}
            vars(view)["rows"] = rows_around(self.rows, steps, chosen)
        vars(view).update({key: vars(self)[key] for key in shared})
        vars(view).update(steps=steps, chosen_steps=chosen)
        return view

    @property
    def original(self) -> ProcessView:
        """The view that of_steps() made this one from, which has all the process's rows."""
        return self._original or self

    @cached_property
    def chosen_steps(self) -> Array:
        """A mask of the steps that --steps selects, which without it are all."""
        if not self.steps:
            return np.zeros(0, np.bool_)
        if self._step_choice == STEADY:
            return self.steps.steady
        chosen = np.full(len(self.steps), not self.by_steps)
        for span in self._step_choice if isinstance(self._step_choice, tuple) else ():
            chosen[span.start : span.stop] = True
        return chosen

    def step_periods(self) -> tuple[Array, Array]:
        """Return the starts and ends of the disjoint periods of the chosen steps on the GPU."""
        if not (steps := self.steps):
            return np.empty(0, np.int64), np.empty(0, np.int64)
        return intervals.union(steps.start[self.chosen_steps], steps.end[self.chosen_steps])

    @cached_property
    def range_labels(self) -> Array:
        """For each range, the code of its name in the report. Numbered names share one code."""
        return looked_up(
            self.range_names.row_of[self.codes("ranges", "name")], self.ranges.template
        )

    @cached_property
    def matching_ranges(self) -> Array:
        """A mask of the ranges that --range matches or that lie in a match, whatever the period."""
        if not self.by_range:
            return np.broadcast_to(True, len(self.ranges))
        matches = self.range_names.matching[self.codes("ranges", "name")]
        return with_descendants(self.parent_rows, looked_up(matches, self.ranges.template))

    @cached_property
    def owned_calls(self) -> Array:
        """A mask of the calls that matching ranges own, with a last False for the call row -1."""
        owned, segment = self.ownership.owned_segments(self.matching_ranges), self.ownership.segment
        return looked_up(owned, segment)

    def host_periods(self) -> tuple[Array, Array]:
        """Return the starts and ends of the disjoint periods in which a matching range was open."""
        periods = [np.empty((2, 0), np.int64)]
        for block in blocks(len(self.ranges)):
            start, end = self.ranges.times(block)
            chosen = self.matching_ranges[block] & (start < end)
            periods.append(np.array(intervals.union(start[chosen], end[chosen])))
        return intervals.union(*np.concatenate(periods, axis=1))

    def selected_mask(self, table: str) -> Array:
        """Return a mask of the table's selected rows. The caller must not alter it."""
        if not self.is_filtered:
            return np.broadcast_to(True, len(self.rows[table]))
        if table not in self._masks:
            in_ranges = self._in_ranges(table) if self.by_range else True
            in_steps = self._in_steps(table) if self.by_steps else True
            self._masks[table] = in_ranges & in_steps & self._in_period(table)
        return self._masks[table]

    def _in_steps(self, table: str) -> Array:
        if table == "payloads":
            return self._of_selected_owners()
        chosen = np.append(self.chosen_steps, False)
        return filled(
            lambda block: chosen.take(self.steps_of(table, block)), len(self.rows[table]), np.bool_
        )

    def _of_selected_owners(self) -> Array:
        """Return a mask of the payloads whose range or mark is selected."""
        owners = [
            self.rows[name].values(id_field)[self.selected_mask(name)]
            for name, id_field in PAYLOAD_OWNERS.items()
        ]
        return np.isin(self.rows["payloads"].values("event_id"), np.concatenate(owners))

    def _in_ranges(self, table: str) -> Array:
        if table == "marks":
            return self._marks_in_ranges()
        if table in ("host_samples", "pauses", "collectives"):
            return intervals.containing(self.rows[table].times()[1], *self.host_periods()) >= 0
        if table in ("allocations", "memory_levels"):
            return intervals.containing(self.rows[table].start, *self.host_periods()) >= 0
        if table == "payloads":
            return self._of_selected_owners()
        if table not in WORK_TABLES:
            return self.matching_ranges if table == "ranges" else self.owned_calls[:-1]
        return looked_up(self.owned_calls, self.call_of[table])

    def _marks_in_ranges(self) -> Array:
        """A range owns the marks that it would own if they were launch calls."""
        marks, ranges, matching = self.rows["marks"], self.ranges, self.matching_ranges
        nested = np.isin(marks.values("parent_id"), ranges.values("range_id")[matching])
        of_all = np.flatnonzero(matching & (ranges.values("all_threads") != 0))
        periods = intervals.union(*ranges.times(of_all))
        mask: Array = nested | (intervals.containing(marks.start, *periods) >= 0)
        return mask

    def _in_period(self, table: str) -> Array:
        rows = self.rows[table]
        if self.period is None:
            return np.broadcast_to(True, len(rows))
        first, last = self.period
        never_freed = None
        if table == "allocations":
            never_freed = self.templates_where(table, "state", "alive".__eq__)

        def overlaps(block: slice) -> Array:
            start, end = rows.times(block)
            if never_freed is not None:
                end = np.where(never_freed.take(rows.template[block]), intervals.NEVER, end)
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
        """Return how long each row lasted within the selected period.

        Calls and ranges leave out the pauses, in which the launches of every thread were held.
        """
        was_held = table in ("host_calls", "ranges") and self.pauses
        if self.period is None and not was_held:
            return self.rows[table].duration[rows]
        start, end = map(self.clipped, self.rows[table].times(rows))
        within: Array = end - start
        return within - self.pauses.within(start, end) if was_held else within

    def own_times(self, table: str, rows: Array | slice) -> Array:
        """Return the rows' durations within the selected period, less their waits."""
        own_ns = self.durations(table, rows).astype(np.int64)
        late, waited = self.nonzero_waits(table, rows)
        own_ns[late] -= waited
        return own_ns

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
