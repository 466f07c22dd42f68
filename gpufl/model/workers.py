"""Shares work on many files among forked processes."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from gpufl.errors import GpuflError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_TASKS_PER_WORKER = 16  # More tasks even out the load, but each costs a round trip.

# These are set in a worker. It inherits its function, since pickling would copy the whole capture.
_function: Callable[[Any], Any]
_processes_sharing_cores = 1


def cores() -> int:
    """Return how many cores this process should keep busy."""
    return max(len(os.sched_getaffinity(0)) // _processes_sharing_cores, 1)


def in_processes(
    function: Callable[[_Item], _Result], items: Sequence[_Item], workers: int
) -> Iterator[_Result]:
    """Do what map() does, in up to `workers` forked processes.

    Forking is not safe in a process that uses CUDA. With one worker, nothing is forked.
    """
    if (workers := min(workers, len(items))) <= 1:
        yield from map(function, items)
        return
    # Only a large job needs these, and importing them would slow every report.
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    try:
        try:
            context = multiprocessing.get_context("fork")
            pool = ProcessPoolExecutor(workers, context, _start_worker, (function, workers))
            per_task = max(len(items) // (workers * _TASKS_PER_WORKER), 1)
            results = pool.map(_call_function, items, chunksize=per_task)
        except OSError:
            # There are no more processes or no semaphores. Any worker would wait for ever.
            for worker in multiprocessing.active_children():
                worker.kill()
            yield from map(function, items)
            return
        try:
            yield from results
        finally:
            pool.shutdown(cancel_futures=True)
    except BrokenProcessPool:
        raise GpuflError(
            "A worker was killed, perhaps for lack of memory. Run on fewer cores, with taskset."
        ) from None


def _start_worker(function: Callable[[Any], Any], workers: int) -> None:
    global _function, _processes_sharing_cores
    _function, _processes_sharing_cores = function, workers
    # The parent alone reports an interruption, and cleans up after it.
    for number in (signal.SIGINT, signal.SIGTERM):
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """The pool's workers would otherwise wait for ever once their parent has been killed."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _call_function(item: object) -> Any:
    return _function(item)
