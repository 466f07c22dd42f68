"""Read the chosen series of several GPUs. A GPU or a query that fails does not affect the rest."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import pynvml

from gpufl.device import nvml, queries
from gpufl.device.identity import Gpu
from gpufl.device.queries import GPM_LEAST_GAP_S, Gpm
from gpufl.device.xids import Xid
from gpufl.model.series import GPM

_ANSWER_LIMIT_S = 2.0


class Reading(NamedTuple):
    gpu: Gpu
    time_ns: int  # This is Unix time.
    values: dict[str, float | None]  # Every chosen series has an entry, in order.
    absent: frozenset[str] = frozenset()  # This GPU does not have these series.
    error: str | None = None  # This says why other values are None, as in "GPU is lost".


class Tick(NamedTuple):
    """The readings and the Xids of one sampling interval."""

    readings: Sequence[Reading]  # Each GPU has one, and their order never changes.
    xids: Sequence[Xid]
    xids_unavailable: Collection[str | None]  # These are the UUIDs of cards that report no Xids.

    def xid_codes(self, gpu: Gpu) -> list[int] | None:
        """Return the codes of the GPU's Xids, or None if it cannot report any."""
        if gpu.card_uuid in self.xids_unavailable:
            return None
        return [xid.code for xid in self.xids if xid.concerns(gpu)]


class Limits(NamedTuple):
    memory_total_mib: int | None
    max_sm_clock_mhz: int | None
    max_memory_clock_mhz: int | None


def limits(gpu: Gpu) -> Limits:
    if gpu.handle is None:
        return Limits(None, None, None)
    memory = nvml.ask(queries.memory, gpu)
    sm_clock, memory_clock = (
        nvml.ask(pynvml.nvmlDeviceGetMaxClockInfo, gpu.card_handle, clock)
        for clock in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)
    )
    return Limits(memory and memory.total >> 20, sm_clock, memory_clock)


class _GpuReader:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._gpm, self._queries = gpu, Gpm(gpu), queries.new_queries()
        self._absent: set[str] = set()
        self._thread: threading.Thread | None = None
        self._reading: Reading | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def begin(self, series: Sequence[str]) -> bool:
        """Start a reading, unless the GPU is lost or still blocked in the previous one.

        It runs on its own thread, since a failing GPU can block a call for minutes.
        """
        if self._gpu.handle is None or self.is_busy:
            return False
        self._reading = None
        self._thread = threading.Thread(target=self._read, args=(series,), daemon=True)
        self._thread.start()
        return True

    def result(self, series: Sequence[str], deadline: float | None) -> Reading:
        """Wait for the reading until `deadline`, which is None if no reading was started."""
        if deadline is not None and self._thread:
            self._thread.join(max(deadline - time.monotonic(), 0))
            if self._reading:
                return self._reading
        error = "GPU is lost" if self._gpu.handle is None else "GPU does not answer"
        absent = frozenset(self._absent)
        return Reading(self._gpu, time.time_ns(), dict.fromkeys(series), absent, error)

    def stop_gpm(self) -> None:
        with contextlib.suppress(pynvml.NVMLError):
            self._gpm.close()

    def _read(self, series: Sequence[str]) -> None:
        wanted, time_ns = set(series) - self._absent, time.time_ns()
        errors: list[str] = []

        def fail(error: pynvml.NVMLError, names: Sequence[str]) -> None:
            if error.value in nvml.PERMANENT_ERRORS:
                self._absent.update(names)
            else:
                errors.append(nvml.describe(error))

        # While GPM is on it also gives the link rates, for the whole interval and without a wait.
        found: dict[str, float | None] = {}
        try:
            if wanted.isdisjoint(GPM):
                self.stop_gpm()
            elif (metrics := self._gpm.read()) is not None:
                found.update(metrics)
                self._absent.update(set(GPM) - set(metrics))
        except pynvml.NVMLError as error:
            fail(error, GPM)
        for names, query in self._queries.items():
            if not wanted.isdisjoint(name for name in names if name not in found):
                try:
                    found.update(zip(names, query(self._gpu), strict=True))
                except pynvml.NVMLError as error:
                    fail(error, names)
        values = {name: found.get(name) for name in series}
        absent = frozenset(self._absent)
        self._reading = Reading(self._gpu, time_ns, values, absent, next(iter(errors), None))


class Sampler:
    """Reads several GPUs in parallel. It is not thread-safe.

    It calls GPM only while a GPM series is chosen, since DCGM may share those counters.
    """

    def __init__(self, gpus: Sequence[Gpu], series: Sequence[str]) -> None:
        self._gpus = list(map(_GpuReader, gpus))
        self.series = tuple(series)

    def choose(self, series: Sequence[str]) -> None:
        self.series = tuple(series)
        for gpu in self._gpus if set(GPM).isdisjoint(series) else ():
            if not gpu.is_busy:  # A busy reader stops GPM at its next reading.
                gpu.stop_gpm()

    def close(self) -> None:
        self.choose(())

    def read(self) -> list[Reading]:
        """Return a reading for each GPU. A series that needs two samples is None at first."""
        return self._read(self.series)

    def _read(self, series: Sequence[str]) -> list[Reading]:
        deadline = time.monotonic() + _ANSWER_LIMIT_S
        begun = [(gpu, gpu.begin(series)) for gpu in self._gpus]
        return [gpu.result(series, deadline if asked else None) for gpu, asked in begun]

    def prime(self) -> None:
        """Take the first sample of the series that need two, so that read() has their values."""
        differences = [name for name in self.series if name in GPM or name.startswith("nvlink")]
        if any(set(differences) - each.absent for each in self._read(differences)):
            time.sleep(GPM_LEAST_GAP_S)


def ticks(
    interval_s: float, duration_s: float | None, wait: Callable[[float], object] = time.sleep
) -> Iterator[None]:
    """Yield at once and then at each interval, until the duration ends or `wait` returns true.

    Ticks do not drift, and missed ones are skipped.
    """
    began, tick = time.monotonic(), 0
    while True:
        yield
        tick = max(tick + 1, int((time.monotonic() - began) / interval_s) + 1)
        # The margin absorbs rounding, by which 3 * 0.1 is greater than 0.3.
        is_last = duration_s is not None and tick * interval_s > duration_s + 1e-9
        until = began + (duration_s or 0.0 if is_last else tick * interval_s)
        if wait(max(until - time.monotonic(), 0)) or is_last:
            return
