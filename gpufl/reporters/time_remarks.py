"""What every format says beside the time of a device, or of several together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpufl.model.wording import duration

Devices = Sequence[dict[str, Any]]  # entries of the summary's `time`


def idle_remark(devices: Devices) -> str:
    if not (idle := sum(device["idle_ns"] for device in devices)):
        return ""
    longest = sum(max((gap["duration_ns"] for gap in each["gaps"]), default=0) for each in devices)
    if 2 * longest > idle:
        return f"{longest / idle:.0%} of it in one gap"
    waits = [device["launch_wait_ns"] for device in devices]
    return "" if None in waits else f"{sum(waits) / idle:.0%} of it awaiting launches"


def setup_remark(devices: Devices) -> str:
    setup = sum(device["setup_ns"] or 0 for device in devices)
    return f"without {duration(setup / len(devices))} of gpufl's sampling set-up" if setup else ""
