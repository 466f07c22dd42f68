"""Shares work on many files among forked processes."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NoReturn, TypeVar

from gpufl.errors import GpuflError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_sharing = 1  # how many processes, this one among them, work side by side


def cores() -> int:
    """How many this process should keep busy."""
    return max(len(os.sched_getaffinity(0)) // _sharing, 1)


def in_processes(
    function: Callable[[_Item], _Result], items: Sequence[_Item], workers: int
) -> Iterator[_Result]:
    """Like map(). A worker waits while its pipe is full, so results never pile up.

    Forking is not safe in a process that uses CUDA. With one worker, nothing is forked.
    """
    workers = min(workers, len(items))
    children: list[tuple[int, BinaryIO]] = []
    try:
        while workers > 1 and len(children) < workers:
            reading, writing = os.pipe()
            pipe = open(reading, "rb")  # noqa: SIM115
            with open(writing, "wb") as out:
                if not (pid := os.fork()):
                    # With no reader but the parent, a worker ends when that is killed.
                    for each in (pipe, *(other for _, other in children)):
                        each.close()
                    _work(function, items[len(children) :: workers], out, workers)
                children.append((pid, pipe))
    except OSError:
        pass  # out of processes or descriptors: the missing workers' share is done here
    try:
        for at, item in enumerate(items):
            turn = at % workers
            yield _receive(children[turn][1]) if turn < len(children) else function(item)
    finally:
        # If SIGCHLD is ignored, a worker that has ended is gone already.
        for pid, results in children:
            with results, contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pid, _ in children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


def _work(
    function: Callable[[_Item], object], items: Sequence[_Item], out: BinaryIO, workers: int
) -> NoReturn:
    global _sharing
    try:
        _sharing = workers
        for item in items:
            try:
                result = function(item)
            except GpuflError as error:
                result = error
            except Exception:
                result = RuntimeError(f"A worker failed:\n{traceback.format_exc()}")
            pickle.dump(result, out, pickle.HIGHEST_PROTOCOL)
            out.flush()
    finally:
        os._exit(0)


def _receive(pipe: BinaryIO) -> _Result:  # type: ignore[type-var]
    try:
        result: _Result = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        raise GpuflError(
            "A worker was killed, perhaps for lack of memory. Run on fewer cores, with taskset."
        ) from None
    if isinstance(result, Exception):
        raise result
    return result
