"""What a benchmark measures with: the device, its kernels and memory, and a stopwatch."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gpufl.device.cuda import Device, Timestamp, compile_cubin
from gpufl.errors import GpuflError
from gpufl.tools.bench.catalog import Card, Measurement, Options
from gpufl.tools.load.workload import allocate_until

Step = Callable[[], object]  # queues work on the default stream

_LEAST_SAMPLES, _MOST_SAMPLES = 3, 1000
_LEAST_SAMPLE_MS = 0.5  # beside which the microsecond that an event takes is nothing
_WAKING_BURSTS, _MOST_WAKING_MS = 3, 200
_RESTING_BURSTS, _MOST_RESTING_MS = 7, 250


class WrongResultError(GpuflError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what}, so its time means nothing. Run `gpufl doctor`.")


class Burst(NamedTuple):
    step_s: float  # the median
    timed_ns: tuple[int, int]


def describe(device: Device) -> Card:
    major, minor = (device.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    sms, l2_bytes = map(device.attribute, ("MULTIPROCESSOR_COUNT", "L2_CACHE_SIZE"))
    return Card(device.name, device.uuid, f"{major}.{minor}", sms, l2_bytes, device.total_bytes())


def fastest(trials: dict[str, tuple[float, Burst]], **details: object) -> Measurement:
    """Each trial has the amount that one of its steps does, in the numerator of the unit."""
    rates = {name: amount / burst.step_s for name, (amount, burst) in trials.items()}
    best = max(rates, key=rates.__getitem__)
    tried = {name: round(rate, 3) for name, rate in rates.items()}
    details = {"best": best, "tried": tried, **details}
    return Measurement(rates[best], details, trials[best][1].timed_ns)


class Rig:
    """For one benchmark. Closing `held` frees its memory."""

    def __init__(self, device: Device, options: Options, held: contextlib.ExitStack) -> None:
        self.device, self.options, self.held = device, options, held
        self.card = describe(device)
        self._burst_ms = options.warmup_ms + options.rep_ms

    def kernels(self, file_name: str, *names: str, define: str | None = None) -> list[Any]:
        source = Path(__file__).with_name(file_name).read_text()
        source = f"#define {define}\n{source}" if define else source
        return self.device.load(compile_cubin(source, file_name, self.device.architecture), *names)

    def upload(self, data: Any) -> ctypes.c_void_p:
        address = allocate_until(self.held, self.device, data.nbytes)
        self.device.write(address, data)
        return address

    def wake(self, step: Step) -> None:
        """Raises the clocks of a GPU that was idle."""
        until = time.monotonic() + min(_WAKING_BURSTS * self._burst_ms, _MOST_WAKING_MS) / 1e3
        while time.monotonic() < until:
            step()
            self.device.synchronize()

    def rest(self) -> None:
        """So that one trial is not held back by the power that the last one drew."""
        time.sleep(min(_RESTING_BURSTS * self._burst_ms, _MOST_RESTING_MS) / 1e3)

    def time(self, step: Step) -> Burst:
        # The first of the two hides the host's time to queue the second.
        (step_ms,) = self._samples(step, untimed=1, samples=1, steps=1)
        sample_ms = max(_LEAST_SAMPLE_MS, self.options.rep_ms / _MOST_SAMPLES)
        steps = math.ceil(sample_ms / step_ms)
        samples = max(round(self.options.rep_ms / (steps * step_ms)), _LEAST_SAMPLES)
        untimed = max(round(self.options.warmup_ms / step_ms), 1)
        times_ms = self._samples(step, untimed, samples, steps)
        timed_ns = (self._idle_at_ns - round(sum(times_ms) * 1e6), self._idle_at_ns)
        return Burst(statistics.median(times_ms) / steps / 1e3, timed_ns)

    def _samples(self, step: Step, untimed: int, samples: int, steps: int) -> list[float]:
        """All is queued before anything is awaited, so the GPU does not wait for the host."""
        for _ in range(untimed):
            step()
        marks = [Timestamp()]
        for _ in range(samples):
            for _ in range(steps):
                step()
            marks.append(Timestamp())
        self.device.synchronize()
        self._idle_at_ns = time.time_ns()
        times_ms = [end.ms_since(start) for start, end in itertools.pairwise(marks)]
        for mark in marks:
            mark.destroy()
        if not min(times_ms) > 0:
            raise WrongResultError("The GPU's timer stood still during the work")
        return times_ms
