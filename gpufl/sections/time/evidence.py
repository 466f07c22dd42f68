"""What the rules about the timeline gather, from each device and then from all."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpufl.engine.host_activity import HostActivity
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.work import DeviceWork
from gpufl.sections.defects.grids import GridReader, SmallGrids
from gpufl.sections.time.activity import ActivityReader
from gpufl.sections.time.breakdown import Times
from gpufl.sections.time.gap_causes import GapCauses
from gpufl.sections.time.idle import IdleTime
from gpufl.sections.transfers.pageable import PageableCopies


@dataclass
class Evidence:
    working_ns: int = 0
    kernels_ns: int = 0  # the part of that in which a kernel ran
    idle: IdleTime = field(default_factory=IdleTime)
    copies: PageableCopies = field(default_factory=PageableCopies)
    grids: SmallGrids = field(default_factory=SmallGrids)

    def merge(self, other: Evidence) -> None:
        self.working_ns += other.working_ns
        self.kernels_ns += other.kernels_ns
        self.idle.merge(other.idle)
        self.copies.merge(other.copies)
        self.grids.merge(other.grids)


class DeviceEvidence:
    """Reads the blocks of one device."""

    def __init__(self, device: DeviceWork, host: HostActivity, has_calls: bool) -> None:
        self._host = host
        self._activity, self._grids = ActivityReader(device), GridReader(device)
        self._causes = GapCauses(device, has_calls)

    def read(self, block: WorkBlock) -> None:
        for reader in (self._activity, self._causes, self._grids):
            reader.read(block)

    def add_to(self, evidence: Evidence, times: Times, rank: int | None) -> None:
        activity = self._activity.finish(times)
        evidence.working_ns += activity.working_ns
        evidence.kernels_ns += times.kernels
        evidence.idle.add(activity, self._causes.finish(activity), self._host, rank)
        evidence.copies.add(activity)
        evidence.grids.add(self._grids.finish(activity))
