"""The finding for a loop in which the GPU waits, step after step, for slow host code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from gpufl.engine.activity import REPEATS, Activity, loop_places
from gpufl.engine.host_activity import HostActivity
from gpufl.model.arrays import Array
from gpufl.model.finding import Finding, duration
from gpufl.model.mergeable import Mergeable
from gpufl.model.names.short_names import cut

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
