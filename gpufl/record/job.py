"""Which rank of which job this process is, by what torchrun, mpirun and srun export."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from gpufl.errors import UsageError
from gpufl.model.ranks import parse_number, place_in_job


class Member(NamedTuple):
    """A rank of a job. The members of one `job` may share a directory, each `name` once."""

    job: str
    name: str
    rank: int | None
    world_size: int | None
    agent: str | None = None  # the torchrun that started it, and may start it again


def own_rank_and_size() -> tuple[int | None, int | None]:
    """Return this process's rank and the size of its job, as far as they are known."""
    # The shell of `srun --pty` has the variables of a task. Only its terminal tells the two apart.
    place = place_in_job(os.environ, _has_terminal())
    return (place.rank, place.world_size) if place else (None, None)


def _has_terminal() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _torchrun_agent(variables: Mapping[str, str]) -> str | None:
    """Return a name for the torchrun agent: the random one of its log folder."""
    folder = re.search(r"([^/]+)/attempt_\d+/", variables.get("TORCHELASTIC_ERROR_FILE", ""))
    return folder[1] if folder else None


def _job_id(variables: Mapping[str, str]) -> str | None:
    if (run_id := variables.get("TORCHELASTIC_RUN_ID", "none")) != "none":
        # People choose this id, and may give the same one to another job.
        others = ("MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID")
        return " ".join(["torchrun", run_id, *filter(None, map(variables.get, others))])
    if namespace := variables.get("PMIX_NAMESPACE"):
        return f"pmix {namespace}"
    if step := variables.get("SLURM_STEP_ID"):
        requeues = variables.get("SLURM_RESTART_COUNT", "0")
        return f"slurm {variables.get('SLURM_JOB_ID')}.{step}.{requeues}"
    return None


def identify(job: str | None) -> Member | None:
    """Return None unless `job` is given, or this is one of several ranks of a job with an id."""
    variables = os.environ
    rank, size = own_rank_and_size()
    if job is not None and rank is None:
        raise UsageError(
            "--job (job=) lets each rank write once, and this process has no rank. Set RANK, to a "
            "different number for each."
        )
    name, agent = f"rank{rank}", _torchrun_agent(variables)
    if job is None and (size or 0) > 1:
        if agent and variables.get("LOCAL_WORLD_SIZE") == variables.get("WORLD_SIZE"):
            job = f"torchrun {agent}"
            if restarts := parse_number(variables.get("TORCHELASTIC_RESTART_COUNT", "")):
                name += f"-restart{restarts}"
        else:
            job = _job_id(variables)
    return None if job is None else Member(job, name, rank, size, agent)
