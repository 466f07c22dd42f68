"""GPUs, values and Xids in words."""

from __future__ import annotations

import time
from collections.abc import Sequence

from gpufl.device.identity import Gpu
from gpufl.device.sampler import Reading
from gpufl.device.xid_codes import explain
from gpufl.device.xids import Xid
from gpufl.model.series import SERIES, SLOWDOWNS, reasons_in
from gpufl.model.wording import printable, size

_SHORT_TITLES = {
    "memory_utilization": "Memory util",
    "memory_temperature": "Memory temp",
    "throttle_reasons": "Throttled",
}
# The gravest first, since a narrow column shows only one.
_REASONS = {
    "hw_thermal": "HW thermal",
    "power_brake": "power brake",
    "hw_slowdown": "HW slowdown",
    "sw_thermal": "SW thermal",
    "power_cap": "power cap",
    "board_limit": "board limit",
    "reliability": "reliability",
    "sync_boost": "sync boost",
    "unknown": "unknown reason",
    "application_clocks": "set clocks",
    "display_clock": "display clock",
    "idle": "idle",
}


def foreign(text: str, ascii_only: bool) -> str:
    """Escaped before it is measured, so that the columns hold."""
    text = printable(text)
    return text.encode("ascii", "backslashreplace").decode() if ascii_only else text


def index(gpu: Gpu) -> str:
    """As nvidia-smi numbers it."""
    if not gpu.is_instance:
        return str(gpu.nvml_index)
    return f"{gpu.nvml_index} MIG {gpu.gpu_instance}/{gpu.compute_instance}"


def label(gpu: Gpu) -> str:
    if gpu.cuda_device is None:
        return index(gpu)
    return f"{index(gpu)} cuda:{gpu.cuda_device}{'?' * gpu.guessed}"


def title(name: str) -> str:
    return _SHORT_TITLES.get(name) or SERIES[name].title


def reasons(mask: float | None) -> list[str]:
    present = reasons_in(mask or 0)
    return [words for name, words in _REASONS.items() if name in present]


def is_slowed(mask: float | None) -> bool:
    return any(name in SLOWDOWNS for name in reasons_in(mask or 0))


def value(name: str, number: float | None) -> str:
    if number is None:
        return "-"
    match SERIES[name].unit:
        case "%":
            # One SM of 132 is 0.8%, which must not pass for 0 or for 1.
            return f"{number:.1f}%" if number < 10 and number % 1 else f"{number:.0f}%"
        case "MiB":
            return size(number * 2**20)
        case "B/s":
            return f"{size(number)}/s"
        case "mJ":
            return f"{number / 3.6e9:,.3f} kWh"
        case "mask":
            return "yes" if is_slowed(number) else "no"
        case unit:
            return f"{number:.0f} {unit}"


def failure(reading: Reading) -> str:
    had = [name for name in reading.values if name not in reading.absent]
    lacking = [name for name in had if reading.values[name] is None]
    which = "any series" if lacking == had else ", ".join(lacking) or "some queries"
    return f"GPU {label(reading.gpu)}: {reading.error}. There is no value for {which}."


def xid_line(xid: Xid, gpus: Sequence[Gpu]) -> str:
    card = next(gpu.nvml_index for gpu in gpus if gpu.card_uuid == xid.card_uuid)
    instance = "" if xid.gpu_instance is None else f" MIG {xid.gpu_instance}"
    clock = time.strftime("%H:%M:%S", time.localtime(xid.time_ns / 1e9))
    meaning, side, action = explain(xid.code)
    return f"{clock} GPU {card}{instance} Xid {xid.code} ({side}): {meaning}. {action}"
