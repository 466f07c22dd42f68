"""Judges a request for memory that failed: whether it ended the job, and what took the room."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpufl.engine.memory.lifetimes import Pool
from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import origin_ns
from gpufl.model import process as notes
from gpufl.model.arrays import Array
from gpufl.model.blocks import rows_where
from gpufl.model.summary import Ending, Process
from gpufl.sections.memory.holders import library_line, line_frames, place_at
from gpufl.sections.memory.types import OutOfMemory, Whose, whose
from gpufl.sections.section import Context
from gpufl.sections.stacks.naming import LineNames
from gpufl.sections.steps.phases.roles import ROLES, roles_of

_MOST_READ = 8  # In a large job, a process must be read again for its stacks.
# A handler may save or log a little before the error ends the program. A program that allocated
# or launched this often afterwards went on.
_CALLS_OF_GOING_ON = 50
# CUDA's context and the libraries' code take up to this much in any process.
_CONTEXT_BYTES = 1 << 30
# A full GPU always has some waste. It is the cause only if it is this part of the live memory.
_LEAST_WASTE = 1 / 8


def _may_be_fatal(metadata: notes.ProcessMetadata, ending: Ending, raised: bool) -> bool:
    """Judge the process's last failure as far as can be done without its rows."""
    last = metadata.out_of_memory[-1]
    pool = last.allocator, last.device
    counts = (e.allocations for e in metadata.memory_peaks if (e.allocator, e.device) == pool)
    later = max(counts, default=0) - last.allocations
    went_on = later >= min(max(last.allocations, 1), _CALLS_OF_GOING_ON)
    return not went_on and (raised if ending["cause"] == "stop" else ending["status"] != 0)


def _launched_on(process: ProcessView) -> bool:
    """Return whether the process launched much after its last failure, or from that line again.

    Only that GPU counts, since the threads of other GPUs finish their work, as in DataParallel.
    """
    failure, stacks = process.file.metadata.out_of_memory[-1], process.stacks
    kernels, calls = process.rows["kernels"], process.call_of["kernels"]

    def is_later(block: slice) -> Array:
        mask: Array = calls[block] >= 0
        mask[mask] = process.calls.start.take(calls[block][mask]) > failure.time_ns
        if failure.allocator != "pinned":
            mask &= kernels.values("device", block) == failure.device
        return mask

    rows = rows_where(is_later, len(kernels))
    # An imported trace does not say how its program ended, so any launch counts.
    if len(rows) >= (1 if process.file.metadata.imported else _CALLS_OF_GOING_ON):
        return True
    frames = np.append(process.frames_of("kernels", rows), np.int64(_frame(process, failure)))
    # A library may clean up beneath the user's line, so the innermost line must be the same too.
    user, inner = (
        line_frames(stacks, each.take(frames))
        for each in (stacks.user_line, stacks.innermost(stacks.line > 0))
    )
    return bool(inner[-1] and ((user[:-1] == user[-1]) & (inner[:-1] == inner[-1])).any())


def _was_searching(process: ProcessView, ending: Ending) -> bool:
    """Return whether the process was stopped, or still runs, in a loop that catches failures."""
    is_cut_short = ending["cause"] == "running" or ending["signal"] in ("SIGTERM", "SIGINT")
    frames = [_frame(process, each) for each in process.file.metadata.out_of_memory]
    lines = line_frames(process.stacks, process.stacks.user_line.take(frames))
    return is_cut_short and lines[-1] in lines[:-1]


def _frame(process: ProcessView, failure: notes.OutOfMemory) -> int:
    return int(process.stacks.frames_at(np.array([failure.call_site]))[0])


class _Sharing(NamedTuple):
    """The GPU's memory that the failing allocator did not hold."""

    outside: int | None = None  # The rest of this process's.
    others: int | None = None
    other_pids: tuple[int, ...] = ()


def _sharing(failure: notes.OutOfMemory, pid: int) -> _Sharing:
    if failure.total_bytes is None or failure.free_bytes is None:
        return _Sharing(failure.other_allocator_bytes)
    rest = max(failure.total_bytes - failure.free_bytes - failure.reserved_bytes, 0)
    seen = failure.other_allocator_bytes or 0
    if not failure.requested_bytes:  # The process got no context, so none of it is its own.
        by_size = sorted(failure.processes, key=lambda each: -each.bytes)
        return _Sharing(0, rest, tuple(each.pid for each in by_size))
    # In a container NVML may give the host's ids, so the process is also looked for by its size.
    fitting = [each for each in failure.processes if each.bytes >= failure.reserved_bytes + seen]
    own = min(fitting, key=lambda each: (each.pid != pid, each.bytes), default=None)
    outside = min(own.bytes - failure.reserved_bytes if own else seen + _CONTEXT_BYTES, rest)
    others = sorted((e for e in failure.processes if e is not own), key=lambda each: -each.bytes)
    return _Sharing(outside, rest - outside, tuple(e.pid for e in others if e.pid != pid))


def _at_own_limit(failure: notes.OutOfMemory) -> bool:
    if failure.driver_refused is not None:
        return not failure.driver_refused
    # The driver hands out whole pages, so it may refuse a little less than is free.
    return (
        failure.allocator == "torch"
        and (failure.free_bytes or 0) > 2 * failure.requested_bytes + _CONTEXT_BYTES
    )


def _cause(failure: notes.OutOfMemory, sharing: _Sharing) -> str | None:
    """Name the largest waste if the request would fit without any, or else the live memory."""
    if failure.total_bytes is None or failure.free_bytes is None or failure.allocator == "pinned":
        return None
    if failure.requested_bytes > failure.total_bytes:
        return "request"
    waste, room = {"fragmentation": max(failure.reserved_bytes - failure.allocated_bytes, 0)}, 0
    if not _at_own_limit(failure):
        outside, seen = sharing.outside or 0, failure.other_allocator_bytes or 0
        waste["outside" if failure.allocator == "torch" else "framework"] = max(
            outside - _CONTEXT_BYTES, min(seen, outside)
        )
        waste["other_process"], room = sharing.others or 0, failure.free_bytes
    largest = max(waste, key=waste.__getitem__)
    would_fit = failure.requested_bytes <= room + sum(waste.values())
    is_large = waste[largest] > _LEAST_WASTE * failure.allocated_bytes
    return largest if would_fit and is_large else "live"


class Failures(NamedTuple):
    fatal: OutOfMemory | None  # The first that ended a process.
    ranks: list[int]  # All that one ended.
    caught: list[OutOfMemory]
    caught_count: int


def find_failures(context: Context) -> Failures:
    """Describe the failures of the selected processes. Of many processes, only a few are read."""
    files, entries = context.view.whole.files, context.processes
    last = {
        index: file.metadata.out_of_memory[-1]
        for index, file in enumerate(files)
        if file.metadata.out_of_memory and context.view.processes[index]
    }
    raised = {file for run in context.view.whole.runs if run.raised for file in run.files}
    ended = {
        at
        for at in last
        if _may_be_fatal(files[at].metadata, entries[at]["ended_by"], files[at] in raised)
    }
    fatal, caught = None, []
    for index in sorted(last, key=lambda at: (at not in ended, last[at].time_ns))[:_MOST_READ]:
        process = context.view.process(index)
        described = list(_described(process, entries))
        ending = entries[index]["ended_by"]
        if index in ended and (_was_searching(process, ending) or _launched_on(process)):
            ended.remove(index)
        if index in ended:
            own = described.pop()
            fatal = fatal or own
        caught += described
    ranks = sorted({rank for index in ended if (rank := entries[index]["rank"]) is not None})
    count = sum(each.number for each in last.values()) - len(ended)
    return Failures(fatal, ranks, caught, max(count, len(caught)))


def _described(process: ProcessView, entries: Sequence[Process]) -> Iterator[OutOfMemory]:
    lines, roles = LineNames(process.whole, process.stacks), roles_of(process).role
    for failure in process.file.metadata.out_of_memory:
        owner = whose(entries, process.index, Pool(failure.allocator, failure.device))
        yield _describe(process, failure, owner, lines, roles)


def _describe(
    process: ProcessView, failure: notes.OutOfMemory, owner: Whose, lines: LineNames, roles: Array
) -> OutOfMemory:
    stacks, sharing = process.stacks, _sharing(failure, process.file.metadata.pid)
    frame = _frame(process, failure)
    role = int(roles[frame])
    return {
        **owner,
        "requested_bytes": failure.requested_bytes,
        **place_at(lines, stacks, int(stacks.user_line[frame])),
        "time_ns": failure.time_ns - (origin_ns(process.whole) or failure.time_ns),
        "library_line": library_line(lines, stacks, frame),
        "module": stacks[stacks.module[frame]].name or None,
        "phase": ROLES[role] if role >= 0 else None,
        "cause": _cause(failure, sharing),
        "allocated_bytes": failure.allocated_bytes,
        "unused_bytes": max(failure.reserved_bytes - failure.allocated_bytes, 0),
        "outside_bytes": sharing.outside,
        "other_processes_bytes": sharing.others,
        "free_bytes": failure.free_bytes,
        "total_bytes": failure.total_bytes,
        "at_own_limit": _at_own_limit(failure),
        "other_pids": list(sharing.other_pids),
    }
