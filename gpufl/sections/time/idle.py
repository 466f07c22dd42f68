"""The findings for idle time that the host causes by slow launches, waits or other work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from gpufl.engine.activity import REPEATS, Activity, loop_places
from gpufl.engine.gaps import HostActivity
from gpufl.model.arrays import Array
from gpufl.model.finding import LEAST_NS, Finding, duration
from gpufl.model.names.short_names import cut
from gpufl.model.workers import Mergeable
from gpufl.sections.time.gap_causes import Causes

_LEAST_SHARE = 0.10
# Finding a gap's range takes a search of the ranges, so only this many gaps are looked up.
_EXAMPLES = 9


@dataclass
class _Device:
    rank: int | None
    count: int
    idle_ns: int
    stake_ns: int
    # These two describe the place in the loop that costs most.
    next_work: str
    range: str | None


class HostBound(Mergeable):
    def __init__(self) -> None:
        self._devices: list[_Device] = []

    def add(self, activity: Activity, stakes: Array, host: HostActivity, rank: int | None) -> None:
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
        self._devices.append(_Device(rank, *totals, next_work, name))

    def findings(self, working_ns: int, stragglers: Collection[int | None]) -> Iterator[Finding]:
        """Leave out the gaps of stragglers, which have a finding of their own."""
        devices = [each for each in self._devices if each.rank not in stragglers]
        stake_ns = sum(each.stake_ns for each in devices)
        if not devices or stake_ns < _LEAST_SHARE * working_ns:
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


_LEAST_LAUNCH_SHARE = 0.10
_LEAST_SYNC_SHARE = 0.05


class IdleTime(Mergeable):
    def __init__(self) -> None:
        self._late: Counter[str] = Counter()
        self._synced: Counter[str] = Counter()
        self._synced_in: Counter[tuple[str | None, str]] = Counter()  # By call and next kernel.
        self._host_bound, self._idle_ns = HostBound(), 0

    def add(self, host: HostActivity, rank: int | None, activity: Activity, causes: Causes) -> None:
        self._idle_ns += activity.times.idle
        self._late.update(causes.late)
        self._synced.update(causes.synced)
        self._synced_in.update(causes.synced_in)
        self._host_bound.add(activity, causes.unclaimed, host, rank)

    def findings(self, working_ns: int, stragglers: Collection[int | None]) -> Iterator[Finding]:
        yield from self._host_bound.findings(working_ns, stragglers)
        if self._late["idle_ns"] >= max(_LEAST_LAUNCH_SHARE * working_ns, LEAST_NS):
            yield self._launch_bound(working_ns)
        if self._synced["stake_ns"] >= max(_LEAST_SYNC_SHARE * working_ns, LEAST_NS):
            yield self._sync_in_loop(working_ns)

    def _launch_bound(self, working_ns: int) -> Finding:
        count, idle_ns, kernel_ns = (self._late[key] for key in ("count", "idle_ns", "kernel_ns"))
        evidence = (
            f"Of {duration(self._idle_ns)} of idle time, {duration(idle_ns)} is in {count:,} gaps "
            "of under 1 ms in which the GPU ran out of work: it waited "
            f"{duration(idle_ns / count)} on average for a kernel of {duration(kernel_ns / count)}."
        )
        if self._late["unproven"]:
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
        count, idle_ns = self._synced["count"], self._synced["idle_ns"]
        call, resumed_with = self._synced_in.most_common(1)[0][0]
        return Finding(
            "sync_in_loop",
            "Synchronization in a loop",
            f"The host waited for the GPU {count:,} times, mostly in "
            f"{call or 'a copy from the device'}, and each time the GPU then stood idle: "
            f"{duration(idle_ns / count)} on average, {duration(idle_ns)} in all.",
            "Keep results on the GPU and read them after the loop, or every few steps. In "
            "PyTorch, look for .item(), .cpu(), print and `if tensor`.",
            self._synced["stake_ns"] / working_ns,
            {"waits": count, "idle_ns": idle_ns, "call": call, "next_work": resumed_with},
        )
