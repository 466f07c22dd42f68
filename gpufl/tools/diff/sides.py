"""Reads the captures of one side as runs: the nodes of a job make one, and each rerun another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpufl.engine.selection import origin_ns
from gpufl.format.directory import StoredCapture
from gpufl.importers.opening import open_paths
from gpufl.model.selection import Selection
from gpufl.sections.processes.missing_ranks import describe_job
from gpufl.tools.diff.measurement import Measurement, measure

_MOST_WORKERS = 8  # The runs measured so far take the memory that more of them would need.


@dataclass(eq=False)
class _Node:
    """A capture that may be one part of a job."""

    path: str
    ranks: set[int]
    world_size: int | None
    hosts: set[str | None]
    first_ns: int
    last_ns: float
    alone: Measurement | None  # One that is probably a whole run is measured while it is open.

    def fits(self, other: _Node) -> bool:
        """Return whether both can be of one run. Without ranks, they must have run side by side."""
        if self.ranks or other.ranks:
            are_ranked = bool(self.ranks and other.ranks) and self.world_size == other.world_size
            return are_ranked and self.ranks.isdisjoint(other.ranks)
        overlap = self.first_ns < other.last_ns and other.first_ns < self.last_ns
        return overlap and self.hosts.isdisjoint(other.hosts)


def measure_side(paths: Sequence[str], selection: Selection) -> list[Measurement]:
    """Return the runs in the order of their first paths. Only one is open at a time."""
    if len(paths) == 1:
        return [measure(paths, _open(paths), selection)]
    nodes = [_node(path, selection) for path in paths]
    jobs: list[list[_Node]] = []
    # In order of time, the nodes of one run come before those of the next.
    for node in sorted(nodes, key=lambda node: node.first_ns):
        if job := next((job for job in jobs if all(map(node.fits, job))), None):
            job.append(node)
        else:
            jobs.append([node])
    runs, jobs = [], [sorted(job, key=nodes.index) for job in jobs]
    for first, *others in sorted(jobs, key=lambda job: nodes.index(job[0])):
        own = [node.path for node in (first, *others)]
        runs.append(
            first.alone if first.alone and not others else measure(own, _open(own), selection)
        )
    return runs


def _open(paths: Sequence[str]) -> StoredCapture:
    stored = open_paths(list(map(Path, paths)), in_workers=True)
    stored.workers = min(stored.workers, _MOST_WORKERS)
    return stored


def _node(path: str, selection: Selection) -> _Node:
    stored = _open([path])
    headers = [file.metadata for file in stored.files]
    # Under srun, torchrun's own process has a rank of another job, which is not the one to go by.
    size = job["world_size"] if (job := describe_job(stored)) else None
    ranked = [each for each in headers if size in (None, each.world_size)]
    ranks = {each.rank for each in ranked if each.rank is not None}
    is_whole = not ranks or all(each.world_size == len(ranks) for each in ranked)
    alone = measure([path], stored, selection) if is_whole else None
    first_ns = origin_ns(stored)
    last_ns = first_ns + max((each.wall_ns for each in alone.timelines), default=0) if alone else 0
    return _Node(path, ranks, size, {each.host for each in headers}, first_ns, last_ns, alone)
