"""How one kernel's launches differ between two captures, and how much they vary."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpufl.model.arrays import Array, group
from gpufl.tools.diff.scatter import variance_of_sum
from gpufl.tools.diff.series import ALIKE, REPEATED, Series, partners

_TRIMMED = 0.2  # of the time, at each end
_RESAMPLES = 64
_RESAMPLE_LAUNCHES = 256


@dataclass
class Shift:
    """Times are without outliers, and variances are of a difference between the two captures."""

    reference_ns: float
    total_ns: float
    total_variance: float
    reference_launch_ns: float
    ratio: float  # of the time of a typical launch
    ratio_variance: float
    mean_ratio: float  # of the paired launches' sums
    measured_ratio: float  # the same, with outliers
    swing_ns: float  # the most that ending in the middle of a step adds to their difference
    pairs: int
    lone_ns: float  # the longest launch that is not repeated, whose own noise is unknown
    stray: tuple[float, float]  # the most that one repeated launch was off: a share, and in ns


def shift(reference: Series, other: Series) -> Shift:
    ours, theirs = partners(reference, other)
    usual = float(np.median((other.warm_ns[theirs] + 1) / (reference.warm_ns[ours] + 1)))
    all_before = _without_outliers(reference, ours, other.warm_ns[theirs] / usual)
    all_after = _without_outliers(other, theirs, reference.warm_ns[ours] * usual)
    before, after = all_before[ours], all_after[theirs]

    kinds = group(reference.kinds[ours], other.kinds[theirs])[0]
    repeated = np.bincount(kinds)[kinds] >= REPEATED
    lone = ~repeated
    variance = variance_of_sum((after - before)[repeated], kinds[repeated], before[repeated])
    if lone.sum() >= REPEATED:
        scale = _ratio_of_sums(before[lone], after[lone])
        variance += float(lone.sum() * np.var(after[lone] - scale * before[lone], ddof=1))

    return Shift(
        reference_ns=float(all_before.sum()),
        total_ns=float(all_after.sum()),
        total_variance=variance,
        reference_launch_ns=float(before.mean()),
        ratio=float(_ratios(before[None], after[None])[0]),
        ratio_variance=_ratio_variance(before, after),
        mean_ratio=_ratio_of_sums(before, after),
        measured_ratio=_ratio_of_sums(reference.measured_ns[ours], other.measured_ns[theirs]),
        swing_ns=float(np.ptp(np.cumsum(after - before - (after - before).mean()))),
        pairs=len(before),
        lone_ns=float(np.minimum(before, after)[lone].max(initial=0)),
        stray=_stray(
            (usual * reference.measured_ns[ours][repeated], other.measured_ns[theirs][repeated]),
            (usual * before[repeated], after[repeated]),
        ),
    )


def alone(series: Series) -> tuple[float, float]:
    """The time of a kernel that has nothing to be paired with, and its variance."""
    lengths = np.minimum(series.warm_ns, series.ceiling_ns)
    return float(lengths.sum()), variance_of_sum(lengths, group(series.kinds)[0])


def _without_outliers(series: Series, paired: Array, expected_ns: Array) -> Array:
    """An outlier is among the slowest of its kind, and much slower than its partner."""
    lengths: Array = np.minimum(series.warm_ns, series.ceiling_ns)
    warm = series.warm_ns[paired]
    capped = np.minimum(warm, np.maximum(lengths[paired], expected_ns))
    lengths[paired] = np.where(warm > ALIKE * expected_ns, capped, warm)
    return lengths


def _ratio_of_sums(before: Array, after: Array) -> float:
    return float((after.sum(dtype=float) + 1) / (before.sum(dtype=float) + 1))


def _ratios(before: Array, after: Array) -> Array:
    """For each row, the trimmed mean of its quantiles' ratios, weighted by time.

    Quantiles compare slow launches with slow ones, in whatever order they came.
    """
    before, after = np.sort(before) + 1e-3, np.sort(after) + 1e-3
    logs = np.log(after / before)
    order = np.argsort(logs)
    weights = np.take_along_axis(np.minimum(before, after), order, 1).cumsum(1)
    bounds = (weights / weights[:, -1:]).clip(_TRIMMED, 1 - _TRIMMED)
    kept = np.diff(bounds, prepend=_TRIMMED) / (1 - 2 * _TRIMMED)
    ratios: Array = np.exp((kept * np.take_along_axis(logs, order, 1)).sum(1))
    return ratios


def _ratio_variance(before: Array, after: Array) -> float:
    """By resampling pairs, so that a pattern which both captures share is not taken for noise."""
    if (pairs := len(before)) < 2:
        return 0.0
    size = min(pairs, _RESAMPLE_LAUNCHES)
    drawn = np.random.default_rng(0).integers(pairs, size=(_RESAMPLES, size))
    return float(np.log(_ratios(before[drawn], after[drawn])).var(ddof=1) * size / (pairs - 1))


def _stray(measured: tuple[Array, Array], kept: tuple[Array, Array]) -> tuple[float, float]:
    """Partners that stay far apart without outliers did different work, which is not straying."""
    shorter = np.maximum(np.minimum(*kept), 1)
    other_work = (kept[1] - kept[0]) * (np.maximum(*kept) > ALIKE * shorter)
    gaps = np.abs(measured[1] - measured[0] - other_work)
    return float((gaps / shorter).max(initial=0)), float(gaps.max(initial=0))
