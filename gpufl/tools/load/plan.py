"""What a run is to do, and where in a job this process stands."""

from __future__ import annotations

import os
from typing import NamedTuple

from gpufl.errors import UsageError

IDLE = "idle"
WORKING_REGIMES = ("tensor", "bandwidth", "pcie", "nvlink", "allreduce")

_TORCHRUN_NUMBERS = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_PORT")


class Plan(NamedTuple):
    """The same on every rank."""

    regimes: tuple[str, ...]
    phase_s: float
    idle_s: float
    cycles: int | None
    duration_s: float | None
    verify: bool
    backend: str | None  # None outside torchrun
    timeout_s: float
    trigger_xid: bool


class Seat(NamedTuple):
    rank: int
    world_size: int
    local_rank: int
    master_port: int
    master_address: str


def torchrun_seat() -> Seat | None:
    if not all(os.environ.get(name) for name in (*_TORCHRUN_NUMBERS, "MASTER_ADDR")):
        return None
    texts = [os.environ[name] for name in _TORCHRUN_NUMBERS]
    if not all(map(str.isdecimal, texts)) or int(texts[0]) >= int(texts[1]):
        raise UsageError(
            f"{', '.join(_TORCHRUN_NUMBERS)} are set, but not as torchrun sets them. Start "
            "`gpufl load` with torchrun, or unset them."
        )
    rank, world_size, local_rank, port = map(int, texts)
    return Seat(rank, world_size, local_rank, port, os.environ["MASTER_ADDR"])


def parse_regimes(text: str) -> tuple[str, ...]:
    names = tuple(name.strip().lower() for name in text.split(","))
    for name in names:
        if name not in (*WORKING_REGIMES, IDLE):
            raise UsageError(
                f"Unknown regime {name[:80]!r}. Choose from {', '.join(WORKING_REGIMES)}, {IDLE}."
            )
    return names
