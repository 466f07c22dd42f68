"""Decides what the runs can be compared by: their steps, their totals, or only their launches."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from statistics import median

import numpy as np

from gpufl.model.arrays import Array
from gpufl.tools.diff.launches import Launches
from gpufl.tools.diff.measurement import Measurement
from gpufl.tools.diff.timelines import Loop

ENOUGH_STEPS = 5  # Fewer say too little of their noise, so their launches are consulted.
_MOST_OF_JOB = 0.9  # A run has steps if the processes that have some do this much of its work.
_SAME_WORK = math.log(1.2)
_SAME_LENGTH = math.log(1.5)


@dataclass(frozen=True)
class Basis:
    """With none of these set, the totals are compared."""

    by_steps: bool = False
    by_loops: bool = False  # The runs have the same loop, but it is cut into different steps.
    lengths_differ: bool = False  # The runs did more or less of the same work.
    note: str | None = None  # This says why steps are not compared, although some run has them.


def loops_of(run: Measurement) -> list[Loop]:
    """Return the loop of each process, or none unless those cover most of the run."""
    covered = sum(each.busy_ns for each in run.timelines if each.loop)
    is_most = covered >= _MOST_OF_JOB * sum(each.busy_ns for each in run.timelines)
    return [each.loop for each in run.timelines if each.loop and is_most]


def slowest_loop(run: Measurement) -> Loop:
    return max(loops_of(run), key=lambda loop: loop.median_ns)


def paired_steps(masks: Sequence[Array]) -> list[Array]:
    """Return equally many of each run's marked steps: the same ones, or else the first ones.

    Steps may grow as a run goes on, so the later steps of a longer run have nothing to meet.
    """
    marked = list(map(np.flatnonzero, masks))
    common, fewest = reduce(np.intersect1d, marked), min(map(len, marked))
    return [common if 2 * len(common) > fewest else each[:fewest] for each in marked]


def choose_basis(runs: Sequence[Measurement], launches: Sequence[Mapping[str, Launches]]) -> Basis:
    """`launches` has each run's kernels under their common names."""
    loops = list(map(loops_of, runs))
    if not any(loops):
        return Basis()
    totals = [{name: float(len(each)) for name, each in own.items()} for own in launches]
    lengths = [_apart(totals[0], each) for each in totals]
    differ = max(lengths) > _SAME_LENGTH
    if not all(loops):
        lacking = next(run.path for run, own in zip(runs, loops, strict=True) if not own)
        return Basis(lengths_differ=differ, note=f"No steps were found in {lacking}.")

    steady = [{name: each.in_steady_steps for name, each in own.items()} for own in launches]
    if any(_is_elsewhere(steady[0], each) or _is_elsewhere(each, steady[0]) for each in steady[1:]):
        return Basis(note="The steps of the runs are turns of different loops.")
    counts = [slowest_loop(run).count for run in runs]
    steps = [np.mean([np.count_nonzero(loop.steady) for loop in own]) for own in loops]
    per_step = [
        {name: launched / count for name, launched in own.items() if launched}
        for own, count in zip(steady, steps, strict=True)
    ]
    for count, own, length in zip(counts, per_step, lengths, strict=True):
        # If the runs are more alike than their steps are, a step is not the same thing in both.
        is_recut = _apart(per_step[0], own) > max(length, _SAME_WORK)
        if is_recut and abs(math.log(count / counts[0])) > _SAME_WORK:
            note = f"The same loop is cut into {counts[0]:,.0f} steps and into {count:,.0f}."
            return Basis(by_loops=True, lengths_differ=differ, note=note)
    return Basis(by_steps=True, lengths_differ=min(counts) != max(counts))


def _is_elsewhere(steady: Mapping[str, int], other: Mapping[str, int]) -> bool:
    """Return whether the other run has most of these steps' kernels, but only outside its own."""
    elsewhere = sum(launches for name, launches in steady.items() if other.get(name) == 0)
    return 2 * elsewhere > sum(steady.values())


def _apart(one: Mapping[str, float], other: Mapping[str, float]) -> float:
    """Return the logarithm of the factor between two counts of launches, for the usual kernel."""
    ratios = [other[name] / count for name, count in one.items() if name in other]
    whole = (sum(other.values()) or 1) / (sum(one.values()) or 1)
    return abs(median(map(math.log, ratios or [whole])))
