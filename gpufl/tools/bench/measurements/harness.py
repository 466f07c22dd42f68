"""What every benchmark uses: the device, its kernels and memory, and timing with CUDA events."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpufl.device.cuda import Device, Kernel, Timestamp, compile_cubin
from gpufl.errors import GpuflError
from gpufl.tools.bench.catalog import Card, Details, Measurement, Settings
from gpufl.tools.resources import device_buffer

Step = Callable[[], object]  # A step queues work on the default stream.

_LEAST_SAMPLES, _MOST_SAMPLES = 3, 1000
_LEAST_SAMPLE_MS = 0.5  # An event's own microsecond is negligible in a sample this long.
# These two pauses scale with the length of a trial, which is --warmup plus --rep, up to a limit.
_RAISING_TRIALS, _MOST_RAISING_MS = 3, 200
_COOLING_TRIALS, _MOST_COOLING_MS = 7, 250


class WrongResultError(GpuflError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what}, so its time means nothing. Run `gpufl doctor`.")


class Timing(NamedTuple):
    step_s: float  # This is the median time of a step.
    timed_ns: tuple[int, int]  # The timed work began and ended at these Unix times.


def describe(device: Device) -> Card:
    return Card(
        name=device.name,
        uuid=device.uuid,
        capability=device.capability,
        sms=device.attribute("MULTIPROCESSOR_COUNT"),
        l2_bytes=device.attribute("L2_CACHE_SIZE"),
        memory_bytes=device.total_bytes(),
    )


def fastest(trials: dict[str, tuple[float, Timing]], details: Details) -> Measurement:
    """Return the best trial's rate. Each trial has the GB or TFLOP of one step, and its timing."""
    rates = {name: amount / timing.step_s for name, (amount, timing) in trials.items()}
    best = max(rates, key=rates.__getitem__)
    tried = {name: round(rate, 3) for name, rate in rates.items()}
    details = {"best": best, "tried": tried, **details}
    return Measurement(rates[best], details, trials[best][1].timed_ns)


class Harness:
    """Serves one benchmark. Closing `cleanup` frees the memory that the benchmark allocated."""

    def __init__(self, device: Device, settings: Settings, cleanup: contextlib.ExitStack) -> None:
        self.device, self.settings, self.cleanup = device, settings, cleanup
        self.card = describe(device)
        self._trial_ms = settings.warmup_ms + settings.rep_ms

    def kernels(self, file_name: str, *names: str, define: str | None = None) -> list[Kernel]:
        """Compile a .cu file of this folder, and return the named kernels."""
        source = Path(__file__).with_name(file_name).read_text()
        source = f"#define {define}\n{source}" if define else source
        return self.device.load(compile_cubin(source, file_name, self.device.capability), *names)

    def upload(self, data: NDArray[np.generic]) -> ctypes.c_void_p:
        address = device_buffer(self.device, data.nbytes, self.cleanup)
        self.device.write(address, data)
        return address

    def raise_clocks(self, step: Step) -> None:
        """Keep the GPU busy for a moment, since an idle one has lowered its clocks."""
        until = time.monotonic() + min(_RAISING_TRIALS * self._trial_ms, _MOST_RAISING_MS) / 1e3
        while time.monotonic() < until:
            step()
            self.device.synchronize()

    def cool_down(self) -> None:
        """Pause, so that the power that one trial drew does not throttle the next."""
        time.sleep(min(_COOLING_TRIALS * self._trial_ms, _MOST_COOLING_MS) / 1e3)

    def time(self, step: Step) -> Timing:
        """Run `step` untimed for --warmup milliseconds, and then timed for --rep."""
        # One timed step sizes the trial. The untimed step before it hides the host's launch time.
        (step_ms,) = self._samples(step, untimed=1, samples=1, steps=1)
        sample_ms = max(_LEAST_SAMPLE_MS, self.settings.rep_ms / _MOST_SAMPLES)
        steps = math.ceil(sample_ms / step_ms)
        samples = max(round(self.settings.rep_ms / (steps * step_ms)), _LEAST_SAMPLES)
        untimed = max(round(self.settings.warmup_ms / step_ms), 1)
        times_ms = self._samples(step, untimed, samples, steps)
        timed_ns = (self._idle_at_ns - round(sum(times_ms) * 1e6), self._idle_at_ns)
        return Timing(statistics.median(times_ms) / steps / 1e3, timed_ns)

    def _samples(self, step: Step, untimed: int, samples: int, steps: int) -> list[float]:
        """Return the time of each sample. All are queued first, so the GPU never waits for work."""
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
