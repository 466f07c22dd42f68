"""Chooses what to explain, and breaks it down in one process of each run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from gpufl.engine.selection import SelectedCapture
from gpufl.importers.opening import open_paths
from gpufl.model.arrays import Array
from gpufl.tools.diff.basis import paired_steps
from gpufl.tools.diff.explanation.breakdown import Breakdown, of_steps, of_whole_run
from gpufl.tools.diff.explanation.in_advance import half_around
from gpufl.tools.diff.explanation.parts import Parts
from gpufl.tools.diff.measurement import Measurement
from gpufl.tools.diff.timelines import Loop, Timeline, compared_steps
from gpufl.tools.diff.types import SIDES, Change, Diff, Explained, Explanation, difference
from gpufl.tools.diff.wall import steps_after_warm_up

_AS_SLOW = 0.95  # A rank that takes this much of the slowest one's time keeps pace with it.
_MUCH = 1.5  # A mean step that changed by this factor is the news, even if one stall may be chance.


class _Timed(NamedTuple):
    """The time of a process's step, or of its whole run."""

    timeline: Timeline
    ns: float

    @property
    def own_ns(self) -> float:
        """This leaves out the collectives, in which it may wait for other ranks."""
        return self.ns * (1 - self.timeline.communication_share)


def explain(
    diff: Diff, runs: Sequence[Measurement], split: int, names: Mapping[str, str]
) -> Explanation | None:
    """The first `split` runs are those of BEFORE. `names` has the chosen kernels' common names."""
    if not (subject := subject_of(diff)):
        return None
    of, change = subject
    chosen = _choose([_timed(run, of) for run in runs], split, difference(change))
    timelines = [each.timeline for each in chosen]
    loops = [each.loop for each in timelines if each.loop]
    steps: Sequence[Array | None] = [None] * len(runs)
    if of == "step":
        steps = _typical_steps(loops, split, change)
    elif of == "mean_step":
        steps = steps_after_warm_up(loops, split)
    elif of == "loop":
        steps = [np.flatnonzero(loop.steady) for loop in loops]
    found = [_break_down(*each, of) for each in zip(runs, timelines, steps, strict=True)]
    before, after = (round(change[side]) for side in SIDES)
    parts = Parts((found[:split], found[split:]), {"before": before, "after": after}, names)
    has_ranks = any(len(run.timelines) > 1 for run in runs)
    first, last = (timelines[at].rank if has_ranks else None for at in (0, -1))
    return {
        "of": of,
        "before": before,
        "after": after,
        "rank": {"before": first, "after": last},
        "phases": parts.phases(),
        "lines": parts.lines(),
        "modules": parts.modules(),
        "work": parts.work(),
    }


def subject_of(diff: Diff) -> tuple[Explained, Change] | None:
    """The steady step is explained, unless most of a change lies in steps that are not typical."""
    if loop := diff["loop"]:
        return "loop", loop
    if not (steps := diff["steps"]):
        return diff["wall"] and ("wall", diff["wall"]["time"])
    steady, mean = steps["time"], steps["mean_time"]
    shorter, longer = sorted(mean[side] for side in SIDES)
    matters = mean["beyond_noise"] or longer >= _MUCH * shorter
    if matters and abs(difference(mean)) > 2 * abs(difference(steady)):
        return "mean_step", mean
    return "step", steady


def _timed(run: Measurement, of: Explained) -> list[_Timed]:
    if of == "wall":
        return [_Timed(each, each.wall_ns) for each in run.timelines]
    loops = ((each, each.loop) for each in run.timelines if each.loop)
    return [_Timed(each, loop.median_ns if of == "step" else loop.mean_ns) for each, loop in loops]


def _choose(runs: Sequence[Sequence[_Timed]], split: int, change_ns: float) -> list[_Timed]:
    """Return one process of each run, of the same rank if there is one that sets each run's pace.

    Ranks that wait for each other all take equally long. The cause is then in the one whose own
    time changed the most.
    """
    slowest = [max(run, key=lambda each: each.ns) for run in runs]
    paced = [
        {e.timeline.rank: e for e in sorted(run, key=lambda e: e.ns) if e.ns >= _AS_SLOW * last.ns}
        for run, last in zip(runs, slowest, strict=True)
    ]

    def own_change(rank: int | None) -> float:
        own = [each[rank].own_ns for each in paced]
        return (fmean(own[split:]) - fmean(own[:split])) * change_ns

    if not (common := [rank for rank in paced[0] if all(rank in each for each in paced)]):
        return slowest
    rank = max(sorted(common, key=lambda rank: rank or 0), key=own_change)
    return [each[rank] for each in paced]


def _typical_steps(loops: Sequence[Loop], split: int, change: Change) -> list[Array]:
    """Return half of each run's steady steps, whose mean is nearest to the time of its side.

    That time is a robust estimate, and the parts of a plain mean would not add up to it.
    """
    steady = paired_steps([loop.steady for loop in loops])
    medians = np.array([np.median(e.wall_ns[at]) for e, at in zip(loops, steady, strict=True)])
    for side, own in zip(SIDES, np.split(medians, [split]), strict=True):
        own += change[side] - own.mean()
    return list(map(half_around, loops, steady, medians))


def _break_down(
    run: Measurement, timeline: Timeline, numbers: Array | None, of: Explained
) -> Breakdown:
    step_ns = (
        None if numbers is None or not timeline.loop else timeline.loop.wall_ns[numbers].mean()
    )
    if (
        (known := run.in_advance)
        and of in ("step", "wall")
        and known.serves(timeline.process, step_ns)
    ):
        return known.breakdown
    stored = run.on_disk or open_paths(list(map(Path, run.paths)), in_workers=True)
    view = SelectedCapture(stored, run.selection)
    process = view.process(timeline.process)
    if numbers is None or not (steps := timeline.steps or compared_steps(process)):
        return of_whole_run(process)
    count = timeline.loop.count if of == "loop" and timeline.loop else 1
    return of_steps(process, steps, numbers, count)
