"""Why a device was idle: a late launch, a synchronization, or other host code.

Each moment of a gap is given to one cause at most, so that two findings never claim the same time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpufl.engine.activity import LONG_GAP_NS, REPEATS, Activity
from gpufl.engine.gaps import Gaps
from gpufl.engine.joins import call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.work import COPY, DeviceWork, Work
from gpufl.model.arrays import Array, group, search_sorted, sums
from gpufl.model.blocks import rows_where

# Kernels that were queued in good time still start 1 to 2 us apart.
_DISPATCH_NS = 3_000
# Work reaches the GPU up to this long after its launch call has returned.
_LAUNCH_LATENCY_NS = 10_000
_LEAST_LATE_LAUNCHES = 50
_DOWNLOAD = "memcpy DtoH"


@dataclass
class Causes:
    late: Counter[str]  # The totals of the short gaps that a late launch ended.
    synced: Counter[str]  # The totals of the recurring gaps that followed a synchronization.
    # The time at stake at the costliest of those places, by the call and the kernel that followed.
    synced_in: Counter[tuple[str | None, str]]
    unclaimed: Array  # For each long gap of the Activity, the part that host code explains.


class _Syncs(NamedTuple):
    """Gaps that follow a synchronization. A row is one gap, or all those at one place in a loop.

    In the second case, the first four columns describe the earliest of those gaps.
    """

    start: Array
    before: Array  # The work before and after the gap, as indices into WorkNames.
    after: Array
    call: Array  # The row of the call that waited, or -1.
    gaps: Array  # How many gaps the row stands for.
    costly: Array  # How many of them could have been shorter.
    idle_ns: Array
    stake_ns: Array

    def by_place(self) -> tuple[_Syncs, Array]:
        """Return a row for each place, in order of first appearance, and each old row's place."""
        order = np.argsort(self.start, kind="stable")
        numbers, first = group(self.before[order], self.after[order])
        place = np.empty_like(numbers)
        place[order] = numbers
        firsts = (each[order[first]] for each in self[:4])
        return _Syncs(*firsts, *(sums(place, each, len(first)) for each in self[4:])), place


def _blocking_calls(process: ProcessView) -> Array:
    """Return the calls that return only when the GPU has caught up, in order of their starts."""
    calls, copies, call = process.calls, process.rows["memcpys"], process.call_of["memcpys"]
    waits = process.templates_where("host_calls", "name", lambda name: call_kind(name) == "sync")
    rows = rows_where(lambda at: waits.take(calls.template[at]), len(calls) if waits.any() else 0)
    if len(calls) and len(copies):
        plain = process.templates_where("host_calls", "name", lambda name: "Async" not in name)
        with_host = process.templates_where("memcpys", "kind", lambda kind: "H" in kind)
        into_pageable = process.templates_where("memcpys", "destination_memory", "pageable".__eq__)
        blocks = plain[calls.template[call]] | into_pageable[copies.template]
        blocks &= (call >= 0) & with_host[copies.template]
        rows = np.sort(np.concatenate([rows, call[blocks]]), kind="stable")
    rows = rows.astype(np.int32)
    return rows[np.argsort(calls.start[rows], kind="stable")]


class GapCauses:
    """Classifies a device's short gaps by block, and its long ones once the pauses are known."""

    def __init__(
        self, device: DeviceWork, has_calls: bool, deliver: Callable[[Activity, Causes], None]
    ) -> None:
        self._deliver = deliver
        self._device, self._has_calls, self._calls = device, has_calls, device.process.calls
        if has_calls:
            self._blocking = _blocking_calls(device.process)
            self._blocked_from = self._calls.start[self._blocking]
        else:
            names, codes = device.tables.names, device.tables.name_codes.tolist()
            self._downloads = np.array([names[code] == _DOWNLOAD for code in codes])
        self._late: list[Counter[str]] = []
        self._syncs: list[_Syncs] = []

    def read(self, block: WorkBlock) -> None:
        work, lengths = block.work, block.gaps.lengths
        gaps = block.gaps.only((lengths > _DISPATCH_NS) & (lengths < LONG_GAP_NS))
        if not len(gaps):
            return
        _, late, syncs = self._classify(work, gaps)
        if len(syncs.start):
            self._syncs.append(syncs.by_place()[0])
        gaps = gaps.only(late & (block.kind.take(gaps.after) != COPY))
        kernel_ns = int((work.end - work.start).take(gaps.after).sum())
        idle_ns = int(gaps.lengths.sum())
        self._late.append(Counter(count=len(gaps), idle_ns=idle_ns, kernel_ns=kernel_ns))

    def _classify(self, work: Work, gaps: Gaps) -> tuple[Array, Array, _Syncs]:
        """Return masks of the gaps after a wait and before a late launch, and the first's rows."""
        if not self._has_calls:
            # Without calls, a copy from the device is the only sign that the host waited.
            synced = self._downloads[work.template[gaps.before]]
            late, call = ~synced, np.full(np.count_nonzero(synced), -1)
            self._late.append(Counter(unproven=len(gaps) - len(call)))
        elif not len(self._calls):
            synced = late = np.zeros(len(gaps), np.bool_)
            call = np.empty(0, np.intp)
        else:
            launch = work.call.take(gaps.after)
            begun, returned = self._calls.times(launch)
            synced, call = self._waits(gaps, begun, launch >= 0)
            in_one_graph = launch == work.call.take(gaps.before)
            queued = returned + _LAUNCH_LATENCY_NS < gaps.start
            late = (launch >= 0) & ~(in_one_graph | queued | synced)
        own = gaps.only(synced)
        # Had it not waited, the host would have been ahead by the length of its wait at most.
        stakes = np.minimum(
            own.lengths, self._calls.duration[call] if self._has_calls else LONG_GAP_NS
        )
        amounts = np.ones(len(own), np.int64), stakes != 0, own.lengths * (stakes > 0), stakes
        names = work.name_code(own.before), work.name_code(own.after)
        return synced, late, _Syncs(own.start, *names, call, *amounts)

    def _waits(self, gaps: Gaps, launched: Array, known: Array) -> tuple[Array, Array]:
        """Mark the gaps whose next launch a blocking call delayed, and return those calls."""
        if not len(self._blocking):
            return np.zeros(len(gaps), np.bool_), self._blocking
        # Any thread counts, since PyTorch reads the loss on one and runs backward() on another.
        last = search_sorted(self._blocked_from, gaps.start) - 1
        wait = self._blocking.take(last)
        ended = self._calls.times(wait)[1]
        held = (last >= 0) & known & (ended > gaps.start - _DISPATCH_NS) & (ended <= launched)
        return held, wait[held]

    def finish(self, activity: Activity) -> None:
        synced, late, long = self._classify(activity.work, activity.long_gaps)
        syncs, place = _Syncs(*map(np.concatenate, zip(long, *self._syncs, strict=True))).by_place()
        recurs = syncs.gaps >= REPEATS
        unclaimed = activity.long_gaps.lengths * (late | synced)
        unclaimed[synced] -= long.stake_ns * recurs[place[: len(long.start)]]

        causes = Causes(Counter(), Counter(), Counter(), unclaimed)
        for part in self._late:
            causes.late.update(part)
        if causes.late["count"] < _LEAST_LATE_LAUNCHES:
            causes.late = Counter(unproven=causes.late["unproven"])
        if count := int(syncs.costly[recurs].sum()):
            stakes = syncs.stake_ns * recurs
            idle_ns, worst = int(syncs.idle_ns[recurs].sum()), stakes.argmax()
            causes.synced.update(count=count, idle_ns=idle_ns, stake_ns=int(stakes.sum()))
            resumed_with = self._device.tables.names[syncs.after[worst]]
            causes.synced_in[self._name(syncs.call[worst]), resumed_with] = int(stakes[worst])
        self._deliver(activity, causes)

    def _name(self, call: int) -> str | None:
        if call < 0:
            return None
        process = self._device.process
        code = process.codes("host_calls", "name")[self._calls.template[call]]
        return str(process.whole.texts[code])
