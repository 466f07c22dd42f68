"""The types of the JSON report's `unfinished`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


class UnfinishedKernel(TypedDict):
    process: int
    device: int | None
    context: int | None
    stream: int | None
    pid: int
    name: str
    graph_id: int | None
    rank: int | None
    queued_behind: int | None
    may_have_finished: bool


class Keys(Core):
    unfinished: list[UnfinishedKernel] | None
