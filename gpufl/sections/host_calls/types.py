"""The types of the JSON report's `host_calls`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


class HostCall(TypedDict):
    name: str
    kind: str
    count: int
    total_ns: int


class Keys(Core):
    host_calls: list[HostCall] | None
