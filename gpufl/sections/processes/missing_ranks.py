"""Which ranks of a distributed job a capture lacks, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import NamedTuple

from gpufl.engine.selection import SelectedCapture
from gpufl.format.directory import Run, StoredCapture
from gpufl.model.selection import spell_ranks
from gpufl.model.summary import Job
from gpufl.model.verdict import Verdict, some_names

_ADD_NODES = "run gpufl on every node and give `gpufl report` all their directories"
_ADD_RANKS = "capture every rank and give `gpufl report` all their directories"


class _Rank(NamedTuple):
    """A rank that the capture has, in one run."""

    rank: int
    passes: list[str]
    # How many ranks its launcher should have captured on its host, if that is known.
    share: int | None
    node: object  # The ranks of one share have the same.
    by_api: bool


class _Job(NamedTuple):
    size: int
    ranks: list[_Rank]


def check_ranks(view: SelectedCapture, verdict: Verdict) -> Job | None:
    """Return the summary's `job`, which is None unless the job has several ranks."""
    if not (job := _find_job(view.whole)):
        return None
    present = {each.rank for each in job.ranks}
    by_pass = defaultdict(list)
    for each in job.ranks:
        for name in each.passes:
            by_pass[name].append(each)
    alike = all({each.rank for each in ranks} == present for ranks in by_pass.values())
    for name, ranks in by_pass.items():
        subject = "The capture" if alike else f"The {name} pass"
        _judge(view, _Job(job.size, ranks), subject, verdict)
    missing = _spell_missing(present, job.size)
    return {"world_size": job.size, "present": spell_ranks(present), "missing": missing or None}


def _find_job(stored: StoredCapture) -> _Job | None:
    """Return the innermost job, since torchrun's own process has the rank that srun gave it."""
    run_of = {file: run for run in stored.runs for file in run.files}
    jobs: dict[tuple[int, int], list[_Rank]] = defaultdict(list)
    for file in stored.files:
        place, run = file.metadata.place, run_of.get(file)
        if place and place.world_size:
            by_api = file.metadata.by_api
            alone = by_api or (run and (run.launcher.rank, run.launcher.world_size) == place[:2])
            node = file if alone else (id(run), file.metadata.host)
            share = 1 if alone else place.local_size
            found = _Rank(place.rank, file.metadata.passes, share, node, by_api)
            jobs[-place.depth, place.world_size].append(found)
    # Older files lack the job's size, which the manifests of a launcher per rank have.
    launched = [
        run for run in stored.runs if run.launcher.rank is not None and run.launcher.world_size
    ]
    size = (
        max(jobs)[1] if jobs else max((run.launcher.world_size or 0 for run in launched), default=0)
    )
    ranks = jobs[max(jobs)] if jobs else []
    # A rank whose own launcher captured nothing is reported with its run.
    ranks += [
        _Rank(run.launcher.rank, run.passes, 1, id(run), run.launcher.command is None)
        for run in launched
        if run.launcher.rank is not None
        and run.launcher.world_size == size
        and not (jobs and run.files)
    ]
    ranks = [each for each in ranks if 0 <= each.rank < size]
    return _Job(size, ranks) if size > 1 and ranks else None


def _judge(view: SelectedCapture, job: _Job, subject: str, verdict: Verdict) -> None:
    present = {each.rank for each in job.ranks}
    if len(present) == job.size:
        return
    missing = _spell_missing(present, job.size)
    lacks = f"{subject} lacks {named_ranks(missing)} of the job's {job.size}."
    if (chosen := view.selection.ranks) is not None:
        if any(rank < job.size for rank in set(chosen) - present):
            verdict.gaps.append(f"{lacks} {_cause(view.whole, job)}")
    elif view.own_share and not _absent_from_own_nodes(job):
        # A thousand launchers of one rank each would all say the same.
        if len(present) > 1:
            verdict.cautions.append(
                f"This is a share of a job of {job.size} ranks. To add {named_ranks(missing)}, "
                f"{_ADD_NODES}."
            )
    elif len(present) == 1 and all(each.by_api for each in job.ranks):
        verdict.cautions.append(
            f"This covers rank {min(present)} of the job's {job.size}, which called capture(). For "
            "the others, call it there too, and give `gpufl report` all their directories."
        )
    elif view.own_share:
        verdict.gaps.append(f"{lacks} {_cause(view.whole, job)}")
    else:
        verdict.gaps.append(
            f"{lacks} {_cause(view.whole, job)} To judge only what is here, give "
            f"--rank {some_names([spell_ranks(present)])}."
        )


def _absent_from_own_nodes(job: _Job) -> int:
    """Return how many ranks ran under one of the capture's launchers and left no file."""
    seen, shares = defaultdict(set), {}
    for each in job.ranks:
        seen[each.node].add(each.rank)
        shares[each.node] = each.share or 0
    return sum(max(shares[node] - len(ranks), 0) for node, ranks in seen.items())


def _cause(stored: StoredCapture, job: _Job) -> str:
    missing = job.size - len({each.rank for each in job.ranks})
    own = _absent_from_own_nodes(job)
    fate = "left no readable file" if _lost_a_file(stored.runs) else "never started CUDA"
    if own >= missing:
        return f"{'It' if missing == 1 else 'They'} ran under this launch, and {fate}."
    if own:
        return f"Of them, {own:,} ran under this launch and {fate}. For the rest, {_ADD_NODES}."
    if any(each.share is None for each in job.ranks):
        return f"For those of other nodes, {_ADD_NODES}. Any that ran here {fate}."
    remedy = _ADD_RANKS if all(each.share == 1 for each in job.ranks) else _ADD_NODES
    return f"To add {'it' if missing == 1 else 'them'}, {remedy}."


def _lost_a_file(runs: Iterable[Run]) -> bool:
    return any(
        run.pids("ready", "failed") - {file.metadata.pid for file in run.files} for run in runs
    )


def _spell_missing(present: Collection[int], size: int) -> str:
    """Spell them as --rank does, without listing them: a damaged capture can claim any size."""
    edges = [-1, *sorted(present), size]
    gaps = ((low + 1, high - 1) for low, high in pairwise(edges))
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in gaps if a <= b)


def named_ranks(spelled: str) -> str:
    return f"{'rank' if spelled.isdecimal() else 'ranks'} {some_names([spelled])}"
