"""The types of the JSON report's `memcpys` and `memsets`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


class Transfer(TypedDict):
    count: int
    bytes: int | None
    total_ns: int | None


class Copy(Transfer):
    kind: str | None


class Keys(Core):
    memcpys: list[Copy] | None
    memsets: Transfer | None
