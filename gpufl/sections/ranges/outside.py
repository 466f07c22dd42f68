"""The work that no range owns, and how much of it another thread launched while one was open."""

from __future__ import annotations

from collections import Counter
from functools import partial

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.range_names import RangeNames
from gpufl.engine.totals import GroupTotals
from gpufl.model.arrays import Array, search_sorted, split
from gpufl.model.blocks import in_blocks
from gpufl.model.workers import Mergeable
from gpufl.sections.ranges.paths import AMOUNTS, Amounts
from gpufl.sections.ranges.tree import LONGEST_NAME
from gpufl.sections.ranges.types import OutsideRanges


class OutsideTotals(Mergeable):
    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        # For each name of a range: the unowned work launched during such ranges, and their length.
        self._missed: Counter[int] = Counter()
        self._lengths: Counter[int] = Counter()

    def add(self, process: ProcessView, amounts: Amounts) -> None:
        owners = process.ownership
        first, stop = intervals.union(owners.first, owners.stop)
        unowned = np.concatenate([[0], stop]), np.concatenate([first, [owners.segments]])
        between = amounts.within(*unowned).sum(axis=1)
        unlinked = dict(zip(AMOUNTS, amounts.unlinked, strict=True))
        self._totals.update(unlinked, no_call_ns=unlinked["gpu_ns"])
        self._totals.update(dict(zip(AMOUNTS, between.tolist(), strict=True)))
        if not between[0] or not len(process.ranges):
            return
        start, end = process.ranges.times()
        edges = np.sort(np.concatenate([start, end]), kind="stable")
        passed = np.cumsum(_stray_time(process, edges))
        first, stop = np.searchsorted(edges, start), np.searchsorted(edges, np.maximum(end, start))
        missed = passed[stop] - passed[first]
        first, stop = intervals.union(first, stop)
        self._totals["other_thread_ns"] += int((passed[stop] - passed[first]).sum())
        rows = np.flatnonzero(missed > 0)
        for code, own in split(process.range_labels[rows]):
            self._missed[code] += int(missed[rows[own]].sum())
            self._lengths[code] += int(process.ranges.duration[rows[own]].sum())

    def entry(self, names: RangeNames) -> OutsideRanges:
        # Of the names that miss about the most, the innermost is the one to change.
        most = max(self._missed.values(), default=0)
        codes = sorted(code for code, missed in self._missed.items() if missed >= 0.9 * most)
        innermost = min(codes, key=self._lengths.__getitem__, default=None)
        name = None if innermost is None else names.label(innermost)[:LONGEST_NAME]
        return {
            "gpu_ns": self._totals["gpu_ns"],
            "launches": self._totals["launches"],
            "own_ns": self._totals["own_ns"],
            "no_call_ns": self._totals["no_call_ns"],
            "other_thread_ns": self._totals["other_thread_ns"],
            "other_thread_range": name,
        }


def _stray_time(process: ProcessView, edges: Array) -> Array:
    """Return the time of the unowned work that was launched between each two edges."""
    totals, owned = GroupTotals(len(edges) + 1), process.owned_calls

    def add(table: str, block: slice) -> None:
        rows = process.selected_rows(table, block)
        calls, lengths = process.call_of[table][rows], process.durations(table, rows)
        stray = np.flatnonzero(~owned.take(calls) & (calls >= 0) & (lengths > 0))
        totals.add(
            search_sorted(edges, process.calls.start.take(calls[stray]), "right"), lengths[stray]
        )

    for table in WORK_TABLES:
        in_blocks(partial(add, table), len(process.rows[table]))
    return totals.sums
