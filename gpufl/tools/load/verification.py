"""For --verify: sample the GPU, and check that each regime shows in the series that it should."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from gpufl.device.identity import find_cuda_device
from gpufl.device.sampler import Sampler
from gpufl.errors import GpuflError
from gpufl.model.series import SERIES, parse_series
from gpufl.tools.load.results import Check, Verdict

_SERIES = parse_series(
    "gpm utilization memory_utilization memory_used power temperature clocks pcie nvlink".split()  # noqa: SIM905
)
_INTERVAL_S = 0.125
_LEAST_SAMPLES = 2
# The start of a phase is left out of its means. More is left out of the series that NVML itself
# averages over up to a second.
_SETTLING_S = 0.25
_LAGGING_S = {"utilization": 1.5, "memory_utilization": 1.5, "power": 1.5}

_BUSY_PERCENT, _IDLE_PERCENT = 50, 5
_IDLE_BYTES_PER_S = 100e6
_PCIE_TOLERANCE = 0.2
_LEAST_SHARE_SEEN = 0.5  # A link must show at least this share of the bytes that were moved.

_PCIE, _NVLINK = ("pcie_tx", "pcie_rx"), ("nvlink_tx", "nvlink_rx")
# On a GPU without GPM, these coarser series stand in.
_WITHOUT_GPM = {
    "sm_active": "utilization",
    "tensor_active": "utilization",
    "dram_active": "memory_utilization",
}
_SERIES_OF_REGIME = {
    "tensor": ("tensor_active",),
    "bandwidth": ("dram_active",),
    "pcie": _PCIE,
    "nvlink": _NVLINK,
    "allreduce": _PCIE + _NVLINK,
}


class PhaseTelemetry(NamedTuple):
    means: dict[str, float | None]
    absent: frozenset[str] = frozenset()  # This GPU does not have these series.
    error: str | None = None


class _Sample(NamedTuple):
    since: float  # A rate covers the time since the previous reading began.
    until: float
    values: dict[str, float | None]


def no_telemetry(reason: str) -> PhaseTelemetry:
    return PhaseTelemetry(dict.fromkeys(_SERIES), error=reason)


class TelemetryLog:
    """Samples a GPU on a background thread, and averages each series over the current phase."""

    def __init__(self, ordinal: int) -> None:
        if not (gpu := find_cuda_device(ordinal)):
            raise GpuflError(f"NVML does not list CUDA's device {ordinal}. Check `nvidia-smi`.")
        self._sampler = Sampler([gpu], _SERIES)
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

    def end_phase(self) -> PhaseTelemetry:
        samples = self._samples[:]
        error = self._error and f"NVML failed: {self._error}. Check `nvidia-smi`."
        return PhaseTelemetry(
            {name: self._mean(name, samples) for name in _SERIES}, self._absent, error
        )

    def _mean(self, name: str, samples: list[_Sample]) -> float | None:
        settled_at = self._began + _LAGGING_S.get(name, _SETTLING_S)
        weighted = [
            (sample.until - sample.since, value)
            for sample in samples
            if sample.since >= settled_at and (value := sample.values[name]) is not None
        ]
        if len(weighted) < _LEAST_SAMPLES:
            return None
        total = sum(seconds * value for seconds, value in weighted)
        return round(total / sum(seconds for seconds, _ in weighted), 2)


def check_regime(regime: str, rate: float | None, telemetry: PhaseTelemetry) -> list[Check]:
    """Check a working phase, whose `rate` is what the workload itself measured."""
    series = _SERIES_OF_REGIME[regime]
    if SERIES[series[0]].unit == "%":
        return [_check(series, telemetry, least=_BUSY_PERCENT)]
    if rate is None:
        return [unverified(regime, "No work was done.")]
    moved = rate * 1e9
    if regime == "allreduce":  # NCCL chooses the links, so all of them are summed.
        return [_check(_present(series, telemetry), telemetry, least=moved * _LEAST_SHARE_SEEN)]
    each_way = [_check((name,), telemetry, least=moved / 2 * _LEAST_SHARE_SEEN) for name in series]
    if regime == "nvlink":  # There is no upper bound, since a neighbour may copy to this GPU too.
        return each_way
    least, most = moved * (1 - _PCIE_TOLERANCE), moved * (1 + _PCIE_TOLERANCE)
    return [_check(series, telemetry, least, most), *each_way]


def check_idle(after: str | None, telemetry: PhaseTelemetry) -> list[Check]:
    """Check that the GPU is quiet, and with it the series of the regime that ran before."""
    own = [_SERIES_OF_REGIME[regime] for regime in ([after] if after else ["bandwidth", "pcie"])]
    checks = []
    for series in [("sm_active",), *own]:
        most = _IDLE_PERCENT if SERIES[series[0]].unit == "%" else _IDLE_BYTES_PER_S
        checks.append(_check(_present(series, telemetry), telemetry, most=most))
    # Without GPM, two checks may use the same stand-in series. One of them is enough.
    return list({tuple(check["series"]): check for check in checks}.values())


def unverified(regime: str, reason: str) -> Check:
    return _check(_SERIES_OF_REGIME[regime], PhaseTelemetry({}, error=reason))


def verdict(checks: Iterable[Check]) -> Verdict:
    results = {check["result"] for check in checks}
    return "failed" if "failed" in results else "passed" if results == {"passed"} else "unverified"


def _present(series: tuple[str, ...], telemetry: PhaseTelemetry) -> tuple[str, ...]:
    return tuple(name for name in series if name not in telemetry.absent) or series


def _check(
    series: tuple[str, ...],
    telemetry: PhaseTelemetry,
    least: float | None = None,
    most: float | None = None,
) -> Check:
    """Compare the sum of the series' means with the bounds."""
    result: Verdict
    note = None
    if series[0] in telemetry.absent and series[0] in _WITHOUT_GPM:
        note = f"This GPU has no {series[0]}, which needs GPM."
        series = (_WITHOUT_GPM[series[0]],)
    means = [mean for name in series if (mean := telemetry.means.get(name)) is not None]
    measured = round(sum(means), 2) if len(means) == len(series) else None
    if measured is not None:
        is_within = (least is None or measured >= least) and (most is None or measured <= most)
        result = "passed" if is_within else "failed"
    elif missing := telemetry.absent.intersection(series):
        result, note = "unverified", f"This GPU does not report {', '.join(sorted(missing))}."
    else:
        result = "unverified"
        note = telemetry.error or "The phase gave too few samples. Let it last 3 s or more."
    return {
        "series": list(series),
        "unit": SERIES[series[0]].unit,
        "measured": measured,
        "at_least": least and round(least),
        "at_most": most and round(most),
        "result": result,
        "note": note,
    }
