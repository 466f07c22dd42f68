"""Finds the line of the user's code that launches most of a kernel's time."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gpufl.engine.work import DeviceWork
from gpufl.model.arrays import Array, rows_in, sum_by
from gpufl.model.summary import SourceLine
from gpufl.model.workers import Mergeable
from gpufl.sections.waits.places import Places

_EXAMPLE_LAUNCHES = 50_000
_LEAST_SHARE = 0.001


class LaunchingLines(Mergeable):
    def __init__(self) -> None:
        self._lines: list[SourceLine] = []
        # For each of those: a kernel's name, whether its grid was small, and its time there.
        self._work: list[tuple[str, bool, int]] = []

    def add(self, device: DeviceWork, small_grids: Array) -> None:
        """`small_grids` is a mask of the templates."""
        process, places = device.process, Places(device.process)
        if len(process.stacks) == 1:
            return
        if len(device) > _EXAMPLE_LAUNCHES:  # An even stride could keep missing a part of a loop.
            random = np.random.default_rng(0)
            positions = np.unique(random.integers(len(device), size=_EXAMPLE_LAUNCHES))
        else:
            positions = np.arange(len(device))
        work, rows = device.take(positions), device.rows.take(positions)
        at = np.flatnonzero(
            (rows < device.tables.kernels) & (work.selected is None or work.selected)
        )
        columns = {
            "name": work.name_code(at),
            "small": small_grids.take(work.template[at]).astype(np.int8),
            "line": places.user_lines(process.frames_of("kernels", rows[at])),
            "ns": work.end[at] - work.own_start(at),
        }
        least_ns = _LEAST_SHARE * int(columns["ns"].sum())
        for name, small, frame, ns in rows_in(sum_by(columns, ("name", "small", "line"), ["ns"])):
            if ns >= least_ns and (line := places.line(frame)):
                self._lines.append(line)
                self._work.append((device.tables.names[name], bool(small), ns))

    def of_kernel(self, name: str, only_small_grids: bool) -> SourceLine | None:
        totals: Counter[tuple[str, int | None]] = Counter()
        lines = {}
        for line, (kernel, small, ns) in zip(self._lines, self._work, strict=True):
            if kernel == name and (small or not only_small_grids):
                totals[line["file"], line["line"]] += ns
                lines[line["file"], line["line"]] = line
        return lines[totals.most_common(1)[0][0]] if totals else None
