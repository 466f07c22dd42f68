"""Sums the time that is lost by launches whose grid leaves half of the SMs or more empty."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from gpufl.engine.activity import Activity
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.totals import GroupTotals
from gpufl.engine.work import COMPUTE, DeviceWork
from gpufl.model.arrays import Array
from gpufl.model.workers import Mergeable
from gpufl.sections.defects.launching import LaunchingLines

# No grid makes a launch much shorter than this.
SHORTEST_LAUNCH_NS = 10_000


class SmallGrid(NamedTuple):
    """One kernel's launches with too few blocks, and the grid and device that lost the most."""

    blocks: int
    sms: int
    launches: int
    wasted_ns: int


class SmallGrids(Mergeable):
    """The totals of all devices, by kernel name."""

    def __init__(self) -> None:
        # The inner keys are a number of blocks and a number of SMs.
        self._wasted_ns: dict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
        self._launches: Counter[str] = Counter()

    def add(self, name: str, grid: SmallGrid) -> None:
        self._wasted_ns[name][grid.blocks, grid.sms] += grid.wasted_ns
        self._launches[name] += grid.launches

    def of_kernel(self, name: str) -> SmallGrid | None:
        if not (wasted_ns := self._wasted_ns.get(name)):
            return None
        blocks, sms = wasted_ns.most_common(1)[0][0]
        return SmallGrid(blocks, sms, self._launches[name], wasted_ns.total())


class GridReader:
    """Finds the small grids in the work of one device."""

    def __init__(self, device: DeviceWork, grids: SmallGrids, lines: LaunchingLines) -> None:
        self._grids, self._lines = grids, lines
        self._device, kernels = device, device.process.rows["kernels"]
        described = device.process.file.metadata.device(device.number)
        self._sms = described.get("sms", 0) if described else 0
        self._blocks = np.zeros(len(device.tables.kinds))
        grid = [kernels.shared(f"grid_{axis}") for axis in "xyz"]
        self._blocks[: kernels.template_count] = np.prod(grid, axis=0, dtype=np.float64)
        self._small = (self._blocks > 0) & (2 * self._blocks <= self._sms)
        self._small &= device.tables.kinds == COMPUTE  # Collectives leave room on purpose.
        self._totals = GroupTotals(len(self._small))
        # These launches overlap other blocks of work, so they are left for finish() to judge.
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
        # SMs are not wasted while other kernels use them. `kernel_ns` includes the launch itself.
        alone_ns = 2 * length - kernel_ns
        self._totals.add(template, np.maximum(alone_ns - SHORTEST_LAUNCH_NS, 0))

    def finish(self, activity: Activity) -> None:
        self._lines.add(self._device, self._small)
        template, start, end = np.concatenate(self._at_edges, axis=1)
        self._add(template, end - start, activity.kernel_time(start, end))
        launches: Counter[tuple[int, int]] = Counter()
        alone_ns: Counter[tuple[int, int]] = Counter()
        for at in np.flatnonzero(self._totals.counts).tolist():
            key = int(self._device.tables.name_codes[at]), int(self._blocks[at])
            launches[key] += int(self._totals.counts[at])
            alone_ns[key] += int(self._totals.sums[at])
        for (code, blocks), count in sorted(launches.items()):
            wasted_ns = alone_ns[code, blocks] * (self._sms - blocks) // self._sms
            grid = SmallGrid(blocks, self._sms, count, wasted_ns)
            self._grids.add(self._device.tables.names[code], grid)
