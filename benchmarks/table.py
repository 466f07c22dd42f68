"""Prints a measure: medians, spread, ratios, and the verdict on each target."""

from __future__ import annotations

import numpy as np

from benchmarks.figures import Measure, Ratio, Target

_LEAST_FOR_INTERVAL = 5  # Fewer values give no useful interval.


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")


def _row(measure: Measure, name: str, base: str) -> str:
    if name in measure.missing:
        return f"missing: {measure.missing[name]}"
    values = measure.values[name]
    low, high = np.quantile(values, [0.25, 0.75])
    ratio = measure.ratio(name, base)
    spread = f"{_number(low)} to {_number(high)}" if len(values) > 1 else ""
    times = f"{ratio.value:#.4g}x" if ratio and name != base else ""
    return f"{_number(measure.median(name)):>8}  {spread:<18} n={len(values):<4} {times}".rstrip()


def verdict(measure: Measure, target: Target) -> str:
    """A ratio whose interval holds the limit has not been shown to be on either side of it."""
    ratio = measure.ratio(target.contender, target.against)
    limit = (
        f"{target.limit:g}x {target.against}"
        if target.against
        else f"{target.limit:g} {measure.unit}"
    )
    claim = f"{target.contender} <= {limit}"
    if not ratio:
        return f"unmeasured  {claim}"
    if any(
        len(measure.values[name]) < _LEAST_FOR_INTERVAL
        for name in (target.contender, target.against)
        if name
    ):
        ratio = Ratio(ratio.value, ratio.value, ratio.value)
    word = (
        "met"
        if ratio.high <= target.limit
        else "MISSED"
        if ratio.low > target.limit
        else "in noise"
    )
    interval = f" ({ratio.low:.4g} to {ratio.high:.4g})" if ratio.low < ratio.high else ""
    return f"{word:<10}  {claim}: {ratio.value:.4g}{interval}"


def lines(measure: Measure) -> list[str]:
    names = [*{**measure.values, **measure.missing}]
    width = max(map(len, names), default=0)
    return [
        f"{measure.title} ({measure.unit})",
        *(f"  {name:<{width}} {_row(measure, name, names[0])}" for name in names),
        *(f"  {note}" for note in measure.notes),
        *(f"    {verdict(measure, target)}" for target in measure.targets),
    ]
