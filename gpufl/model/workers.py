"""Shares work on many files among forked processes, and merges the totals that they return."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpufl.errors import GpuflError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_processes_sharing_cores = 1

_Self = TypeVar("_Self", bound="Mergeable")


def cores() -> int:
    """Return how many cores this process should keep busy."""
    return max(len(os.sched_getaffinity(0)) // _processes_sharing_cores, 1)


def in_processes(
    function: Callable[[_Item], _Result], items: Sequence[_Item], workers: int
) -> Iterator[_Result]:
    """Do what map() does, in up to `workers` forked processes.

    Forking is not safe in a process that uses CUDA. With one worker, nothing is forked.

    Each worker has its own pipe, and waits while that is full, so results never pile up. The pools
    of the standard library share one pipe, and hang if a worker is killed while it writes to it.
    """
    pipes: list[Connection] = []
    workers = min(workers, len(items))
    if workers > 1:
        ctypes.CDLL(None).malloc_trim(0)  # Each worker would otherwise inherit the free heap.
    with contextlib.ExitStack() as stack:
        # If there are no more processes or descriptors, the missing workers' share is done here.
        with contextlib.suppress(OSError):
            while workers > 1 and len(pipes) < workers:
                share = map(function, items[len(pipes) :: workers])
                pipes.append(stack.enter_context(_worker(share, workers)))
        for at, item in enumerate(items):
            yield function(item) if at % workers >= len(pipes) else _received(pipes[at % workers])


@contextlib.contextmanager
def standing_workers(
    serve: Callable[[Iterator[_Item]], Iterator[_Result]], workers: int
) -> Iterator[Callable[[Sequence[_Item]], list[_Result]] | None]:
    """Fork workers for items that are only known later, when forking may no longer be safe.

    Each runs the generator `serve`, which yields a result for each item. This gives a function that
    returns the results of some items, or None if there is no worker.
    """
    import multiprocessing

    pipes: list[tuple[Connection, Connection]] = []

    def results(items: Sequence[_Item]) -> list[_Result]:
        found: list[_Result] = []
        while busy := list(zip(pipes, items[len(found) :], strict=False)):
            for (asking, _), item in busy:
                with contextlib.suppress(OSError):  # The missing answer tells of a dead worker.
                    asking.send(item)
            found += [_received(answers) for (_, answers), _ in busy]
        return found

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            while workers > 1 and len(pipes) < workers:
                asked, asking = map(stack.enter_context, multiprocessing.Pipe(duplex=False))
                answers = stack.enter_context(_worker(serve(iter(asked.recv, None)), workers))
                pipes.append((asking, answers))
        yield results if pipes else None


def _received(pipe: Connection) -> Any:
    try:
        result, its_traceback = pipe.recv()
    except (EOFError, OSError):
        raise GpuflError(
            "A worker was killed, perhaps for lack of memory. Run on fewer cores, with taskset."
        ) from None
    if its_traceback:
        raise result from RuntimeError(its_traceback)
    return result


@contextlib.contextmanager
def _worker(results: Iterator[object], workers: int) -> Iterator[Connection]:
    """Fork a process that computes `results`, and give the pipe through which it sends them."""
    import multiprocessing  # Only a large job needs it, and importing it would slow every report.

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    def work() -> None:
        global _processes_sharing_cores
        _processes_sharing_cores = workers
        # The parent alone reports an interruption, and cleans up after it.
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        with contextlib.suppress(RuntimeError):  # No more threads can be started.
            threading.Thread(target=exit_with_parent, daemon=True).start()
        try:
            for result in results:
                sender.send((result, None))
        except Exception as error:
            sender.send((error, traceback.format_exc()))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    with receiver:
        with sender:
            process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
            process.start()
        try:
            yield receiver
        finally:
            process.kill()
            process.join()


class Mergeable:
    """Totals that add up attribute by attribute. A subclass with other totals overrides merge.

    Numbers and arrays are summed, flags are or-ed, lists and sets are joined, and dicts are merged
    key by key. Any other value but None needs a `merge` of its own.
    """

    def merge(self: _Self, later: _Self) -> None:
        """Add the totals of processes that come after this object's, and use `later` up."""
        _merged(vars(self), vars(later))


def _merged(own: Any, more: Any) -> Any:
    if own is None or more is None:
        return more if own is None else own
    match own:
        case bool() | set():
            return own | more
        case int() | float() | np.number() | np.ndarray():
            return own + more
        case list():
            own.extend(more)
        case dict():
            for key, value in more.items():
                own[key] = _merged(own.get(key), value)
        case _:
            own.merge(more)
    return own
