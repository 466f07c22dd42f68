"""How many rows each template has, and how long they took."""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.model.arrays import Array
from gpufl.model.blocks import in_blocks


class GroupTotals:
    """The count and the sum of each group's amounts, to which any thread may add."""

    def __init__(self, groups: int) -> None:
        self.counts, self.sums = np.zeros(groups, np.int64), np.zeros(groups, np.int64)
        self._lock = threading.Lock()

    def add(self, groups: Array, amounts: Array) -> None:
        groups, amounts = groups.astype(np.intp, copy=False), amounts.astype(np.int64, copy=False)
        if len(self.counts) > len(groups):
            with self._lock:
                np.add.at(self.counts, groups, 1)
                np.add.at(self.sums, groups, amounts)
            return
        counts, sums = np.bincount(groups, minlength=len(self.counts)), np.zeros_like(self.sums)
        np.add.at(sums, groups, amounts)
        with self._lock:
            self.counts += counts
            self.sums += sums


class TemplateTotals(NamedTuple):
    counts: Array
    timed: Array  # those of them that have times
    sums: Array
    own_sums: Array  # without the waits for earlier kernels of the stream


def template_totals(
    process: ProcessView, table: str, whole: bool = False, least: int | None = None
) -> TemplateTotals:
    """Of the selected rows, cut to the period, or of the `whole`. `least` bounds each duration."""
    rows = process.rows[table]
    totals, kept = GroupTotals(rows.template_count), None if whole else process.selected_mask(table)
    waits = GroupTotals(rows.template_count) if process.has_waits(table) else None

    def add(block: slice) -> None:
        at = block if whole else process.selected_rows(table, block)
        lengths = rows.duration[block] if whole else process.durations(table, at)
        totals.add(rows.template[at], lengths if least is None else np.maximum(lengths, least))
        if waits:
            late, waited = process.nonzero_waits(table, at, whole)
            waits.add(rows.template[at][late], waited)

    in_blocks(add, len(rows))
    untimed = rows.untimed if kept is None else rows.untimed[kept[rows.untimed]]
    missing = np.bincount(rows.template[untimed], minlength=rows.template_count)
    own_sums = totals.sums - waits.sums if waits else totals.sums
    return TemplateTotals(totals.counts, totals.counts - missing, totals.sums, own_sums)
