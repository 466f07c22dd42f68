"""A rate's share of the peak, at the SM clock that was sampled while it was measured."""

from __future__ import annotations

from typing import Any

from gpufl.device import peaks
from gpufl.device.identity import Gpu
from gpufl.device.sampler import Sampler
from gpufl.tools.bench.catalog import Card, Measurement

NO_CLOCK = "no clock"


class ClockLog:
    """For one benchmark. With no `gpu`, it stays empty."""

    def __init__(self, gpu: Gpu | None) -> None:
        self._sampler = Sampler([gpu] if gpu else [], ["sm_clock"])
        self._samples: list[tuple[int, float]] = []

    def sample(self) -> None:
        for reading in self._sampler.read():
            if mhz := reading.values["sm_clock"]:
                self._samples.append((reading.time_ns, mhz))

    def between(self, first_ns: int, last_ns: int) -> list[float]:
        return [mhz for time_ns, mhz in self._samples if first_ns <= time_ns <= last_ns]


def share_of_peak(key: str, measured: Measurement, card: Card, log: ClockLog) -> dict[str, Any]:
    clocks = log.between(*measured.timed_ns) if measured.timed_ns else []
    rate = peaks.peak_rate(card.name, card.capability, key)
    share: dict[str, Any] = {"ops_per_clock_per_sm": rate, "clock_samples": len(clocks)}
    if clocks:
        # The highest: a reading trails the clock, and one that is too low would flatter the rate.
        share |= {"clock_mhz": max(clocks), "lowest_clock_mhz": min(clocks)}
    if isinstance(rate, str) or not clocks:
        return {"status": rate if isinstance(rate, str) else NO_CLOCK, **share}
    peak = peaks.peak_tflops(rate, card.sms, max(clocks))
    percent = round(100 * measured.value / peak, 1)
    status = "faulty" if percent > 100 else "ok"
    return {"status": status, "percent": percent, "peak_tflops": round(peak, 3), **share}
