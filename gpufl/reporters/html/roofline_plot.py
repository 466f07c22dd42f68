"""The geometry of the roofline's plot: operations per second over operations per byte."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpufl.sections.roofline import Keys, RooflineRange, label

# A y is in pixels. An x is a percentage of the plot's width, so that the plot fits any screen.
HEIGHT = 400
TOP, BOTTOM = 12, HEIGHT - 40
_MOST_POINTS, _MOST_LABELS, _MOST_CARDS, _MOST_TICKS = 200, 12, 2, 9
_LINE_HEIGHT = 13
_LETTER_WIDTH = 2.2  # as on a phone, where names take the most of the width


class Point(NamedTuple):
    x: float
    y: float
    bound: str
    name: str | None  # None where there is no room for it
    title: str

    @property
    def name_x(self) -> float:
        """Return the middle of the name, which is under the point unless it would stick out."""
        reach = _LETTER_WIDTH * len(self.name or "") / 2
        return round(min(max(self.x, reach), 100 - reach), 2)


class Roof(NamedTuple):
    points: str
    is_peak: bool
    name: str
    name_y: float


class Plot(NamedTuple):
    card: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    roofs: list[Roof]
    points: list[Point]
    unplotted: int


class _Axis:
    """Maps values to positions on a logarithmic scale that spans whole decades."""

    def __init__(self, values: Iterable[float], first: float, last: float) -> None:
        powers = [math.log10(value) for value in values]
        self._low, self._high = math.floor(min(powers) - 0.1), math.ceil(max(powers) + 0.1)
        self._first, self._length = first, last - first
        self.least, self.most = 10.0**self._low, 10.0**self._high

    def __call__(self, value: float) -> float:
        part = (math.log10(value) - self._low) / (self._high - self._low)
        return round(self._first + self._length * part, 2)

    def ticks(self) -> list[tuple[float, str]]:
        step = math.ceil((self._high - self._low + 1) / _MOST_TICKS)
        powers = range(self._low, self._high + 1, step)
        return [(self(10.0**p), f"{10.0**p:,g}" if abs(p) < 5 else f"1e{p}") for p in powers]


def plots(summary: Keys) -> list[Plot]:
    """Return a plot for each of the first cards that ran ranges with declared operations."""
    ranges = summary["roofline"]["ranges"] if summary["roofline"] else []
    entries = [each for each in ranges if each["bound"]]
    cards = list(dict.fromkeys(each["gpu"] for each in entries if each["flops"]))
    return [_plot(card, [e for e in entries if e["gpu"] == card]) for card in cards[:_MOST_CARDS]]


def _ceilings(entries: Sequence[RooflineRange]) -> dict[str, tuple[float, bool]]:
    """Return each ceiling's TFLOP/s and whether it is a peak, by its label.

    A data type gets one roof, which is measured or rated, and one peak at the clock that it ran at.
    """
    found: dict[tuple[str, bool], tuple[str, float]] = {}
    for each in entries:
        roof, light = each["ceilings"], each["speed_of_light"]
        if not (roof["kind"] and roof["tflops"]):
            continue
        kind = roof["kind"].removeprefix("matrix_")
        origin = "measured" if roof["tflops_source"] == "arch" else "rated"
        found.setdefault((kind, False), (f"{kind} {origin}", roof["tflops"]))
        if light and (peak := light["peak_tflops"]):
            unit = "MMA" if roof["kind"].startswith("matrix") and kind != "fp32" else "FMA"
            name = f"{kind} peak {unit}, {light['clock_mhz']:,} MHz"
            found.setdefault((kind, True), (name, peak))
    return {f"{name}: {rate:,.4g}": (rate, key[1]) for key, (name, rate) in found.items()}


def _plot(card: str, entries: Sequence[RooflineRange]) -> Plot:
    drawn = [each for each in entries if each["flops"]][:_MOST_POINTS]
    # Only a range with its bytes and a memory ceiling has a bound, so neither is null here.
    places = [(e["flops"] / (e["bytes"] or 1), e["flops"] / e["own_ns"] / 1e3) for e in drawn]
    ceilings, slope = _ceilings(drawn), (drawn[0]["ceilings"]["gbps"] or 1) / 1e3
    rates = [rate for rate, _ in ceilings.values()]
    x = _Axis([*(at for at, _ in places), *(rate / slope for rate in rates)], 0, 100)
    y = _Axis([*(at for _, at in places), *rates], BOTTOM, TOP)

    roofs, name_y = [], -math.inf
    for name, (rate, is_peak) in sorted(ceilings.items(), key=lambda each: -each[1][0]):
        foot = max(x.least, y.least / slope)
        corners = [(foot, foot * slope), (rate / slope, rate), (x.most, rate)]
        line = [(x.least, rate), (x.most, rate)] if is_peak else corners
        name_y = max(y(rate), name_y + _LINE_HEIGHT)
        roofs.append(Roof(" ".join(f"{x(a)},{y(b)}" for a, b in line), is_peak, name, name_y))

    points: list[Point] = []
    for each, (intensity, rate) in zip(drawn, places, strict=True):
        title = (
            f"{label(each)}: {each['bound']}, {rate:,.3g} TFLOP/s at {intensity:,.3g} FLOP/B, "
            f"{each['roofline_share']:.0%} of its roofline"
        )
        # An operator's shapes would not fit beside its name.
        name = each["path"][-1].partition(" ")[0] if each["operator"] else each["path"][-1]
        point = Point(x(intensity), y(rate), each["bound"] or "", name[:24], title)
        has_room = len(points) < _MOST_LABELS and not any(_collide(point, p) for p in points)
        points.append(point if has_room else point._replace(name=None))
    return Plot(card, x.ticks(), y.ticks(), roofs, points, len(entries) - len(drawn))


def _collide(one: Point, other: Point) -> bool:
    """Return whether the names of the two points would overlap."""
    reach = _LETTER_WIDTH * (len(one.name or "") + len(other.name or "")) / 2
    return abs(one.y - other.y) < _LINE_HEIGHT and abs(one.name_x - other.name_x) < reach
