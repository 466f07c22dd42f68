"""What a process's host was doing while a device was idle."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.gaps import Gaps, between_windows
from gpufl.engine.intervals import NEVER
from gpufl.engine.launches import call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.engine.row_index import TimeIndex
from gpufl.engine.work import Work
from gpufl.model.arrays import Array, sums
from gpufl.model.blocks import in_blocks

# A quicker call set nothing up: it is only the first of a recording window.
_SHORTEST_NS = 1_000_000


class HostActivity:
    def __init__(self, process: ProcessView) -> None:
        self._process, self._calls, self._ranges = process, process.calls, process.ranges
        self._texts = process.whole.texts
        self._pauses, self._setup = between_windows(process.file), sampling_setup_period(process)
        if process.by_range:
            start, end = self._ranges.times()
            chosen = process.matching_ranges & (start < end)
            self._visits = intervals.union(start[chosen], end[chosen])

    def selected_gaps(self, work: Work, gaps: Gaps) -> tuple[Gaps, int]:
        """What is selected of the program's gaps, and the time left out as gpufl's own set-up."""
        # Nobody saw what ran between windows.
        closed, opened = self._pauses
        if len(closed):
            over = np.searchsorted(opened, gaps.start, side="right")
            gaps = gaps.only(over == np.searchsorted(closed, gaps.end))
        if self._process.by_range:
            gaps = self._within_visits(work, gaps)
        if self._process.period:
            start, end = map(self._process.clipped, (gaps.start, gaps.end))
            gaps = Gaps(start, end, gaps.before, gaps.after).only(start < end)
        if not self._setup:
            return gaps, 0
        own = gaps.without(*self._setup)
        return own, int(gaps.lengths.sum() - own.lengths.sum())

    def _within_visits(self, work: Work, gaps: Gaps) -> Gaps:
        """The parts that belong to the host's visits to the selected ranges.

        Before a visit's work, that is from the visit's start on. After it, up to the visit's end.
        """
        (begun, ended), visit = self._visits, np.full(len(work.call), -1)
        owned = np.flatnonzero(self._process.owned_calls.take(work.call))
        visit[owned] = intervals.containing(self._calls.start.take(work.call[owned]), begun, ended)
        before, after = visit.take(gaps.before), visit.take(gaps.after)
        near = np.flatnonzero((before >= 0) | (after >= 0))
        # Work of no visit gets the last entries, which leave its side of the gap out.
        left, entered = np.append(ended, 0)[before[near]], np.append(begun, NEVER)[after[near]]
        return gaps.only(near).without(left, entered)

    def launch_wait(self, work: Work, gaps: Gaps) -> int:
        """The idle time before the call that launched the next work had returned."""
        if not len(self._calls):
            return 0
        calls = work.call.take(gaps.after)
        waits = np.minimum(self._calls.times(calls)[1], gaps.end)
        waits -= gaps.start
        waits[calls < 0] = 0
        return int(np.maximum(waits, 0, out=waits).sum())

    def threads(self, work: Work, gaps: Gaps, at: int) -> list[int]:
        """Those that launched the work around a gap. No other held the device up."""
        calls = work.call[[gaps.before[at], gaps.after[at]]]
        return list(self._calls.values("thread", calls[calls >= 0]))

    @cached_property
    def _call_index(self) -> TimeIndex:
        return TimeIndex(self._calls)

    @cached_property
    def _range_index(self) -> TimeIndex:
        return TimeIndex(self._ranges)

    def main_call(self, start: int, end: int, threads: list[int]) -> str | None:
        """The function that took half of the period or more."""
        rows, overlap = self._call_index.during(start, end)
        if threads:
            overlap = overlap * _among(self._calls.values("thread", rows), threads)
        codes = self._process.codes("host_calls", "name")[self._calls.template[rows]]
        totals = sums(codes, overlap, codes.max(initial=0) + 1)
        return self._texts[totals.argmax()] if 2 * int(totals.max()) >= end - start else None

    def main_range(
        self, start: int, end: int, threads: list[int], grouped: bool = False
    ) -> str | None:
        """The innermost range that was open for half of the period or more.

        With `grouped`, a numbered range goes by the name of its group.
        """
        ranges = self._ranges
        rows, overlap = self._range_index.during(start, end)
        rows = rows[overlap >= (end - start + 1) // 2]
        if threads:
            shared = ranges.values("all_threads", rows) != 0
            rows = rows[_among(ranges.values("thread", rows), threads) | shared]
        if not len(rows):
            return None
        shortest = rows[ranges.duration[rows].argmin()]
        code = int(self._process.codes("ranges", "name")[ranges.template[shortest]])
        return self._process.range_names.label(code) if grouped else self._texts[code]


def _among(numbers: Array, threads: list[int]) -> Array:
    marks: Array = (numbers == threads[0]) | (numbers == threads[-1])  # there are at most two
    return marks


def sampling_setup_period(process: ProcessView) -> tuple[int, int] | None:
    """That call's start and end, if the process was sampled.

    The call need not have a kernel of its own: it may have been captured into a graph.
    """
    if "pcsampling" not in process.file.metadata.passes:
        return None
    calls = process.calls
    launching = process.templates_where(
        "host_calls", "name", lambda name: call_kind(name) == "launch"
    )

    def earliest(block: slice) -> list[int]:
        start = calls.start[block]
        rows = np.flatnonzero(launching.take(calls.template[block]) & (start > 0))
        return [block.start + int(rows[start[rows].argmin()])] if len(rows) else []

    rows = [row for found in in_blocks(earliest, len(calls)) for row in found]
    if not rows or calls.duration[first := min(rows, key=calls.start.item)] < _SHORTEST_NS:
        return None
    return int(calls.start[first]), int(calls.start[first] + calls.duration[first])
