"""Finds the processes of a job, and ends them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable

import psutil

_KILL_LIMIT_S = 10.0  # A process that is stuck in the driver outlasts SIGKILL.


def is_running(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    found = []
    for root in roots:
        with contextlib.suppress(psutil.Error):
            found += [root, *root.children(recursive=True)]
    return found


def ignores_signal(pid: int, number: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        mask = status.read().partition(b"\nSigIgn:")[2].split()[:1]
        return any(int(bits, 16) >> (number - 1) & 1 for bits in mask)
    return False


def end_all(
    remaining: Callable[[], list[psutil.Process]],
    grace_s: float,
    was_signalled: Callable[[int], bool] = lambda pid: False,
    is_urgent: Callable[[], bool] = lambda: False,
) -> set[int]:
    """End the processes that `remaining` lists, and return the pids of those that needed SIGKILL.

    Each gets SIGTERM once, unless it `was_signalled` already. SIGKILL follows after `grace_s`, or
    as soon as `is_urgent` says so.
    """
    kill_at = time.monotonic() + grace_s
    terminated: set[int] = set()
    killed: set[int] = set()
    while (now := time.monotonic()) < kill_at + _KILL_LIMIT_S and (left := remaining()):
        if is_urgent():
            kill_at = min(kill_at, now)
        for process in left:
            with contextlib.suppress(psutil.Error):
                if now >= kill_at:
                    process.kill()
                    killed.add(process.pid)
                elif process.pid not in terminated and not was_signalled(process.pid):
                    terminated.add(process.pid)
                    process.terminate()
        time.sleep(0.02)
    return killed
