"""Counts rows and sums their durations by group, such as by template."""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.model.arrays import Array
from gpufl.model.blocks import in_blocks
from gpufl.model.disk_arrays import long_zeros


class GroupTotals:
    """The count and the sum of each group's amounts. Any thread may add to them."""

    def __init__(self, groups: int) -> None:
        self.counts, self.sums = long_zeros(groups, np.int64), long_zeros(groups, np.int64)
        self._lock = threading.Lock()

    def add(self, groups: Array, amounts: Array) -> None:
        groups, amounts = groups.astype(np.intp, copy=False), amounts.astype(np.int64, copy=False)
        if len(self.counts) > len(groups):
            # With so many groups, totals of its own for each block would cost more than the lock.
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
    """Each array has an entry for each template."""

    counts: Array
    timed: Array  # How many of those rows have times.
    sums: Array
    own_sums: Array  # These leave out the waits for earlier kernels of the stream.


def template_totals(process: ProcessView, table: str, least: int | None = None) -> TemplateTotals:
    """Total the selected rows within the period. A duration below `least` counts as that much."""
    rows, selected = process.rows[table], process.selected_mask(table)
    totals = GroupTotals(rows.template_count)
    waits = GroupTotals(rows.template_count) if process.has_waits(table) else None

    def add(block: slice) -> None:
        at = process.selected_rows(table, block)
        lengths = process.durations(table, at)
        totals.add(rows.template[at], lengths if least is None else np.maximum(lengths, least))
        if waits:
            late, waited = process.nonzero_waits(table, at)
            waits.add(rows.template[at][late], waited)

    in_blocks(add, len(rows))
    untimed = rows.untimed[selected[rows.untimed]]
    missing = np.bincount(rows.template[untimed], minlength=rows.template_count)
    own_sums = totals.sums - waits.sums if waits else totals.sums
    return TemplateTotals(totals.counts, totals.counts - missing, totals.sums, own_sums)
