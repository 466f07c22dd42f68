"""The geometry of the roofline's plot: operations per second over operations per byte."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpufl.reporters.picks import Entry
from gpufl.reporters.roofline import label

# A y is in pixels. An x is a percentage of the plot's width, so that the plot fits any screen.
HEIGHT = 400
TOP, BOTTOM = 12, HEIGHT - 40
_MOST_POINTS, _MOST_LABELS, _MOST_CARDS, _MOST_TICKS = 200, 12, 2, 9
_LINE_HEIGHT = 13
_LETTER_WIDTH = 2.2  # on a phone, where names need the most room


class Point(NamedTuple):
    x: float
    y: float
    bound: str
    name: str | None  # where there is room for it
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
    """Logarithmic, over whole decades."""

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


def plots(summary: Entry) -> list[Plot]:
    entries = [each for each in (summary["roofline"] or {}).get("ranges", ()) if each["bound"]]
    cards = list(dict.fromkeys(each["gpu"] for each in entries if each["flops"]))
    return [_plot(card, [e for e in entries if e["gpu"] == card]) for card in cards[:_MOST_CARDS]]


def _ceilings(entries: Sequence[Entry]) -> dict[str, tuple[float, bool]]:
    """By name, each one's TFLOP/s and whether it is a peak: one of each for a type."""
    found: dict[tuple[str, bool], tuple[str, float]] = {}
    for each in entries:
        roof, light = each["ceilings"], each["speed_of_light"]
        kind = roof["kind"].removeprefix("matrix_")
        origin = "measured" if roof["tflops_source"] == "arch" else "rated"
        found.setdefault((kind, False), (f"{kind} {origin}", roof["tflops"]))
        if peak := light["peak_tflops"]:
            unit = "MMA" if roof["kind"].startswith("matrix") and kind != "fp32" else "FMA"
            name = f"{kind} peak {unit}, {light['clock_mhz']:,} MHz"
            found.setdefault((kind, True), (name, peak))
    return {f"{name}: {rate:,.4g}": (rate, key[1]) for key, (name, rate) in found.items()}


def _plot(card: str, entries: Sequence[Entry]) -> Plot:
    drawn = [each for each in entries if each["flops"]][:_MOST_POINTS]
    places = [(e["flops"] / e["bytes"], e["flops"] / e["own_ns"] / 1e3) for e in drawn]
    ceilings, slope = _ceilings(drawn), drawn[0]["ceilings"]["gbps"] / 1e3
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
        point = Point(x(intensity), y(rate), each["bound"], each["path"][-1][:24], title)
        has_room = len(points) < _MOST_LABELS and not any(_collide(point, p) for p in points)
        points.append(point if has_room else point._replace(name=None))
    return Plot(card, x.ticks(), y.ticks(), roofs, points, len(entries) - len(drawn))


def _collide(one: Point, other: Point) -> bool:
    """Return whether the names of the two points would overlap."""
    reach = _LETTER_WIDTH * (len(one.name or "") + len(other.name or "")) / 2
    return abs(one.y - other.y) < _LINE_HEIGHT and abs(one.name_x - other.name_x) < reach
