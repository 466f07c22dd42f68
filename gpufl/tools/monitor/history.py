"""What the live view remembers of a GPU."""

from __future__ import annotations

from gpufl.device.identity import Gpu
from gpufl.device.sampler import Reading, limits
from gpufl.model.series import SERIES
from gpufl.tools.monitor.words import is_slowed

_KEPT = 500  # ticks, which is wider than any chart
# A link's chart grows with its peak, but not from so low that idle chatter fills it.
_LEAST_RATE = 2**30


class History:
    def __init__(self, gpu: Gpu) -> None:
        self.limits = limits(gpu)
        self.latest = Reading(gpu, 0, {})
        self.values: dict[str, list[float | None]] = {name: [] for name in SERIES}
        self.last_xid: int | None = None

    def add(self, reading: Reading) -> None:
        self.latest = reading
        charted = dict(reading.values)
        if (mask := charted.get("throttle_reasons")) is not None:
            charted["throttle_reasons"] = is_slowed(mask)
        # A series that is off gets gaps, so that all charts keep one time axis.
        for name, values in self.values.items():
            values.append(charted.get(name))
            if len(values) > 2 * _KEPT:
                del values[:_KEPT]

    def peak(self, name: str, ticks: int) -> float:
        return max(filter(None, self.values[name][-ticks:]), default=0)

    def top(self, name: str, ticks: int) -> float:
        """The value that fills a chart of so many ticks."""
        unit = SERIES[name].unit
        if unit in ("%", "C"):
            return 100
        known = {
            "memory_used": self.limits.memory_total_mib,
            "memory_free": self.limits.memory_total_mib,
            "power": self.latest.values.get("power_limit"),
            "sm_clock": self.limits.max_sm_clock_mhz,
            "memory_clock": self.limits.max_memory_clock_mhz,
        }.get(name)
        return known or max(self.peak(name, ticks), _LEAST_RATE if unit == "B/s" else 1)
