"""Why a device was idle (late launches, synchronization, or other host code), and the findings.

Each moment of a gap is given to one cause at most, so that two findings never claim the same time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpufl.engine.activity import LONG_GAP_NS, REPEATS, Activity, loop_places
from gpufl.engine.gaps import Gaps, HostActivity
from gpufl.engine.joins import call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.work import COPY, DeviceWork, Work
from gpufl.model.arrays import Array, group, search_sorted, sums
from gpufl.model.blocks import rows_where
from gpufl.model.finding import LEAST_NS, Finding, duration
from gpufl.model.names.short_names import cut
from gpufl.model.workers import Mergeable
from gpufl.sections.section import Context

# Kernels that were queued in good time still start 1 to 2 us apart.
_DISPATCH_NS = 3_000
# Work reaches the GPU up to this long after its launch call has returned.
_LAUNCH_LATENCY_NS = 10_000
_LEAST_LATE_LAUNCHES = 50
_DOWNLOAD = "memcpy DtoH"
# Each finding needs this share of the working time at stake.
_LEAST_HOST_SHARE, _LEAST_LAUNCH_SHARE, _LEAST_SYNC_SHARE = 0.10, 0.10, 0.05
# Finding a gap's range takes a search of the ranges, so only this many gaps are looked up.
_EXAMPLES = 9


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
        self, context: Context, device: DeviceWork, host: HostActivity, totals: IdleTime
    ) -> None:
        self._host, self._rank, self._totals = host, context.rank(device.process), totals
        has_calls = device.process.recorded_calls and "host_calls" in context.tables_with_rows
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
        waited = self._calls.duration[call] if self._has_calls else LONG_GAP_NS
        stakes = np.minimum(own.lengths, waited)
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

        totals, late_launches = self._totals, Counter[str]()
        for part in self._late:
            late_launches.update(part)
        totals.idle_ns += activity.times.idle
        if late_launches["count"] >= _LEAST_LATE_LAUNCHES:
            totals.late.update(late_launches)
        else:
            totals.late["unproven"] += late_launches["unproven"]
        if count := int(syncs.costly[recurs].sum()):
            stakes = syncs.stake_ns * recurs
            idle_ns, worst = int(syncs.idle_ns[recurs].sum()), stakes.argmax()
            totals.synced.update(count=count, idle_ns=idle_ns, stake_ns=int(stakes.sum()))
            resumed_with = self._device.tables.names[syncs.after[worst]]
            totals.synced_in[self._name(syncs.call[worst]), resumed_with] += int(stakes[worst])
        totals.add_host_bound(activity, unclaimed, self._host, self._rank)

    def _name(self, call: int) -> str | None:
        if call < 0:
            return None
        process = self._device.process
        code = process.codes("host_calls", "name")[self._calls.template[call]]
        return str(process.whole.texts[code])


@dataclass
class _Device:
    """The long gaps of one device that only host code explains."""

    rank: int | None
    count: int
    idle_ns: int
    stake_ns: int
    # These two describe the place in the loop that costs most.
    next_work: str
    range: str | None


class IdleTime(Mergeable):
    """The idle time of all devices, by its cause."""

    def __init__(self) -> None:
        self.idle_ns = 0
        self.late: Counter[str] = Counter()  # The totals of the short gaps before a late launch.
        self.synced: Counter[str] = Counter()  # Those of the recurring gaps after a wait.
        # The time at stake at each device's costliest such place, by the call and the next kernel.
        self.synced_in: Counter[tuple[str | None, str]] = Counter()
        self._waiting: list[_Device] = []

    def add_host_bound(
        self, activity: Activity, stakes: Array, host: HostActivity, rank: int | None
    ) -> None:
        """Add a device. `stakes` has the part of each long gap that only host code explains."""
        gaps, stakes = activity.long_gaps.only(stakes > 0), stakes[stakes > 0]
        if len(stakes) < REPEATS:
            return
        work = activity.work
        numbers = loop_places(work, gaps)
        worst = np.flatnonzero(numbers == np.bincount(numbers, stakes).argmax())
        names = Counter(
            host.main_range(
                int(gaps.start[at]), int(gaps.end[at]), host.threads(work, gaps, at), grouped=True
            )
            for at in worst[:: -(-len(worst) // _EXAMPLES)].tolist()
        )
        name, count = names.most_common(1)[0]
        name = name if 2 * count > names.total() else None
        next_work = activity.device.tables.names[int(work.name_code(gaps.after[worst[0]]))]
        totals = len(stakes), int(gaps.lengths.sum()), int(stakes.sum())
        self._waiting.append(_Device(rank, *totals, next_work, name))

    def _host_bound(self, working_ns: int, stragglers: Collection[int | None]) -> Iterator[Finding]:
        """Leave out the gaps of stragglers, which have a finding of their own."""
        devices = [each for each in self._waiting if each.rank not in stragglers]
        stake_ns = sum(each.stake_ns for each in devices)
        if not devices or stake_ns < _LEAST_HOST_SHARE * working_ns:
            return
        count, idle_ns = sum(each.count for each in devices), sum(each.idle_ns for each in devices)
        worst = max(devices, key=lambda each: each.stake_ns)
        name = worst.range
        evidence = (
            f"The GPU waited for the host in {count:,} recurring gaps of 1 ms or more: "
            f"{duration(idle_ns / count)} on average, {duration(idle_ns)} together."
        )
        if name is not None:
            evidence += f' Where they cost most, the host was in the range "{cut(name, 60)}".'
        advice = (
            "Shorten the host's work between launches, or overlap it with the GPU's: load data "
            "ahead in other processes (in PyTorch, the DataLoader's num_workers), and move "
            "preprocessing and logging out of the loop."
        )
        if name is None:
            advice += " Put gpufl.range() around the host's code to see which part it is."
        yield Finding(
            "host_bound",
            "Host-bound: the GPU waits for host code in a loop",
            evidence,
            advice,
            stake_ns / working_ns,
            {"gaps": count, "idle_ns": idle_ns, "range": name, "next_work": worst.next_work},
        )

    def findings(self, working_ns: int, stragglers: Collection[int | None]) -> Iterator[Finding]:
        yield from self._host_bound(working_ns, stragglers)
        if self.late["idle_ns"] >= max(_LEAST_LAUNCH_SHARE * working_ns, LEAST_NS):
            yield self._launch_bound(working_ns)
        if self.synced["stake_ns"] >= max(_LEAST_SYNC_SHARE * working_ns, LEAST_NS):
            yield self._sync_in_loop(working_ns)

    def _launch_bound(self, working_ns: int) -> Finding:
        count, idle_ns, kernel_ns = (self.late[key] for key in ("count", "idle_ns", "kernel_ns"))
        evidence = (
            f"Of {duration(self.idle_ns)} of idle time, {duration(idle_ns)} is in {count:,} gaps "
            "of under 1 ms in which the GPU ran out of work: it waited "
            f"{duration(idle_ns / count)} on average for a kernel of {duration(kernel_ns / count)}."
        )
        if self.late["unproven"]:
            evidence += " Host calls were not recorded, so synchronization would look the same."
        return Finding(
            "launch_bound",
            "Launch-bound: the GPU waits for the host to launch kernels",
            evidence,
            "Replay the launches as a CUDA graph, fuse small kernels (torch.compile can do both), "
            "or give each kernel more work.",
            idle_ns / working_ns,
            {"gaps": count, "idle_ns": idle_ns, "mean_kernel_ns": kernel_ns // count},
        )

    def _sync_in_loop(self, working_ns: int) -> Finding:
        count, idle_ns = self.synced["count"], self.synced["idle_ns"]
        call, resumed_with = self.synced_in.most_common(1)[0][0]
        return Finding(
            "sync_in_loop",
            "Synchronization in a loop",
            f"The host waited for the GPU {count:,} times, mostly in "
            f"{call or 'a copy from the device'}, and each time the GPU then stood idle: "
            f"{duration(idle_ns / count)} on average, {duration(idle_ns)} in all.",
            "Keep results on the GPU and read them after the loop, or every few steps. In "
            "PyTorch, look for .item(), .cpu(), print and `if tensor`.",
            self.synced["stake_ns"] / working_ns,
            {"waits": count, "idle_ns": idle_ns, "call": call, "next_work": resumed_with},
        )
