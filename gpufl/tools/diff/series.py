"""Turns a series of times from each run into the levels of one quantity, with their doubt.

The runs of BEFORE come first in each list, and `split` is their number.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from gpufl.model.arrays import Array
from gpufl.tools.diff.jackknife import Doubt, doubt_of_sums, typical_ratio
from gpufl.tools.diff.noise import Levels
from gpufl.tools.diff.types import BeforeAfter


def side_means(values: Sequence[float], split: int) -> BeforeAfter:
    """Return the mean of each side. A whole number is an int, so that the JSON has no `.0`."""
    means = fmean(values[:split]), fmean(values[split:])
    before, after = (int(mean) if mean.is_integer() else mean for mean in means)
    return {"before": before, "after": after}


def typical_levels(series: Sequence[Array], split: int, level: float) -> Levels:
    """Compare a typical time of each run with that of the first, which is at `level`."""
    ratios, doubts = zip(*(typical_ratio(series[0], each) for each in series[1:]), strict=True)
    levels = [level, *(level * ratio for ratio in ratios)]
    return Levels(levels[:split], levels[split:], _pooled(doubts[split - 1 :]))


def summed_levels(series: Sequence[Array], split: int, scale: float = 1) -> Levels:
    """Compare the sums, times `scale`. A series is empty where there is nothing to sum."""
    levels = [scale * float(each.sum(dtype=float)) for each in series]
    before, after = (
        [each for each in side if len(each)] for side in (series[:split], series[split:])
    )
    pairs = [(before[0], each) for each in after] if before else []
    # What only one side has is set against an even series, which leaves its own unevenness.
    pairs = pairs or [(np.broadcast_to(1e9, len(each)), each) for each in before + after]
    return Levels(levels[:split], levels[split:], _pooled(doubt_of_sums(*pair) for pair in pairs))


def _pooled(doubts: Iterable[Doubt | None]) -> Doubt | None:
    if not (known := [each for each in doubts if each]):
        return None
    return Doubt(fmean(each.variance for each in known), min(each.freedom for each in known))
