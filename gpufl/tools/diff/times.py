"""Works out each kernel's time in every run: in all, for one step, and for one launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks
from gpufl.tools.diff.basis import ENOUGH_STEPS, loops_of, paired_steps
from gpufl.tools.diff.jackknife import CERTAIN, Doubt
from gpufl.tools.diff.launches import Launches, Series
from gpufl.tools.diff.measurement import Measurement
from gpufl.tools.diff.noise import Levels, summed
from gpufl.tools.diff.series import side_means, summed_levels, typical_levels
from gpufl.tools.diff.types import BeforeAfter

# The timer ticks every 32 ns, and a short launch moves by several ticks with its surroundings.
_LAUNCH_SLACK_NS = 200
# A launch that finds the GPU cold moves by up to this much between runs. That is allowed for one
# launch of each kernel, and for more as far as it adds up to a negligible share of the idle time.
_COLD_SLACK_NS, _NEGLIGIBLE = 4_000, 0.001
_LENT_FREEDOM = 15  # First launches have long tails, however many of them there are.
_MOST_KERNELS = 0.75
_NONE = Launches.of(Series(np.empty(0), np.empty(0, np.int32)))


@dataclass
class Times:
    total: Levels
    per_launch: Levels | None = None
    per_step: Levels | None = None
    launches_per_step: BeforeAfter | None = None
    same_shapes: bool = True


class PairedSteps:
    """Sums launches over the steady steps that are compared, and over the ranks of each run."""

    def __init__(self, runs: Sequence[Measurement]) -> None:
        loops = list(map(loops_of, runs))
        ranks = [np.zeros(max(len(each.steady) for each in own), np.int64) for own in loops]
        for counts, own in zip(ranks, loops, strict=True):
            for each in own:
                counts[: len(each.steady)] += each.steady
        self._steps = paired_steps([each > 0 for each in ranks])
        # Where a step is steady on only some ranks, those stand for all.
        self._scales = [
            len(own) / counts[at] for own, counts, at in zip(loops, ranks, self._steps, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._steps[0])

    def sums(self, runs: Sequence[Series]) -> tuple[list[Array], list[Array]]:
        """Return, for each run, the time and the number of launches in each step."""
        times, counts = [], []
        for run, steps, scale in zip(runs, self._steps, self._scales, strict=True):
            ns, launches = np.zeros((2, size := steps[-1] + 2))
            for block in blocks(len(run.step)):
                slots = run.step[block] + 1
                ns += np.bincount(slots, run.own_ns[block], size)[:size]
                launches += np.bincount(slots, minlength=size)[:size]
            times.append(scale * ns[1:][steps])
            counts.append(scale * launches[1:][steps])
        return times, counts


def compare_times(
    kernels: Mapping[str, Sequence[Launches | None]],
    split: int,
    steps: PairedSteps | None,
    idle_ns: float,
) -> tuple[dict[str, Times], Times]:
    """Return each kernel's times and those of all. The first `split` runs are of BEFORE."""
    found: dict[str, Times] = {}
    step_times, step_counts = np.zeros((2, len(next(iter(kernels.values()))), len(steps or ())))
    for name, runs in kernels.items():
        launches = [each or _NONE for each in runs]
        read = [each.read() for each in launches]
        series = [each.own_ns for each in read]
        times = found[name] = Times(summed_levels(series, split))
        count = max(map(len, launches))
        times.same_shapes = all(each.shapes == launches[0].shapes for each in launches)
        cold_ns = min((_COLD_SLACK_NS + _NEGLIGIBLE * idle_ns) / count, _COLD_SLACK_NS)
        slack_ns = max(cold_ns, _LAUNCH_SLACK_NS) + max(e.slack_ns for e in launches) / count
        times.total.slack_ns = slack_ns * count
        if steps and any(each.in_steady_steps for each in launches):
            ns, counts = steps.sums(read)
            step_times += ns
            step_counts += counts
            _add_steps(times, ns, counts, split, slack_ns)
            # A step's mean launch covers all its shapes, and the long launch that comes only once.
            means = [own[n > 0] / n[n > 0] for own, n in zip(ns, counts, strict=True)]
            series = means if min(map(len, means)) >= ENOUGH_STEPS else series
        times.per_launch = _per_launch(series, split, slack_ns)
    _lend_doubt(found, kernels, split)
    whole = Times(summed([each.total for each in found.values()]))
    if steps and step_counts.any():
        _add_steps(whole, list(step_times), list(step_counts), split, _LAUNCH_SLACK_NS)
    return found, whole


def showing_drift(kernels: Sequence[Times]) -> list[Levels]:
    """Return the costs per launch that can show the GPU's drift, since the work is the same.

    If many kernels are launched in other shapes, the work of the rest has probably changed too.
    """
    same = [each.per_launch for each in kernels if each.per_launch and each.same_shapes]
    return same if len(same) >= _MOST_KERNELS * len(kernels) else []


def _add_steps(
    times: Times, ns: Sequence[Array], counts: Sequence[Array], split: int, slack_ns: float
) -> None:
    launches = [float(each.sum()) / len(each) for each in counts]
    times.launches_per_step = side_means(launches, split)
    times.per_step = summed_levels(ns, split, 1 / len(ns[0]))
    times.per_step.slack_ns = slack_ns * max(launches)


def _per_launch(series: Sequence[Array], split: int, slack_ns: float) -> Levels | None:
    """Compare the runs in which the kernel ran, if both sides have any."""
    before, after = (
        [each for each in side if len(each)] for side in (series[:split], series[split:])
    )
    if not before or not after:
        return None
    mean_ns = float(before[0].sum(dtype=float)) / len(before[0])
    levels = typical_levels(before + after, len(before), mean_ns)
    levels.slack_ns = slack_ns
    return levels


def _lend_doubt(
    found: Mapping[str, Times], kernels: Mapping[str, Sequence[Launches | None]], split: int
) -> None:
    """A single launch has no doubt of its own, so it gets that of the others' first launches."""
    rises = {
        name: float(np.log1p(after.first_ns) - np.log1p(before.first_ns))
        for name, runs in kernels.items()
        if (before := runs[0]) and (after := runs[split])
    }
    total, squares = sum(rises.values()), sum(each**2 for each in rises.values())
    for name, times in found.items():
        own, count = rises.get(name, 0), len(rises) - (name in rises)
        doubt = CERTAIN
        if count > 1:
            variance = (squares - own**2 - (total - own) ** 2 / count) / (count - 1)
            doubt = Doubt(max(variance, 0), min(count - 1, _LENT_FREEDOM))
        for levels in (times.total, times.per_launch, times.per_step):
            if levels and not levels.doubt:
                levels.doubt = levels.by_reruns().doubt or doubt
