"""Format GPUs, values and Xids as text for the monitor's outputs."""

from __future__ import annotations

import locale
import sys
import time
from collections.abc import Sequence
from datetime import datetime, timezone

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
# The gravest reason comes first, since a narrow column shows only one.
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


def is_ascii_only() -> bool:
    """Ask the locale as well as the stream, since Python writes UTF-8 even under LC_ALL=C."""
    encodings = sys.stdout.encoding, locale.nl_langinfo(locale.CODESET)
    return not all(name.lower().startswith("utf") for name in encodings)


def escape(text: str, ascii_only: bool) -> str:
    """Escape a name from outside. This must precede measuring it, or the columns would shift."""
    text = printable(text)
    return text.encode("ascii", "backslashreplace").decode() if ascii_only else text


def gpu_index(gpu: Gpu) -> str:
    """Return the GPU's number in nvidia-smi, with the instance's ids under MIG."""
    if not gpu.is_instance:
        return str(gpu.nvml_index)
    return f"{gpu.nvml_index} MIG {gpu.gpu_instance}/{gpu.compute_instance}"


def gpu_label(gpu: Gpu) -> str:
    if gpu.cuda_device is None:
        return gpu_index(gpu)
    return f"{gpu_index(gpu)} cuda:{gpu.cuda_device}{'?' * gpu.guessed}"


def series_title(name: str) -> str:
    return _SHORT_TITLES.get(name) or SERIES[name].title


def throttle_reasons(mask: float | None) -> list[str]:
    present = reasons_in(mask or 0)
    return [words for name, words in _REASONS.items() if name in present]


def is_throttled(mask: float | None) -> bool:
    return any(name in SLOWDOWNS for name in reasons_in(mask or 0))


def format_value(name: str, number: float | None) -> str:
    if number is None:
        return "-"
    match SERIES[name].unit:
        case "%":
            # One busy SM of 132 is 0.8%, which must not be rounded to 0 or 1.
            return f"{number:.1f}%" if number < 10 and number % 1 else f"{number:.0f}%"
        case "MiB":
            return size(number * 2**20)
        case "B/s":
            return f"{size(number)}/s"
        case "mJ":
            return f"{number / 3.6e9:,.3f} kWh"
        case "mask":
            return "yes" if is_throttled(number) else "no"
        case unit:
            return f"{number:.0f} {unit}"


def describe_failure(reading: Reading) -> str:
    had = [name for name in reading.values if name not in reading.absent]
    lacking = [name for name in had if reading.values[name] is None]
    which = "any series" if lacking == had else ", ".join(lacking) or "some queries"
    return f"GPU {gpu_label(reading.gpu)}: {reading.error}. There is no value for {which}."


def describe_xid(xid: Xid, gpus: Sequence[Gpu]) -> str:
    card = next(gpu.nvml_index for gpu in gpus if gpu.card_uuid == xid.card_uuid)
    instance = "" if xid.gpu_instance is None else f" MIG {xid.gpu_instance}"
    clock = time.strftime("%H:%M:%S", time.localtime(xid.time_ns / 1e9))
    meaning, side, action = explain(xid.code)
    return f"{clock} GPU {card}{instance} Xid {xid.code} ({side}): {meaning}. {action}"


def iso_time(time_ns: int) -> str:
    seconds, rest = divmod(time_ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%dT%H:%M:%S}.{rest // 10**6:03}Z"
