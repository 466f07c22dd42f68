"""Samples a GPU while the regimes run, and averages each series over a phase."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

from gpufl.device import identity
from gpufl.device.sampler import Sampler
from gpufl.errors import GpuflError
from gpufl.model.series import parse_series

_SERIES = parse_series(
    "gpm utilization memory_utilization memory_used power temperature clocks pcie nvlink".split()  # noqa: SIM905
)
_INTERVAL_S = 0.125
_LEAST_SAMPLES = 2
# The start of a phase is left out. NVML averages some series over up to a second of its own.
_SETTLING_S = 0.25
_LAGGING_S = {"utilization": 1.5, "memory_utilization": 1.5, "power": 1.5}


class Seen(NamedTuple):
    means: dict[str, float | None]
    absent: frozenset[str] = frozenset()  # the series that this GPU does not have
    error: str | None = None


class _Sample(NamedTuple):
    since: float  # a difference reaches back to the reading before
    until: float
    values: dict[str, float | None]


def nvml_gpu(ordinal: int) -> identity.Gpu:
    for gpu in identity.cuda_gpus(identity.machine_gpus()):
        if gpu.cuda_device == ordinal:
            return gpu
    raise GpuflError(f"NVML does not list CUDA's device {ordinal}. Check `nvidia-smi`.")


def nothing_seen(reason: str) -> Seen:
    return Seen(dict.fromkeys(_SERIES), error=reason)


class Telemetry:
    def __init__(self, ordinal: int) -> None:
        self._sampler = Sampler([nvml_gpu(ordinal)], _SERIES)
        self._samples: list[_Sample] = []
        self._absent: frozenset[str] = frozenset()
        self._error: str | None = None
        self._began = time.monotonic()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        since = time.monotonic()
        while True:
            asked = time.monotonic()
            (reading,) = self._sampler.read()
            self._samples.append(_Sample(since, time.monotonic(), reading.values))
            self._absent, self._error, since = reading.absent, reading.error or self._error, asked
            if self._closed.wait(_INTERVAL_S):
                return self._sampler.close()

    def begin_phase(self) -> None:
        self._began, self._samples, self._error = time.monotonic(), [], None

    def end_phase(self) -> Seen:
        samples = self._samples[:]
        error = self._error and f"NVML failed: {self._error}. Check `nvidia-smi`."
        return Seen({name: self._mean(name, samples) for name in _SERIES}, self._absent, error)

    def _mean(self, name: str, samples: list[_Sample]) -> float | None:
        settled_at = self._began + _LAGGING_S.get(name, _SETTLING_S)
        weighed = [
            (sample.until - sample.since, value)
            for sample in samples
            if sample.since >= settled_at and (value := sample.values[name]) is not None
        ]
        if len(weighed) < _LEAST_SAMPLES:
            return None
        total = sum(seconds * value for seconds, value in weighed)
        return round(total / sum(seconds for seconds, _ in weighed), 2)
