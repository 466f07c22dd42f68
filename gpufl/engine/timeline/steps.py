"""The selected steps of a process, as a timeline marks them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.steps import batches
from gpufl.engine.steps.steady import slow_steps
from gpufl.engine.steps.types import Steps
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks

# What follows "step 3" in its label. A step is of the first kind after the plain one that fits it.
REMARKS = ("", " (paused)", " (warm-up)", " (slow)", " (unusual)")


class StepMarks(NamedTuple):
    """Each array has an entry for each step. The times are those on the GPU, from the origin on."""

    number: Array
    start_ns: Array
    end_ns: Array
    remark: Array  # An index into REMARKS.


def step_marks(process: ProcessView, origin_ns: int) -> Iterator[StepMarks]:
    """Yield the marks of the selected steps, some at a time, and cut to the selected period."""
    for steps, chosen, number, warm_up in _batches(process):
        start, end = (process.clipped(each).clip(origin_ns) for each in (steps.start, steps.end))
        kinds = [steps.paused, np.arange(len(steps)) < warm_up, slow_steps(steps), ~steps.usual]
        remark = np.select(kinds, np.arange(1, len(REMARKS), dtype=np.int8), np.int8(0))
        shown = np.flatnonzero(chosen & (start < end))
        for at in (shown[block] for block in blocks(len(shown))):
            yield StepMarks(number[at], start[at] - origin_ns, end[at] - origin_ns, remark[at])


def _batches(process: ProcessView) -> Iterator[tuple[Steps, Array, Array, int]]:
    """Yield some steps, a mask of the chosen ones, their numbers, and how many are the warm-up."""
    turns, needs_all = process.turns, process.by_steps or process.by_range
    if needs_all or not turns or len(turns.cuts) <= batches.BATCH_TURNS:
        if steps := process.steps:
            chosen = process.chosen_steps & process.steps_in_ranges(steps)
            yield steps, chosen, np.arange(len(steps)), int(steps.usual.argmax())
    elif process.some_steps:
        done = 0
        for steps, is_own in batches.measure_in_batches(process, turns):
            yield (
                steps,
                is_own,
                done + np.cumsum(is_own) - 1,
                0 if done else int(steps.usual.argmax()),
            )
            done += int(np.count_nonzero(is_own))
