"""Finds the processes of a job, and ends them. The guardian runs this if the launcher is killed.

psutil is imported on first use, since it takes a tenth of a short launch and most need none of it.
"""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Set
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

KILL_AFTER_S = 30.0  # Slurm and Kubernetes give a job this long between SIGTERM and SIGKILL.
_KILL_LIMIT_S = 10.0  # A process that is stuck in the driver outlasts SIGKILL.


def own_children(besides: Set[int | None]) -> list[psutil.Process]:
    # Usually the kernel lists the launcher's helpers alone. Some kernels keep no such list.
    with contextlib.suppress(OSError):
        lists = (each.read_text() for each in Path("/proc/self/task").glob("*/children"))
        if (pids := set(map(int, " ".join(lists).split()))) and pids <= besides:
            return []
    import psutil

    return [child for child in psutil.Process().children() if child.pid not in besides]


def is_running(pid: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    import psutil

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
    import psutil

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


def _end_orphaned_job(target_pid: str, scratch: str) -> None:
    import psutil

    # Only this launch has its socket in that folder, so this finds orphans too.
    known = {
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("GPUFL_SOCKET", "").startswith(f"{scratch}/")
    }
    with contextlib.suppress(psutil.Error, ValueError):
        known.add(psutil.Process(int(target_pid)))

    def remaining() -> list[psutil.Process]:
        known.update(with_descendants(known))
        # The method rules out a pid that has been reused, and the function rules out a zombie.
        return [each for each in known if each.is_running() and is_running(each.pid)]

    end_all(remaining, KILL_AFTER_S)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _end_orphaned_job(*sys.argv[1:])
