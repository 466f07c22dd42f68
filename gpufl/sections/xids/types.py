"""The types of the JSON report's `xids`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core, Ending
from gpufl.sections.telemetry.types import ProcessGpu


class LastKernel(TypedDict):
    name: str
    launches: int
    timed: bool


class Xid(ProcessGpu):
    code: int
    meaning: str
    side: str
    action: str
    time_ns: int
    count: int
    ended_by: Ending
    exit_status: int | None
    last_kernels: list[LastKernel] | None


class Keys(Core):
    xids: list[Xid] | None
