"""The types of the JSON report's `ranks` and `collectives`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


class Rank(TypedDict):
    rank: int
    processes: list[int]
    hosts: list[str]
    launches: int | None
    total_ns: int | None
    own_ns: int | None
    samples: int | None
    dropped: int | None
    stopped_early: bool
    end: str


class RankWait(TypedDict):
    rank: int
    total_ns: int
    own_ns: int
    waited_ns: int
    last_to_arrive: int


class Collectives(TypedDict):
    matched: int
    ranks: list[RankWait]
    straggler: int | None
    clock_offset_ns: int | None
    clock_error_ns: int | None


class Keys(Core):
    ranks: list[Rank]
    collectives: Collectives | None
