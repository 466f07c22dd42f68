"""A GPU's telemetry and memory as counters, and its Xids as instants."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufl.device.xid_codes import explain
from gpufl.engine.memory.levels import Levels
from gpufl.engine.timeline.telemetry import TelemetrySteps
from gpufl.model.arrays import Array
from gpufl.model.series import SERIES, SLOWDOWNS, THROTTLE_REASONS

XID_CATEGORY, XID_TRACK = "xid", "Xids"
_FLAG = "0/1"
_BATCH_POINTS = 1 << 15


class Counter(NamedTuple):
    name: str
    unit: str
    time_ns: Array
    values: Array

    def batches(self) -> Iterator[tuple[Array, Array]]:
        for first in range(0, len(self.values), _BATCH_POINTS):
            part = slice(first, first + _BATCH_POINTS)
            yield self.time_ns[part], self.values[part]


class Instant(NamedTuple):
    name: str
    time_ns: int
    arguments: dict[str, int | str]


def counters_of(steps: TelemetrySteps) -> Iterator[Counter]:
    """Yield a counter for each series, and for each reason that throttled the GPU.

    A viewer's counter cannot have a gap. Where a reading is missing it falls to 0, and a second
    counter marks that time.
    """
    time_ns = steps.time_ns.clip(steps.start_ns, steps.end_ns)
    for name in steps.names:
        series, values = SERIES[name], steps.values(name)
        unread, values = np.isnan(values), np.nan_to_num(values)
        if series.unit != "mask":
            yield _changes(series.title, series.unit, time_ns, values)
        else:
            for reason in SLOWDOWNS:
                if (active := values.astype(np.int64) & THROTTLE_REASONS[reason] != 0).any():
                    yield _changes(f"Throttled by {reason}", _FLAG, time_ns, active)
        if unread.any():
            yield _changes(f"{series.title}: no reading", _FLAG, time_ns, unread)


def memory_counters(levels: Levels) -> Iterator[Counter]:
    for title, values in levels.curves.items():
        name = title if levels.pool.allocator == "pinned" else f"GPU {levels.pool.device} {title}"
        yield _changes(name, "bytes", levels.time_ns, values)


def _changes(name: str, unit: str, time_ns: Array, values: Array) -> Counter:
    """Keep the points where the value changes, and the last one to show how far the samples go."""
    kept = values != np.roll(values, 1)
    kept[[0, -1]] = True
    return Counter(name, unit, time_ns[kept], values[kept].astype(np.float64))


def xids_of(steps: TelemetrySteps) -> Iterator[Instant]:
    """Yield the Xids. One from before the first event is put at 0: viewers drop negative times."""
    for time_ns, code in steps.xids:
        meaning, side, action = explain(code)
        arguments: dict[str, int | str] = {
            "code": code,
            "likely side": side,
            "action": action,
            "scope": "on this GPU during the run; an Xid names no process",
            **({"ns before the first event": -time_ns} if time_ns < 0 else {}),
        }
        yield Instant(f"Xid {code}: {meaning}", max(time_ns, 0), arguments)
