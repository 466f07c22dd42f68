"""What a launcher saw of its runs from outside. These types are the schema of a manifest."""

from __future__ import annotations

from msgspec import Struct, field

from gpufl.model.process import Count, Index, Int64


class Event(Struct, omit_defaults=True):
    """Something that happened to one process. docs/format.md lists the kinds."""

    kind: str = field(name="event")
    pid: Index
    file: str | None = None  # The name of the process's file.
    reason: str | None = None
    message: str | None = None
    status: Int64 | None = None
    signal: Int64 | None = None


class TelemetryStatus(Struct, omit_defaults=True):
    """The series that a run was to sample, and whether its sampler started."""

    series: list[str]
    started: bool = False
    late: bool = False  # CUDA did not wait for the sampler.
    reason: str | None = None
    message: str | None = None


class DutyCycle(Struct):
    """Recording is on for `duration_s` of every `every_s`."""

    every_s: float | Count
    duration_s: float | Count


class RunRecord(Struct, omit_defaults=True):
    """One execution of the target, which records one or more passes."""

    passes: list[str]
    started: bool
    exit_status: Int64 | None
    events: list[Event]
    telemetry: TelemetryStatus | None = None


class Launcher(Struct, omit_defaults=True):
    """One `gpufl launch` or capture(), and the rank that it ran as, if any."""

    command: list[str] | None  # None for capture().
    launch: str | None = None  # A random id, which its processes' headers repeat.
    host: str | None = None
    job: str | None = None
    rank: Int64 | None = None
    world_size: Int64 | None = None
    windows: str | None = None  # What opens the recording windows, if there are any.
    duty_cycle: DutyCycle | None = None
