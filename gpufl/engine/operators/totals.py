"""Sums a process's selected work, calls and FLOPs by operator."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.operators.charges import Charges, Operator, charges_of
from gpufl.engine.process_view import ProcessView
from gpufl.engine.sorting import sorted_by_key, whole_key_blocks
from gpufl.model.arrays import Array, group, run_starts, split, sums
from gpufl.model.blocks import blocks

_NEVER = np.iinfo(np.int64).max


class OperatorWork(NamedTuple):
    operator: Operator
    device: int
    calls: int
    own_ns: int
    # The calls whose FLOPs count. One that a filter cuts counts by the selected part of its time.
    whole_calls: float

    @property
    def flops(self) -> int:
        """It is 0 if they are not known. A float would round the product of whole calls."""
        cost = self.operator.cost
        return round(cost.flops * Fraction(self.whole_calls)) if cost else 0


class SelectedWork(NamedTuple):
    """Some selected work of one table and device."""

    table: str
    device: int
    rows: Array
    frame: Array
    own_ns: Array  # Within the selected period.


def selected_work(process: ProcessView, of_frames: Array) -> Iterator[SelectedWork]:
    """Yield the selected work whose innermost frames a mask marks."""
    for table in WORK_TABLES:
        rows = process.rows[table]
        for block in blocks(len(rows)):
            frames = process.frames_of(table, block)
            wanted = of_frames.take(frames) & process.selected_mask(table)[block]
            kept = np.flatnonzero(wanted & (rows.start[block] > 0))
            for device, chosen in split(rows.values("device", block)[kept]):
                at = kept[chosen] + block.start
                own_ns = process.own_times(table, at)
                yield SelectedWork(table, device, at, frames[kept[chosen]], own_ns)


class _DeviceTotals:
    """One device's selected work, by its innermost frame."""

    def __init__(self, process: ProcessView, device: int) -> None:
        self._process, self._device = process, device
        self.pieces, self.own_ns = np.zeros((2, len(process.stacks)), np.int64)
        self._first_ns = np.full(len(process.stacks), _NEVER)

    def add(self, work: SelectedWork) -> None:
        np.add.at(self.pieces, work.frame, 1)
        np.add.at(self.own_ns, work.frame, work.own_ns)
        if self._process.is_filtered:
            np.minimum.at(
                self._first_ns, work.frame, self._process.rows[work.table].start[work.rows]
            )

    def by_operator(self) -> Iterator[OperatorWork]:
        charges, count = charges_of(self._process.stacks), len(self.pieces)
        pieces = sums(charges.charged, self.pieces, count)
        # A call may begin with the work of an operator inside it, and launch its own later.
        begun = np.where(charges.has_flops, pieces, charges.nesting.inclusive(self.pieces))
        calls = sums(charges.chain, begun * charges.nesting.begins_call, count)
        whole_calls = np.bincount(charges.chain, pieces * charges.nesting.begins_call, count)
        if self._process.is_filtered:
            calls += self._under_way(charges)
            whole_calls = _selected_calls(self._process, self._device)

        # One frame stands for each chain that has work. The others only pass their calls on.
        frames = np.flatnonzero(pieces)
        frames = frames[group(charges.chain[frames])[1]]
        chains, operators = charges.chain[frames], charges.operator[frames]
        own_ns = sums(charges.operator.take(charges.charged), self.own_ns, count)
        all_calls = sums(operators, calls[chains], count)
        whole = np.bincount(operators, whole_calls[chains] * charges.has_flops[frames], count)
        used = np.unique(operators)
        columns = (each.tolist() for each in (used, all_calls[used], own_ns[used], whole[used]))
        for operator, *amounts in zip(*columns, strict=True):
            yield OperatorWork(charges.operators[operator], self._device, *amounts)

    def _under_way(self, charges: Charges) -> Array:
        """Mark the chains whose first selected work is that of a call which began before it."""
        first_own, first_begun = np.full((2, len(self.pieces)), _NEVER)
        np.minimum.at(first_own, charges.chain.take(charges.charged), self._first_ns)
        within = self._first_ns.copy()
        for above in charges.nesting.jumps():
            np.minimum.at(within, above, within.copy())
        begins = charges.nesting.begins_call
        np.minimum.at(first_begun, charges.chain[begins], within[begins])
        marks: Array = first_own < first_begun
        return marks


def _selected_calls(process: ProcessView, device: int) -> Array:
    """Return each chain's calls, where each counts by the selected part of its kernels' time."""
    charges, tables = charges_of(process.stacks), [process.rows[name] for name in WORK_TABLES]
    has_flops = charges.has_flops.take(charges.charged)

    def starts(item: tuple[int, slice]) -> tuple[Array, Array]:
        """Return the starts of a block's work, and numbers that tell its rows and their table."""
        rows, block = tables[item[0]], item[1]
        start, is_here = rows.start[block], rows.values("device", block) == device
        counts = has_flops.take(process.frames_of(WORK_TABLES[item[0]], block))
        at = np.flatnonzero(counts & is_here & (start > 0))
        return start[at], (at + block.start) * len(tables) + item[0]

    items = [(at, block) for at, rows in enumerate(tables) for block in blocks(len(rows))]
    start, work = sorted_by_key(starts, items, sum(map(len, tables)))
    calls = np.zeros(len(charges.chain))
    # The selected time and the whole time of each chain's latest call, which may go on.
    unfinished = np.zeros((2, len(calls)), np.int64)
    for block in whole_key_blocks(start):
        row, table = np.divmod(work[block], len(tables))
        charged, times = np.empty(len(row), np.intp), np.zeros((2, len(row)), np.int64)
        for number, at in split(table):
            charged[at] = charges.charged.take(
                process.frames_of(name := WORK_TABLES[number], row[at])
            )
            if name == "kernels":
                selected_ns = (
                    process.durations(name, row[at]) * process.selected_mask(name)[row[at]]
                )
                times[:, at] = selected_ns, tables[number].duration[row[at]]
        chain, begins = charges.chain.take(charged), charges.nesting.begins_call.take(charged)
        # The calls of one chain follow each other, so each lasts until the next one begins.
        order = np.lexsort((~begins, start[block], chain))
        chain, begins, times = chain[order], begins[order], times[:, order]
        firsts = run_starts(chain)
        chain = np.insert(chain, firsts, chain[firsts])
        times = np.insert(times, firsts, unfinished[:, chain[run_starts(chain)]], axis=1)
        firsts = np.flatnonzero(np.insert(begins, firsts, True))
        chain, times = chain[firsts], np.add.reduceat(times, firsts, axis=1)
        is_over = np.append(chain[1:] == chain[:-1], False)
        np.add.at(calls, chain[is_over], times[0, is_over] / times[1, is_over].clip(1))
        unfinished[:, chain[~is_over]] = times[:, ~is_over]
    shares: Array = calls + unfinished[0] / unfinished[1].clip(1)
    return shares


class OperatorTotals(NamedTuple):
    work: list[OperatorWork]
    own_ns: Array  # By the work's innermost frame.


# Several sections ask, and each result is freed with its process.
_known: WeakKeyDictionary[ProcessView, OperatorTotals] = WeakKeyDictionary()


def operator_totals(process: ProcessView) -> OperatorTotals:
    if process not in _known:
        devices: dict[int, _DeviceTotals] = {}
        for work in selected_work(process, charges_of(process.stacks).charged > 0):
            if work.device not in devices:
                devices[work.device] = _DeviceTotals(process, work.device)
            devices[work.device].add(work)
        own_ns = sum(
            (each.own_ns for each in devices.values()), np.zeros(len(process.stacks), np.int64)
        )
        listed = [each for device in devices.values() for each in device.by_operator()]
        _known[process] = OperatorTotals(listed, own_ns)
    return _known[process]
