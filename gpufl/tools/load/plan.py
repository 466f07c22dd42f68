"""Check the options of `gpufl load`, and turn them into the plan that every rank follows."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple, TypedDict

from gpufl.errors import UsageError

IDLE = "idle"
WORKING_REGIMES = ("tensor", "bandwidth", "pcie", "nvlink", "allreduce")
XID_LINGER_S = 45.0
STATUS_KILLED = 137  # A shell reports this status for a process that SIGKILL has ended.

_MOST_SECONDS = 1e8
_LEAST_PHASE_S, _LEAST_TIMEOUT_S = 0.01, 1.0
_TORCHRUN_NUMBERS = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_PORT")


class Options(NamedTuple):
    """The options as the user gave them. Times are in seconds."""

    regimes: str | None
    phase: float
    idle: float
    cycles: int | None
    duration: float | None
    device: int | None
    verify: bool
    backend: str | None
    timeout: float
    trigger_xid: bool
    after_xid: str | None
    xid_linger: float | None
    output: Path | None
    quiet: bool


class Plan(TypedDict):
    """The options that must be the same on every rank. The results hold them as `options`."""

    regimes: list[str]
    phase_s: float
    idle_s: float
    cycles: int | None  # None means that only the duration ends the run.
    duration_s: float | None
    verify: bool
    backend: str | None  # This is None outside torchrun.
    timeout_s: float
    trigger_xid: bool


class TorchrunEnvironment(NamedTuple):
    """What torchrun tells each rank through environment variables."""

    rank: int
    world_size: int
    local_rank: int
    master_port: int
    master_address: str


def read_torchrun_environment() -> TorchrunEnvironment | None:
    """Return None if this process was not started by torchrun."""
    if not all(os.environ.get(name) for name in (*_TORCHRUN_NUMBERS, "MASTER_ADDR")):
        return None
    texts = [os.environ[name] for name in _TORCHRUN_NUMBERS]
    if not all(map(str.isdecimal, texts)) or int(texts[0]) >= int(texts[1]):
        raise UsageError(
            f"{', '.join(_TORCHRUN_NUMBERS)} are set, but not as torchrun sets them. Start "
            "`gpufl load` with torchrun, or unset them."
        )
    rank, world_size, local_rank, port = map(int, texts)
    return TorchrunEnvironment(rank, world_size, local_rank, port, os.environ["MASTER_ADDR"])


def make_plan(options: Options, under_torchrun: bool) -> Plan:
    """Raise UsageError if an option is out of range or does not go with the others."""
    for flag, value, least in (
        ("--phase", options.phase, _LEAST_PHASE_S),
        ("--idle", options.idle, 0),
        ("--duration", options.duration, _LEAST_PHASE_S),
        ("--timeout", options.timeout, _LEAST_TIMEOUT_S),
        ("--xid-linger", options.xid_linger, 0),
    ):
        if value is not None and not least <= value <= _MOST_SECONDS:
            raise UsageError(f"{flag} must be from {least:g} to {_MOST_SECONDS:,.0f} seconds.")
    if options.cycles is not None and options.cycles < 1:
        raise UsageError("--cycles must be 1 or more. To run for a time, use --duration.")
    if options.device is not None and options.device < 0:
        raise UsageError("--device must be a CUDA ordinal: 0 or more.")
    for flag, given in (("--after-xid", options.after_xid), ("--xid-linger", options.xid_linger)):
        if given is not None and not options.trigger_xid:
            raise UsageError(f"{flag} acts after the fault. Add --trigger-xid, or drop it.")
    if options.backend and not under_torchrun:
        raise UsageError("--backend needs ranks. Use `torchrun ... -m gpufl load`, or drop it.")
    return Plan(
        regimes=_parse_regimes(options.regimes),
        phase_s=options.phase,
        idle_s=options.idle,
        cycles=options.cycles or (None if options.duration else 1),
        duration_s=options.duration,
        verify=options.verify,
        backend=(options.backend or "nccl") if under_torchrun else None,
        timeout_s=options.timeout,
        trigger_xid=options.trigger_xid,
    )


def _parse_regimes(text: str | None) -> list[str]:
    if text is None:
        return list(WORKING_REGIMES)
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in (*WORKING_REGIMES, IDLE):
            raise UsageError(
                f"Unknown regime {name[:80]!r}. Choose from {', '.join(WORKING_REGIMES)}, {IDLE}."
            )
    return names
