"""The findings for idle time that the host causes by slow launches, waits or other work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from gpufl.engine.activity import Activity
from gpufl.engine.host_activity import HostActivity
from gpufl.model.finding import LEAST_NS, Finding, duration
from gpufl.model.mergeable import Mergeable
from gpufl.sections.time.gap_causes import Causes
from gpufl.sections.time.host_bound import HostBound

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
