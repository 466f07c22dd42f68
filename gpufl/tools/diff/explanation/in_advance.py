"""Breaks a large run down while it is open, since reading it again would take seconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpufl.engine.selection import SelectedCapture
from gpufl.model.arrays import Array
from gpufl.tools.diff.explanation.breakdown import Breakdown, of_steps, of_whole_run
from gpufl.tools.diff.timelines import Loop, Timeline, compared_steps

LARGE_KERNELS = 500_000
_NEAR = 0.002  # Steps whose mean is off by this share can stand for those that are wanted.


class InAdvance(NamedTuple):
    """What is most likely to be asked for: the main process's typical step, or else its run."""

    process: int
    step_ns: float | None
    breakdown: Breakdown

    def serves(self, process: int, step_ns: float | None) -> bool:
        if step_ns is None or self.step_ns is None:
            return (process, step_ns) == (self.process, self.step_ns)
        return process == self.process and abs(step_ns - self.step_ns) <= _NEAR * step_ns


def half_around(loop: Loop, steps: Array, wanted_ns: float) -> Array:
    """Return half of these steps, neighbours in duration, whose mean is nearest to a time."""
    steps, half = steps[np.argsort(loop.wall_ns[steps], kind="stable")], -(-len(steps) // 2)
    passed = np.append(0, np.cumsum(loop.wall_ns[steps]))
    first = np.abs((passed[half:] - passed[:-half]) / half - wanted_ns).argmin()
    return steps[first : first + half]


def in_advance(view: SelectedCapture, timelines: Sequence[Timeline]) -> InAdvance | None:
    """Return None unless one process has most of the run's kernels, and those are many."""
    counts = [view.whole.files[each.process].row_counts.get("kernels", 0) for each in timelines]
    if not counts or max(counts) < max(LARGE_KERNELS, 0.9 * sum(counts)):
        return None
    timeline = timelines[counts.index(max(counts))]
    process = view.process(timeline.process)
    if not (loop := timeline.loop) or not (steps := timeline.steps or compared_steps(process)):
        return InAdvance(process.index, None, of_whole_run(process))
    numbers = half_around(loop, np.flatnonzero(loop.steady), loop.median_ns)
    breakdown = of_steps(process, steps, numbers, 1)
    return InAdvance(process.index, float(loop.wall_ns[numbers].mean()), breakdown)
