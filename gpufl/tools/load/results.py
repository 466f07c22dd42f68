"""The JSON that `gpufl load` writes. What was not measured is null."""

from __future__ import annotations

from typing import Literal, TypedDict

from gpufl.tools.load.plan import Plan

SCHEMA = 1

Verdict = Literal["passed", "failed", "unverified"]


class Check(TypedDict):
    """One comparison of a phase's telemetry with the bounds that its regime implies."""

    series: list[str]  # The means of these series are summed.
    unit: str
    measured: float | None
    at_least: float | None
    at_most: float | None
    result: Verdict
    note: str | None


class Phase(TypedDict):
    cycle: int
    regime: str
    skipped: str | None  # This is the reason, if the regime could not run.
    start_ns: int | None  # This is Unix time.
    seconds: float | None
    rate: float | None
    unit: str | None
    buffer_bytes: int | None
    means: dict[str, float | None] | None  # The keys are names of series.
    checks: list[Check] | None


class RankIdentity(TypedDict):
    rank: int
    host: str
    # These describe the rank's GPU, if it has one.
    device: int | None
    name: str | None
    uuid: str | None


class RankResults(RankIdentity):
    phases: list[Phase]


class Fault(TypedDict):
    """What came of --trigger-xid."""

    outcome: Literal["faulted", "no fault", "failed before launch"]
    error: str | None  # This is the name of CUDA's status.
    heard: list[int] | None  # These are the Xid codes that NVML reported, if it could listen.


class Results(TypedDict):
    schema: int
    ended: Literal["finished", "interrupted", "error"]
    error: str | None
    signal: int | None
    verification: Verdict | None
    xid: Fault | None
    options: Plan
    ranks: list[RankResults]
