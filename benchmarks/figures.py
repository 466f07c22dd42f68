"""What a benchmark measured, how that stands against its targets, and how it is printed."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 1000

_LEAST_FOR_INTERVAL = 5  # Fewer values give no useful interval.


class MissingError(Exception):
    """A contender, or a whole part of the benchmark, cannot run here. The message says why."""


class Target(NamedTuple):
    """`contender` is at most `limit` times `against`, or without that, at most `limit` units."""

    contender: str
    limit: float
    against: str | None = None


class Ratio(NamedTuple):
    value: float
    low: float  # This and `high` bound its 90% interval.
    high: float


@dataclass
class Measure:
    """One quantity, of which less is better. The first contender is the base of the ratios."""

    title: str
    unit: str
    targets: list[Target] = field(default_factory=list)
    values: dict[str, list[float]] = field(default_factory=dict)  # Each contender's measurements.
    missing: dict[str, str] = field(default_factory=dict)  # Why a contender has no values.
    notes: list[str] = field(default_factory=list)
    # The process that gave each value, where one process gives several.
    processes: dict[str, list[int]] = field(default_factory=dict)

    def add(self, contender: str, value: float, process: int | None = None) -> None:
        self.values.setdefault(contender, []).append(value)
        if process is not None:
            self.processes.setdefault(contender, []).append(process)

    @contextlib.contextmanager
    def noting_absence(self, contender: str) -> Iterator[None]:
        try:
            yield
        except MissingError as error:
            self.missing.setdefault(contender, str(error))

    def median(self, contender: str) -> float:
        return statistics.median(self.values[contender])

    def ratio(self, contender: str, against: str | None) -> Ratio | None:
        """Return the ratio of the medians, or None if one is missing or the base is 0 or less."""
        over, under = self.values.get(contender), self.values.get(against) if against else [1.0]
        if not over or not under or min(under) <= 0 or {contender, against} & self.missing.keys():
            return None
        random = np.random.default_rng(0)
        tops = self._resampled_medians(contender, random)
        bottoms = self._resampled_medians(against, random) if against else 1.0
        low, high = np.quantile(tops / bottoms, [0.05, 0.95])
        return Ratio(statistics.median(over) / statistics.median(under), float(low), float(high))

    def _resampled_medians(
        self, contender: str, random: np.random.Generator
    ) -> NDArray[np.float64]:
        """Bootstrap the median. Draw processes first, since the values of one process are alike."""
        values = np.array(self.values[contender])
        processes = np.array(self.processes.get(contender) or [0] * len(values))
        groups = [values[processes == each] for each in np.unique(processes)]
        medians = np.empty(_RESAMPLES)
        for index, drawn in enumerate(random.integers(len(groups), size=(_RESAMPLES, len(groups)))):
            again = [random.choice(groups[each], len(groups[each])) for each in drawn]
            medians[index] = np.median(np.concatenate(again))
        return medians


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
    contender, limit, against = target
    claim = f"{contender} <= {limit:g}" + (f"x {against}" if against else f" {measure.unit}")
    if not (ratio := measure.ratio(contender, against)):
        return f"unmeasured  {claim}"
    value, low, high = ratio
    if any(len(measure.values[n]) < _LEAST_FOR_INTERVAL for n in (contender, against) if n):
        low = high = value
    word = "met" if high <= limit else "MISSED" if low > limit else "in noise"
    interval = f" ({low:.4g} to {high:.4g})" if low < high else ""
    return f"{word:<10}  {claim}: {value:.4g}{interval}"


def lines(measure: Measure) -> list[str]:
    names = [*{**measure.values, **measure.missing}]
    width = max(map(len, names), default=0)
    return [
        f"{measure.title} ({measure.unit})",
        *(f"  {name:<{width}} {_row(measure, name, names[0])}" for name in names),
        *(f"  {note}" for note in measure.notes),
        *(f"    {verdict(measure, target)}" for target in measure.targets),
    ]
