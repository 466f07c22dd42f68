"""The types of the JSON report's `time`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


class Gap(TypedDict):
    start_ns: int
    duration_ns: int
    before: str
    after: str
    host: str | None
    range: str | None


class DeviceTime(TypedDict):
    process: int
    rank: int | None
    device: int
    start_ns: int
    span_ns: int
    compute_ns: int
    communication_ns: int
    copies_ns: int
    idle_ns: int
    communication_total_ns: int
    copies_total_ns: int
    launch_wait_ns: int | None
    setup_ns: int | None
    gaps: list[Gap]


class Keys(Core):
    time: list[DeviceTime] | None
