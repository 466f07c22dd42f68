"""Which rank of which job this process is, by what torchrun, mpirun and srun export."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from gpufl.errors import UsageError

# The innermost launcher comes first.
_RANK_AND_SIZE = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Member(NamedTuple):
    """Members of one `job` may share a directory, each `name` once."""

    job: str
    name: str
    rank: int | None
    world_size: int | None
    agent: str | None = None  # the torchrun that started it, and may start it again


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def rank_and_size(variables: Mapping[str, str]) -> tuple[int | None, int | None]:
    for rank_name, size_name in _RANK_AND_SIZE:
        if (rank := _number(variables.get(rank_name, ""))) is not None:
            return rank, _number(variables.get(size_name, ""))
    return None, None


def _torchrun_agent(variables: Mapping[str, str]) -> str | None:
    """The random name of the agent's log folder."""
    folder = re.search(r"([^/]+)/attempt_\d+/", variables.get("TORCHELASTIC_ERROR_FILE", ""))
    return folder[1] if folder else None


def _job_id(variables: Mapping[str, str]) -> str | None:
    if (run_id := variables.get("TORCHELASTIC_RUN_ID", "none")) != "none":
        # People choose this id, and may do so again.
        others = ("MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID")
        return " ".join(["torchrun", run_id, *filter(None, map(variables.get, others))])
    if namespace := variables.get("PMIX_NAMESPACE"):
        return f"pmix {namespace}"
    if step := variables.get("SLURM_STEP_ID"):
        requeues = variables.get("SLURM_RESTART_COUNT", "0")
        return f"slurm {variables.get('SLURM_JOB_ID')}.{step}.{requeues}"
    return None


def identify(job: str | None, variables: Mapping[str, str] = os.environ) -> Member | None:
    """None unless `job` is given, or this is one of several ranks of a job that has an id."""
    rank, size = rank_and_size(variables)
    if job is not None and rank is None:
        raise UsageError(
            "--job (job=) lets each rank write once, and this process has no rank. Set RANK, to a "
            "different number for each."
        )
    name, agent = f"rank{rank}", _torchrun_agent(variables)
    if job is None and (size or 0) > 1:
        if agent and variables.get("LOCAL_WORLD_SIZE") == variables.get("WORLD_SIZE"):
            job = f"torchrun {agent}"
            if restarts := _number(variables.get("TORCHELASTIC_RESTART_COUNT", "")):
                name += f"-restart{restarts}"
        else:
            job = _job_id(variables)
    return None if job is None else Member(job, name, rank, size, agent)
