"""The steps that the page's timeline marks, which are those of the process in the headline."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpufl.engine.selection import SelectedCapture, origin_ns
from gpufl.engine.timeline.steps import REMARKS, StepMarks, step_marks
from gpufl.model.arrays import Array
from gpufl.reporters.html.packing import scaled
from gpufl.sections.section import Report
from gpufl.sections.summary import Summary

_MOST_STEPS = 50_000


class PackedSteps(NamedTuple):
    """What script/timeline/steps.js reads."""

    value: dict[str, object] | None
    columns: dict[str, Array]
    notes: list[str]


class TimelineSteps:
    def __init__(self, view: SelectedCapture, report: Report[Summary]) -> None:
        self._marks: StepMarks | None = None
        self._label, self._typical_ns, self._count = "Steps", 0, 0
        if steps := report.summary["steps"]:
            typical, origin = steps["typical"], origin_ns(view.whole)
            self._label = report.of_process(typical["process"], self._label)
            self._typical_ns = typical["start_ns"] - origin
            for more in step_marks(view.process(typical["process"]), origin):
                self._count += len(more.number)
                both = zip(*filter(None, (self._marks, more)), strict=True)
                self._marks = self._most_needed(StepMarks(*map(np.concatenate, both)), _MOST_STEPS)

    def _most_needed(self, marks: StepMarks, count: int) -> StepMarks:
        """Of too many steps, the unusual ones and those nearest to the typical one are kept."""
        distance = np.abs(marks.start_ns - self._typical_ns)
        kept = np.sort(np.lexsort((distance, (marks.remark == 0) & (distance > 0)))[:count])
        return StepMarks(*(each[kept] for each in marks))

    def packed(self, scale: float) -> PackedSteps:
        if not self._marks:
            return PackedSteps(None, {}, [])
        marks = self._most_needed(self._marks, scaled(_MOST_STEPS, scale))
        start, end = marks.start_ns, marks.end_ns
        columns = {
            "stepAdvance": np.diff(marks.number, prepend=0),
            "stepGap": start - np.append(0, end[:-1]),
            "stepDuration": end - start,
            "stepRemark": marks.remark,
        }
        typical = int(np.abs(start - self._typical_ns).argmin())
        value = {"label": self._label, "remarks": REMARKS, "typical": typical}
        note = f"{len(start):,} of {self._count:,} steps are marked."
        return PackedSteps(value, columns, [note] * (len(start) < self._count))
