"""A device's entry in the summary's `time`: compute, communication, copies, idle, and its gaps."""

from __future__ import annotations

from collections.abc import Callable

from gpufl.engine.activity import Activity
from gpufl.engine.gaps import Gaps, join_gaps
from gpufl.engine.host_activity import HostActivity
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.work import DeviceWork
from gpufl.model.summary import DeviceTime, Gap

_GAPS_PER_DEVICE = 10
_GAPS_IN_ALL = 1000  # The processes share these, but each gets at least one.


class Breakdown:
    """Finds one device's longest gaps, and gives its entry to `deliver`."""

    def __init__(
        self,
        device: DeviceWork,
        host: HostActivity,
        rank: int | None,
        processes: int,
        deliver: Callable[[DeviceTime], None],
    ) -> None:
        self._device, self._host, self._rank, self._deliver = device, host, rank, deliver
        self._listed = min(max(_GAPS_IN_ALL // processes, 1), _GAPS_PER_DEVICE)
        self._longest: list[Gaps] = []

    def read(self, block: WorkBlock) -> None:
        longest = block.gaps.only(block.gaps.longest(self._listed))
        self._longest.append(longest.with_positions(block.work))

    def finish(self, activity: Activity) -> None:
        if activity.start_ns is None:
            return
        times, process = activity.times, self._device.process
        self._deliver(
            {
                "process": process.index,
                "rank": self._rank,
                "device": self._device.number,
                "start_ns": activity.start_ns,
                "span_ns": times.busy + times.idle,
                "compute_ns": times.compute,
                "communication_ns": times.kernels - times.compute,
                "copies_ns": times.busy - times.kernels,
                "idle_ns": times.idle,
                "communication_total_ns": times.communication,
                "copies_total_ns": times.copies,
                "launch_wait_ns": times.launch_wait if process.recorded_calls else None,
                "setup_ns": times.setup or None,
                "gaps": self._gaps(),
            }
        )

    def _gaps(self) -> list[Gap]:
        (work, gaps), names = join_gaps(self._device, self._longest), self._device.tables.names
        entries: list[Gap] = []
        for at in gaps.longest(self._listed).tolist():
            start, end = int(gaps.start[at]), int(gaps.end[at])
            threads = self._host.threads(work, gaps, at)
            entries.append(
                {
                    "start_ns": start,
                    "duration_ns": end - start,
                    "before": names[int(work.name_code(gaps.before[at]))],
                    "after": names[int(work.name_code(gaps.after[at]))],
                    "host": self._host.main_call(start, end, threads),
                    "range": self._host.main_range(start, end, threads),
                }
            )
        return entries
