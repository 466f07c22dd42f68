"""The timeline's telemetry and memory: a bounded number of steps, which keep their extremes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypedDict

import numpy as np

from gpufl.device.xid_codes import explain
from gpufl.engine.memory.levels import Levels, memory_levels
from gpufl.engine.selection import SelectedCapture, origin_ns
from gpufl.engine.timeline.layout import FARTHEST_NS
from gpufl.engine.timeline.telemetry import MEANS, TelemetrySteps, telemetry_steps
from gpufl.engine.timeline.tracks import MOST_TRACKS
from gpufl.model.arrays import Array
from gpufl.model.series import SERIES, SLOWDOWNS, THROTTLE_REASONS
from gpufl.model.verdict import counted
from gpufl.reporters.html.packing import scaled

MOST_VALUES = 400_000
_MOST_POOLS, _MOST_LEVELS = 32, 100_000  # These limit the curves of memory.
_MOST_XIDS = 10_000
_LARGEST = 2**52  # The script's numbers are doubles.
_PARTS = {"%": 10}  # Only integers are packed, so a percentage is packed in tenths.
_HOTTEST_C = 100
_LIMITS = {
    "memory_used": "memory_total_mib",
    "memory_free": "memory_total_mib",
    "sm_clock": "max_sm_clock_mhz",
    "memory_clock": "max_memory_clock_mhz",
}
_FIRST = ("sm_active", "tensor_active", "dram_active", "utilization", "power", "sm_clock")
_BY_IMPORTANCE = list(dict.fromkeys((*_FIRST, "memory_used", "temperature", *SERIES)))


class _Lane(TypedDict):
    series: int  # An index into _BY_IMPORTANCE, which the curves of memory follow.
    scale: tuple[float, float]
    flat: int | None  # The value of a series that never changes, which then has no steps.


class _Gpu(TypedDict):
    device: int
    period: list[int]
    steps: int
    stride: int  # How many samples share a step.
    lanes: list[_Lane]
    xids: list[tuple[int, int]]
    isMemory: bool  # Its lanes are an allocator's levels, which are always shown.


class _Series(TypedDict):
    title: str
    unit: str
    parts: int
    isMean: bool


class _Telemetry(TypedDict):
    gpus: list[_Gpu]
    series: list[_Series]
    reasons: dict[str, int]
    slowdowns: int
    codes: dict[int, dict[str, str]]


@dataclass
class Thinned:
    """The data that script/timeline/telemetry.js reads, and notes on what was left out of it."""

    value: _Telemetry | None
    columns: dict[str, Array]
    notes: list[str]


class TimelineTelemetry:
    def __init__(self, view: SelectedCapture) -> None:
        found = telemetry_steps(view, origin_ns(view.whole))
        self.gpus, self._left_out = found[:MOST_TRACKS], len(found[MOST_TRACKS:])
        self._lanes = [list(_lanes(steps)) for steps in self.gpus]
        pools = list(islice(memory_levels(view, origin_ns(view.whole)), _MOST_POOLS + 1))
        self._has_more_pools = bool(pools[_MOST_POOLS:])
        # All lanes of memory share one scale, on which a tiny pool would show as nothing.
        self._most_bytes = min(max(map(_highest, pools), default=0), _LARGEST)
        least = self._most_bytes / 100
        self.memory = [each for each in pools[:_MOST_POOLS] if _highest(each) >= least]

    def thin(self, scale: float) -> Thinned:
        """Merge neighbouring samples until the values fit the limits, multiplied by `scale`."""
        if not self.gpus and not self.memory:
            return Thinned(None, {}, [])
        varying = sum(lane["flat"] is None for lanes in self._lanes for lane in lanes)
        most_steps = scaled(MOST_VALUES // max(varying + len(self.gpus), 1), scale)
        most_xids = scaled(_MOST_XIDS // max(sum(bool(each.xids) for each in self.gpus), 1), scale)
        gpus: list[_Gpu] = []
        ticks, cells = [], [np.zeros((3, 0), np.int64)]
        for steps, lanes in zip(self.gpus, self._lanes, strict=True):
            stride, firsts = _strides(len(steps.time_ns), most_steps)
            times = steps.time_ns[firsts].clip(-FARTHEST_NS, FARTHEST_NS)
            ticks.append(np.diff(times, prepend=0))
            names = (_BY_IMPORTANCE[lane["series"]] for lane in lanes if lane["flat"] is None)
            cells += [_extremes(steps, name, firsts) for name in names]
            gpus.append(
                {
                    "device": steps.track.device,
                    "period": [steps.start_ns, steps.end_ns],
                    "steps": len(firsts),
                    "stride": stride,
                    "lanes": lanes,
                    "xids": _some_xids(steps.xids, most_xids),
                    "isMemory": False,
                }
            )
        notes, series = list(self._notes(gpus)), list(map(_described, _BY_IMPORTANCE))
        for levels in self.memory:
            stride, firsts = _strides(
                len(levels.time_ns), scaled(_MOST_LEVELS // len(self.memory), scale)
            )
            ticks.append(np.diff(levels.time_ns[firsts].clip(max=FARTHEST_NS), prepend=0))
            gpus.append(_pool(levels, len(firsts), stride, len(series), self._most_bytes))
            for title, values in levels.curves.items():
                series.append({"title": title, "unit": "B", "parts": 1, "isMean": False})
                high, low = (
                    each.reduceat(values.clip(0, _LARGEST), firsts)
                    for each in (np.maximum, np.minimum)
                )
                cells.append(np.stack([high, high - low, np.zeros_like(high)]))
        value: _Telemetry = {
            "gpus": gpus,
            "series": series,
            "reasons": THROTTLE_REASONS,
            "slowdowns": sum(THROTTLE_REASONS[reason] for reason in SLOWDOWNS),
            "codes": {code: explain(code)._asdict() for gpu in gpus for _, code in gpu["xids"]},
        }
        high, spread, unread = np.concatenate(cells, axis=1)
        columns = {
            "tick": np.concatenate(ticks),
            "highStep": np.diff(high, prepend=0),
            "spread": spread,
            "unread": unread,
        }
        return Thinned(value, columns, notes)

    def _notes(self, gpus: list[_Gpu]) -> Iterator[str]:
        if (stride := max((gpu["stride"] for gpu in gpus), default=1)) > 1:
            yield (
                f"Up to {stride:,} telemetry samples share a step, which shows their lowest and "
                "highest value and all their throttle reasons."
            )
        heard = sum(len(steps.xids) for steps in self.gpus)
        if unmarked := heard - sum(len(gpu["xids"]) for gpu in gpus):
            yield f"There was no room for {unmarked:,} of {counted(heard, 'Xid')}."
        if self._left_out:
            yield f"The telemetry of {counted(self._left_out, 'GPU')} had no place."
        if self._has_more_pools:
            yield f"Memory is shown for the first {_MOST_POOLS} allocators."


def _strides(count: int, most_steps: int) -> tuple[int, Array]:
    """Return how many samples share a step, and each step's first. The last sample stays apart."""
    stride = max(-(-(count - 1) // most_steps), 1)
    return stride, np.append(np.arange(0, count - 1, stride), count - 1)[:count]


def _highest(levels: Levels) -> int:
    return max(int(each.max()) for each in levels.curves.values())


def _pool(levels: Levels, steps: int, stride: int, first_series: int, most_bytes: int) -> _Gpu:
    scale = 0.0, float(most_bytes)
    series = range(first_series, first_series + len(levels.curves))
    return {
        "device": levels.pool.device,
        "period": levels.time_ns[[0, -1]].clip(max=FARTHEST_NS).tolist(),
        "steps": steps,
        "stride": stride,
        "lanes": [{"series": at, "scale": scale, "flat": None} for at in series],
        "xids": [],
        "isMemory": True,
    }


def _described(name: str) -> _Series:
    title, unit = SERIES[name].title, SERIES[name].unit
    return {"title": title, "unit": unit, "parts": _PARTS.get(unit, 1), "isMean": name in MEANS}


def _packable(steps: TelemetrySteps, name: str) -> Array:
    """Return the series as whole numbers that the script can hold, with NaN for no reading."""
    values: Array = np.rint(steps.values(name) * _PARTS.get(SERIES[name].unit, 1))
    if SERIES[name].unit == "mask":
        # The script's `&` sees only 32 bits, so the lowest unknown bit stands for all of them.
        lowest = -THROTTLE_REASONS["unknown"]
        values = np.where(values >= lowest, values % lowest + lowest, values)
    return values.clip(0, _LARGEST)


def _lanes(steps: TelemetrySteps) -> Iterator[_Lane]:
    for at, name in enumerate(_BY_IMPORTANCE):
        if name in steps.names:
            values = _packable(steps, name)
            flat = int(values[0]) if (values == values[0]).all() else None
            yield {"series": at, "scale": _scale(steps, name), "flat": flat}


def _scale(steps: TelemetrySteps, name: str) -> tuple[float, float]:
    """Return the axis: from 0 to the card's limit or the run's peak, whatever is selected."""
    series, unit = steps.track.series, SERIES[name].unit
    if unit == "%":
        return 0, 100
    limit = _HOTTEST_C if unit == "C" else getattr(steps.track.gpu, _LIMITS.get(name, ""), 0) or 0
    if name == "power" and "power_limit" in series:
        limit = np.fmax.reduce(series["power_limit"], initial=0)
    # Energy counts from the driver's start, so an axis from 0 would show no change.
    least = np.nanmin(series[name]) if name == "energy" else 0
    return float(least), float(max(limit, np.nanmax(series[name])))


def _extremes(steps: TelemetrySteps, name: str, firsts: Array) -> Array:
    """Return three rows with an entry for each step, which begins at a sample of `firsts`.

    They hold the step's highest value or -1, how far below that its lowest value is, and whether
    any of its readings is missing.
    """
    values = _packable(steps, name)
    unread = np.isnan(values)
    if SERIES[name].unit == "mask":
        masks = np.nan_to_num(values).astype(np.int64)
        high = low = np.bitwise_or.reduceat(masks, firsts)
    else:
        high, low = np.fmax.reduceat(values, firsts), np.fmin.reduceat(values, firsts)
    empty = np.logical_and.reduceat(unread, firsts)
    columns = np.where(empty, -1, high), np.where(empty, 0, high - low)
    return np.array([*columns, np.logical_or.reduceat(unread, firsts)], np.int64)


def _some_xids(xids: list[tuple[int, int]], most: int) -> list[tuple[int, int]]:
    """Return `most` Xids or fewer. The first of each code is kept before any repeat."""
    first_of = {code: at for at, (_, code) in reversed(list(enumerate(xids)))}
    by_need = sorted(range(len(xids)), key=lambda at: first_of[xids[at][1]] != at)
    return [xids[at] for at in sorted(by_need[:most])]
