"""The selected steps of a process, as a timeline marks them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.steps.steady import slow_steps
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


def step_marks(process: ProcessView, origin_ns: int) -> StepMarks | None:
    """Return the marks, cut to the selected period, or None if no step is selected."""
    if not (steps := process.steps):
        return None
    start, end = (process.clipped(each).clip(min=origin_ns) for each in (steps.start, steps.end))
    number = np.flatnonzero(process.chosen_steps & process.steps_in_ranges(steps) & (start < end))
    in_warm_up = np.arange(len(steps)) < steps.usual.argmax()
    remark = np.select([steps.paused, in_warm_up, slow_steps(steps), ~steps.usual], [1, 2, 3, 4])
    marks = StepMarks(number, start[number] - origin_ns, end[number] - origin_ns, remark[number])
    return marks if len(number) else None


def all_step_marks(process: ProcessView, origin_ns: int) -> Iterator[StepMarks]:
    """Yield the marks of the selected steps, some at a time."""
    if marks := step_marks(process, origin_ns):
        yield from (StepMarks(*(each[at] for each in marks)) for at in blocks(len(marks.number)))
