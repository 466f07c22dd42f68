"""Compares two series of times, and finds by the block jackknife how uncertain the result is.

The series are cut into blocks, and the comparison is repeated with one pair of blocks left out at a
time. A pattern that both series share is then no noise, and a change that rests on one block is.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks

_BLOCKS = 16
_BLOCKS_OF_SUMS = 5  # Each of a few long blocks has its share of what comes only now and then.
# The typical ratio leaves out these shares at each end: of the pairs, and then of the ratios.
_FURTHEST, _TRIMMED = 0.08, 0.35
_LEAST_KEPT = 3  # The jackknife takes the mean of fewer ratios for more certain than it is.
_MOST_PAIRS = 512  # The noise of so many is far below any floor.


class Doubt(NamedTuple):
    """The variance of the logarithm of a ratio, and the degrees of freedom of that variance."""

    variance: float
    freedom: float


CERTAIN = Doubt(0, math.inf)


def typical_ratio(before: Array, after: Array) -> tuple[float, Doubt | None]:
    """Return the factor by which a typical time changed. One pair has no known doubt."""
    count = min(len(before), len(after), _MOST_PAIRS)
    old, new = (np.log1p(each[_picks(len(each), count)], dtype=float) for each in (before, after))
    order = np.argsort(new - old)
    ratio = math.exp(_typical_rise(old, new, order[None])[0])
    if count < 2:
        return ratio, None
    size = max(count // _BLOCKS, 1)
    is_kept = order // size != np.arange(count // size)[:, None]
    kept = order[is_kept.nonzero()[1]].reshape(-1, count - size)
    return ratio, _doubt(_typical_rise(old, new, kept))


def _typical_rise(old: Array, new: Array, pairs: Array) -> Array:
    """Return a trimmed mean of differences for each row of pairs, which are in order of theirs.

    Without the furthest pairs, both sides are sorted, so that long times meet long ones wherever
    they came.
    """
    furthest = int(_FURTHEST * pairs.shape[1])
    pairs = pairs[:, furthest : pairs.shape[1] - furthest]
    rises: Array = np.sort(np.sort(new[pairs]) - np.sort(old[pairs])) @ _trimming(pairs.shape[1])
    return rises


def doubt_of_sums(before: Array, after: Array) -> Doubt | None:
    """Return the doubt of the ratio of the two sums, in which every time counts in full."""
    if (count := min(len(before), len(after))) < 2:
        return None
    parts = min(count, _BLOCKS_OF_SUMS)
    edges = np.arange(parts + 1) * count // parts
    old, new = (_block_sums(each, edges) for each in (before, after))
    # Steps in which a kernel never ran say nothing about it.
    if np.count_nonzero(has_time := old + new > 0) < 2:
        return None
    old, new = old[has_time], new[has_time]
    return _doubt(np.log1p(new.sum() - new) - np.log1p(old.sum() - old))


def _doubt(estimates: Array) -> Doubt:
    freedom, deviations = len(estimates) - 1, estimates - estimates.sum() / len(estimates)
    return Doubt(float(deviations @ deviations) * freedom / len(estimates), freedom)


def _block_sums(times: Array, edges: Array) -> Array:
    """Cut a series where the shorter one is cut at `edges`. A time on an edge is shared."""
    whole, part = np.divmod(edges * len(times), edges[-1])
    at_edges, passed = times[np.minimum(whole, len(times) - 1)] * (part / edges[-1]), np.zeros(1)
    for block in blocks(len(times)):
        passed = np.concatenate([passed[-1:], times[block]]).cumsum()
        inside = (whole > block.start) & (whole <= block.stop)
        at_edges[inside] += passed[whole[inside] - block.start]
    sums: Array = np.maximum(at_edges[1:] - at_edges[:-1], 0)
    return sums


@lru_cache
def _trimming(count: int) -> Array:
    """Return the weight of each of so many sorted values in their trimmed mean."""
    trimmed = min(_TRIMMED, max(count - _LEAST_KEPT, 0) / (2 * count))
    return np.diff(np.linspace(0, 1, count + 1).clip(trimmed, 1 - trimmed)) / (1 - 2 * trimmed)


@lru_cache
def _picks(length: int, count: int) -> Array:
    """Choose indices at random, since even ones could all fall on one turn of a pattern."""
    if count == length:
        return np.arange(length)
    return np.sort(np.random.default_rng(0).choice(length, count, replace=False))
