"""How much of the spread of launches is chance, and not a pattern of the program."""

from __future__ import annotations

import numpy as np

from gpufl.model.arrays import Array

# The best of many patterns explains a little by luck. One that is real leaves less than this.
_UNEXPLAINED = 0.2
_PERIOD_LAUNCHES = 8192


def variance_of_sum(amounts: Array, kinds: Array, lengths: Array | None = None) -> float:
    """Of amounts in launch order. What their kind, their step or `lengths` explains is no noise."""
    deviations = _within(kinds, amounts)
    if not (variance := float(np.square(deviations).sum())):
        return 0.0
    left = _between_steps(deviations)
    if lengths is not None:
        lengths = _within(kinds, lengths)
        slopes = np.bincount(kinds, deviations * lengths) / (np.bincount(kinds, lengths**2) + 1)
        left = min(left, float(np.square(deviations - slopes[kinds] * lengths).sum()))
    return left if left < _UNEXPLAINED * variance else variance


def _within(kinds: Array, amounts: Array) -> Array:
    """Deviations from the mean of each kind, scaled so that their squares sum without bias."""
    sizes = np.bincount(kinds)[kinds]
    deviations: Array = amounts - np.bincount(kinds, amounts)[kinds] / sizes
    deviations *= np.sqrt(sizes / np.maximum(sizes - 1, 1))
    return deviations


def _between_steps(deviations: Array) -> float:
    """The variance of the sum, from launches one period apart, for the period that fits best."""
    head = deviations[:_PERIOD_LAUNCHES]
    periods = np.arange(1, len(head) // 2 + 1)
    products = np.fft.irfft(np.abs(np.fft.rfft(head, 2 * len(head))) ** 2)[periods]
    squares = np.cumsum(head**2)
    misfits = squares[-1 - periods] + squares[-1] - squares[periods - 1] - 2 * products
    period = periods[np.argmin(misfits / (len(head) - periods))]
    return float(np.square(deviations[period:] - deviations[:-period]).mean() * len(deviations) / 2)
