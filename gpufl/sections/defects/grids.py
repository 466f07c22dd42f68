"""Launches with too few blocks to give every SM one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpufl.engine.activity import Activity
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.totals import GroupTotals
from gpufl.engine.work import COMPUTE, DeviceWork
from gpufl.model.arrays import Array
from gpufl.sections.defects.kernel import MEMORY_STALLS, Defect, Kernel

# No grid makes a launch much shorter than this.
SHORTEST_LAUNCH_NS = 10_000


class _SmallGrid(NamedTuple):
    name: str
    blocks: int
    sms: int
    launches: int
    stake_ns: int


class GridReader:
    """Reads the blocks of one device."""

    def __init__(self, device: DeviceWork, grids: SmallGrids) -> None:
        self._grids = grids
        self._device, kernels = device, device.process.rows["kernels"]
        sms = {note["device"]: note.get("sms") for note in device.process.file.metadata.devices}
        self._sms = sms.get(device.number) or 0
        self._blocks = np.zeros(len(device.tables.kinds))
        grid = [kernels.shared(f"grid_{axis}") for axis in "xyz"]
        self._blocks[: kernels.template_count] = np.prod(grid, axis=0, dtype=np.float64)
        self._small = (self._blocks > 0) & (2 * self._blocks <= self._sms)
        self._small &= device.tables.kinds == COMPUTE  # collectives leave room on purpose
        self._totals = GroupTotals(len(self._small))
        self._at_edges = [np.empty((3, 0), np.int64)]

    def read(self, block: WorkBlock) -> None:
        if not self._small.any():
            return
        work = block.work
        chosen = self._small.take(work.template) & (work.end - work.start > SHORTEST_LAUNCH_NS)
        chosen[: block.first] = False
        at = np.flatnonzero(chosen if work.selected is None else chosen & work.selected)
        start, end = (
            self._device.process.clipped(each) for each in (work.own_start(at), work.end[at])
        )
        long = end - start > SHORTEST_LAUNCH_NS
        template, start, end = work.template[at[long]], start[long], end[long]
        known, kernel_ns = block.kernel_time(at[long], start, end)
        self._add(template[known], (end - start)[known], kernel_ns)
        self._at_edges.append(np.array([each[~known] for each in (template, start, end)]))

    def _add(self, template: Array, length: Array, kernel_ns: Array) -> None:
        # While other kernels run beside it, the SMs that it leaves are not wasted.
        alone_ns = 2 * length - kernel_ns
        self._totals.add(template, np.maximum(alone_ns - SHORTEST_LAUNCH_NS, 0))

    def finish(self, activity: Activity) -> None:
        self._grids.add(self._small_grids(activity))

    def _small_grids(self, activity: Activity) -> Iterator[_SmallGrid]:
        template, start, end = np.concatenate(self._at_edges, axis=1)
        self._add(template, end - start, activity.kernel_time(start, end))
        launches: Counter[tuple[int, int]] = Counter()
        alone_ns: Counter[tuple[int, int]] = Counter()
        for at in np.flatnonzero(self._totals.counts).tolist():
            key = int(self._device.tables.name_codes[at]), int(self._blocks[at])
            launches[key] += int(self._totals.counts[at])
            alone_ns[key] += int(self._totals.sums[at])
        for (code, blocks), count in sorted(launches.items()):
            stake_ns = alone_ns[code, blocks] * (self._sms - blocks) // self._sms
            yield _SmallGrid(self._device.tables.names[code], blocks, self._sms, count, stake_ns)


class SmallGrids:
    def __init__(self) -> None:
        self._stakes: dict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
        self._launches: Counter[str] = Counter()

    def add(self, grids: Iterable[_SmallGrid]) -> None:
        for grid in grids:
            self._stakes[grid.name][grid.blocks, grid.sms] += grid.stake_ns
            self._launches[grid.name] += grid.launches

    def merge(self, other: SmallGrids) -> None:
        for name, stakes in other._stakes.items():
            self._stakes[name].update(stakes)
        self._launches.update(other._launches)

    def check(self, kernel: Kernel) -> Defect | None:
        stakes = self._stakes.get(kernel.name)
        if not stakes or not kernel.own_ns:
            return None
        (blocks, sms), launches = stakes.most_common(1)[0][0], self._launches[kernel.name]
        evidence = (
            f"{launches:,} of its {kernel.entry['launches']:,} launches left half of the device "
            f"or more empty, mainly with a grid of {blocks:,} for {sms:,} SMs."
        )
        if (waiting := kernel.stalled(*MEMORY_STALLS) or 0) > 0.5:
            evidence += f" Its warps waited on memory in {waiting:.0%} of the samples."
        return Defect(
            "small_grid",
            kernel,
            min(stakes.total() / kernel.own_ns, 1.0),
            evidence,
            {"blocks": blocks, "sms": sms, "launches": launches},
        )
