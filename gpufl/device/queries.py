"""The NVML query behind each series that needs no GPM. Each raises NVMLError if it fails."""

from __future__ import annotations

import contextlib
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
        values.append(
            (getattr(found.value, _FIELD_MEMBERS[found.valueType]), found.timestamp / 1e6)
        )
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
    calls = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
    return (
        _call_first_available(
            gpu.card_handle, *((call, pynvml.NVML_TEMPERATURE_GPU) for call in calls)
        ),
    )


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
