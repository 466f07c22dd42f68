"""The NVML queries behind the series. Each raises NVMLError if it fails.

Hopper and later GPUs also have GPU performance monitoring (GPM). It gives the activity of SMs,
tensor cores, DRAM and links as the difference of two samples.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import pynvml

from gpufl.device.identity import Gpu
from gpufl.device.nvml import Handle

Query = Callable[[Gpu], tuple[float | None, ...]]

_ALL_LINKS = 0xFFFFFFFF
_PCIE_BYTES = (197, 198)  # These are the fields for TX and RX, which older bindings do not name.
_PCIE_WINDOW_S = 0.02
_PCIE_WRAP_S = 2**32 / 128e9  # At the rate of PCIe 6, a 32-bit counter wraps this soon.
# A field's nvmlValueType_t indexes the member of the union that holds its value.
_FIELD_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal")

GPM_LEAST_GAP_S = 0.101  # NVML needs more than 100 ms between two samples.
GPM_LAG_S = 0.15  # A sample shows the GPU as it was up to this long before.

_MIB = 1 << 20
# For each series: its nvmlGpmMetricId_t, and the factor that converts the metric to its unit.
_GPM_METRICS = {
    "sm_active": (2, 1),
    "sm_occupancy": (3, 1),
    "tensor_active": (5, 1),
    "dram_active": (10, 1),
    "pcie_tx": (20, _MIB),
    "pcie_rx": (21, _MIB),
    "nvlink_rx": (60, _MIB),
    "nvlink_tx": (61, _MIB),
}


def _call_first_available(handle: Handle, *calls: tuple[Any, ...]) -> Any:
    """Make the first call that exists. Each is the name of a function and its further arguments.

    Old drivers and bindings lack the newer forms of a call, and new ones drop the older forms.
    """
    for name, *arguments in calls:
        try:
            if function := getattr(pynvml, name, None):
                return function(handle, *arguments)
        except pynvml.NVMLError_FunctionNotFound:
            continue
    raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


def _fields(handle: Handle, *fields: int, scope: int = 0) -> list[tuple[float, float]]:
    """Return each field's value, and the time in seconds at which NVML read it."""
    values = []
    for found in pynvml.nvmlDeviceGetFieldValues(handle, [(field, scope) for field in fields]):
        if found.nvmlReturn:
            raise pynvml.NVMLError(found.nvmlReturn)
        value = getattr(found.value, _FIELD_MEMBERS[found.valueType])
        values.append((value, found.timestamp / 1e6))
    return values


def memory(gpu: Gpu) -> pynvml.c_nvmlMemory_t:
    """Return sizes in bytes. Only the v2 call keeps what the driver reserves out of `used`."""
    call = "nvmlDeviceGetMemoryInfo"
    return _call_first_available(gpu.handle, (call, pynvml.nvmlMemory_v2), (call,))


def _memory(gpu: Gpu) -> tuple[float, float]:
    found = memory(gpu)
    return found.used >> 20, found.free >> 20


def _utilization(gpu: Gpu) -> tuple[float, float]:
    if gpu.is_instance:  # NVML has none for a MIG instance, and would call its handle invalid.
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    rates = pynvml.nvmlDeviceGetUtilizationRates(gpu.handle)
    return rates.gpu, rates.memory


def _temperature(gpu: Gpu) -> tuple[float]:
    names = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
    calls = ((name, pynvml.NVML_TEMPERATURE_GPU) for name in names)
    return (_call_first_available(gpu.card_handle, *calls),)


def _memory_temperature(gpu: Gpu) -> tuple[float]:
    # A card without the sensor reports 0.
    if not (degrees := _fields(gpu.card_handle, pynvml.NVML_FI_DEV_MEMORY_TEMP)[0][0]):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return (degrees,)


def _throttle_reasons(gpu: Gpu) -> tuple[float]:
    calls = (f"nvmlDeviceGetCurrentClocks{word}Reasons" for word in ("Event", "Throttle"))
    return (_call_first_available(gpu.card_handle, *((call,) for call in calls)),)


def _of_card(call: str, *arguments: int, to_unit: Callable[[int], float] = int) -> Query:
    return lambda gpu: (to_unit(getattr(pynvml, call)(gpu.card_handle, *arguments)),)


def _watts(call: str) -> Query:
    return _of_card(call, to_unit=lambda milliwatts: milliwatts / 1000)


def _pcie(gpu: Gpu) -> tuple[float, ...]:
    """Measure TX and RX over 20 ms, since the 32-bit counters wrap several times a second."""
    with contextlib.suppress(pynvml.NVMLError):  # Older drivers lack these fields.
        before = _fields(gpu.card_handle, *_PCIE_BYTES)
        time.sleep(_PCIE_WINDOW_S)
        pairs = zip(before, _fields(gpu.card_handle, *_PCIE_BYTES), strict=True)
        moved = [((new - old) % 2**32, end - start) for (old, start), (new, end) in pairs]
        if all(0 < seconds < _PCIE_WRAP_S for _, seconds in moved):
            return tuple(round(count / seconds) for count, seconds in moved)
    # This call measures one direction at a time, and costs twice the CPU time. It counts in
    # kilobytes of 1,000 bytes.
    ways = (pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES)
    return tuple(1000 * pynvml.nvmlDeviceGetPcieThroughput(gpu.card_handle, way) for way in ways)


class _NvlinkRate:
    """Derives a rate from a counter of KiB. The first call has no earlier count, and gives None."""

    def __init__(self, field: int) -> None:
        self._field = field
        self._last: tuple[float, float] | None = None

    def __call__(self, gpu: Gpu) -> tuple[float | None]:
        kib, now = _fields(gpu.card_handle, self._field, scope=_ALL_LINKS)[0][0], time.monotonic()
        last, self._last = self._last, (kib, now)
        if last is None or kib < last[0]:
            return (None,)
        return (round((kib - last[0]) * 1024 / (now - last[1])),)


def new_queries() -> dict[tuple[str, ...], Query]:
    """Return one GPU's queries, keyed by the series that each gives. The slow ones come last."""
    return {
        ("utilization", "memory_utilization"): _utilization,
        ("memory_used", "memory_free"): _memory,
        ("power",): _watts("nvmlDeviceGetPowerUsage"),
        ("power_limit",): _watts("nvmlDeviceGetEnforcedPowerLimit"),
        ("temperature",): _temperature,
        ("memory_temperature",): _memory_temperature,
        ("sm_clock",): _of_card("nvmlDeviceGetClockInfo", pynvml.NVML_CLOCK_SM),
        ("memory_clock",): _of_card("nvmlDeviceGetClockInfo", pynvml.NVML_CLOCK_MEM),
        ("throttle_reasons",): _throttle_reasons,
        ("nvlink_tx",): _NvlinkRate(pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX),
        ("nvlink_rx",): _NvlinkRate(pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX),
        ("energy",): _of_card("nvmlDeviceGetTotalEnergyConsumption"),
        ("pcie_tx", "pcie_rx"): _pcie,
    }


class Gpm:
    """One GPU's GPM samples. It calls NVML only between the first read() and close()."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._samples: list[pynvml.c_nvmlGpmSample_t] = []  # The older one comes first.
        self._older_at: float | None = None
        self._values: dict[str, float | None] | None = None

    def read(self) -> dict[str, float | None] | None:
        """Return the metrics that this GPU has, or None the first time. Raise NVMLError on failure.

        If the previous sample is too recent, return the previous values again.
        """
        if self._older_at is not None and time.monotonic() < self._older_at + GPM_LEAST_GAP_S:
            return self._values
        while len(self._samples) < 2:
            self._samples.append(pynvml.nvmlGpmSampleAlloc())
        (older, newer), had_older = self._samples, self._older_at is not None
        self._older_at = self._values = None
        if self._gpu.gpu_instance is None:
            pynvml.nvmlGpmSampleGet(self._gpu.handle, newer)
        else:
            pynvml.nvmlGpmMigSampleGet(self._gpu.card_handle, self._gpu.gpu_instance, newer)
        self._older_at = time.monotonic()
        self._samples.reverse()
        if had_older:
            self._values = _difference(older, newer)
        return self._values

    def close(self) -> None:
        self._older_at = self._values = None
        while self._samples:
            pynvml.nvmlGpmSampleFree(self._samples.pop())


def _difference(
    older: pynvml.c_nvmlGpmSample_t, newer: pynvml.c_nvmlGpmSample_t
) -> dict[str, float | None]:
    request = pynvml.c_nvmlGpmMetricsGet_t()
    request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS)
    request.sample1, request.sample2 = older, newer
    for at, (number, _) in enumerate(_GPM_METRICS.values()):
        request.metrics[at].metricId = number
    pynvml.nvmlGpmMetricsGet(request)
    values: dict[str, float | None] = {}
    for at, (name, (_, factor)) in enumerate(_GPM_METRICS.items()):
        metric = request.metrics[at]
        if metric.nvmlReturn == pynvml.NVML_ERROR_NOT_SUPPORTED:
            continue
        if metric.nvmlReturn or not math.isfinite(metric.value):
            values[name] = None
        elif factor == 1:
            # A counter can run a little ahead of the clock that divides it, and so pass 100%.
            values[name] = round(min(max(metric.value, 0.0), 100.0), 2)
        else:
            values[name] = round(metric.value * factor)
    return values
