"""Decides whether a difference between the two sides is more than noise."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, median

from gpufl.tools.diff.types import Change

_FALSE_ALARMS = 0.01  # This is the chance that any of a comparison's checks fails for no reason.
_MANY_LAUNCHES = 10


@dataclass
class Levels:
    """One quantity in each capture of each side."""

    before: Sequence[float]
    after: Sequence[float]
    variance: float = 0  # The launches give the difference between two captures this variance.
    pairs: int = 0  # That variance was estimated from this many pairs of launches.
    slack: float = 0  # This much difference is allowed on top of the variance and the drift.
    stray: float = 0  # A launch that is not repeated may be off by this much.
    # These estimates leave out less of the time, so they are noisier but miss less.
    less_trimmed: Sequence[Levels] = ()

    @property
    def run_freedom(self) -> int:
        """The degrees of freedom of `run_variance`."""
        return len(self.before) + len(self.after) - 2

    @property
    def run_variance(self) -> float:
        """The variance between the captures of one side, pooled over both sides."""
        sides = ((side, fmean(side)) for side in (self.before, self.after))
        squares = sum((level - mean) ** 2 for side, mean in sides for level in side)
        return squares / max(self.run_freedom, 1)


def summed(parts: Sequence[Levels]) -> Levels:
    """Add up quantities that cover the same captures. The sum has no slack."""
    variance = sum(part.variance for part in parts)
    # Welch and Satterthwaite: a sum's variance is known no better than its largest parts.
    doubt = sum(part.variance**2 / max(part.pairs, 1) for part in parts)
    return Levels(
        list(map(sum, zip(*(part.before for part in parts), strict=True))),
        list(map(sum, zip(*(part.after for part in parts), strict=True))),
        variance,
        round(variance**2 / doubt) if doubt else 0,
    )


class Noise:
    """Holds all the quantities of a comparison to one threshold, which rises with their number."""

    def __init__(self, checks: Iterable[Levels], floor: float) -> None:
        """`floor` is the least noise of any quantity, as a share of it."""
        known = [each for each in checks if all(each.before) and all(each.after)]
        self._floor = floor
        self._deviations = NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(len(known), 1))
        # Two or three captures often agree by luck, but not for most kernels at once.
        steady = [each for each in known if each.pairs >= _MANY_LAUNCHES] or known
        shares = [each.run_variance / fmean(each.before) ** 2 for each in steady]
        self._usual_variance = median(shares or [0])

    def change(self, levels: Levels) -> Change:
        """Return the change. A less trimmed estimate takes over if it is certain and shows more."""
        best = self._change(levels)
        for other in map(self._change, levels.less_trimmed):
            if other["beyond_noise"] and best["percent"] is not None:
                shows_more = (other["percent"] or 0) > best["percent"]
                if shows_more or not best["beyond_noise"]:
                    best = other
        return best

    def _change(self, levels: Levels) -> Change:
        before, after = fmean(levels.before), fmean(levels.after)
        if not before or not after:
            return Change(
                before=before, after=after, percent=None, noise_percent=None, beyond_noise=None
            )
        percent = round(100 * (after / before - 1), 6)
        noise = round(100 * self._margin(levels, before) / before, 6)
        return {
            "before": before,
            "after": after,
            "percent": percent,
            "noise_percent": noise,
            "beyond_noise": abs(percent) > noise,
        }

    def _margin(self, levels: Levels, before: float) -> float:
        """Return the largest difference between the sides' means that noise can explain."""
        averaging = 1 / len(levels.before) + 1 / len(levels.after)
        launches = self._widened(levels.pairs + 2) * math.sqrt(levels.variance / 2 * averaging)
        runs, stray = 0.0, levels.stray
        if freedom := levels.run_freedom:
            variance = max(levels.run_variance, self._usual_variance * before**2)
            runs = self._deviations * (1 + 1 / freedom) * math.sqrt(variance * averaging)
        if min(len(levels.before), len(levels.after)) > 1:
            # The reruns show whether this very launch strays.
            stray = min(stray, self._widened(freedom) * math.sqrt(levels.run_variance * averaging))
        return math.hypot(max(launches, runs), stray, self._floor * before, levels.slack)

    def _widened(self, freedom: int) -> float:
        """Return Student's t for the same chance, by Wallace's approximation."""
        exponent = self._deviations**2 * (freedom - 1.5) / (freedom - 1) ** 2
        return math.sqrt(freedom * math.expm1(exponent))
