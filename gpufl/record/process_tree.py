"""Ending a tree of processes. The guardian runs this module when the launcher has been killed."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterable

import psutil

from gpufl.record.guardian import KILL_AFTER_S

_KILL_LIMIT_S = 10.0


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


def ignores(pid: int, number: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        mask = status.read().partition(b"\nSigIgn:")[2].split()[:1]
        return any(int(bits, 16) >> (number - 1) & 1 for bits in mask)
    return False


def end_all(
    remaining: Callable[[], list[psutil.Process]],
    grace_s: float,
    was_asked: Callable[[int], bool] = lambda pid: False,
    is_urgent: Callable[[], bool] = lambda: False,
) -> set[int]:
    """SIGTERM, once, to each that has not been asked; after the grace, SIGKILL. Returns those."""
    kill_at = time.monotonic() + grace_s
    asked: set[int] = set()
    killed: set[int] = set()
    while (now := time.monotonic()) < kill_at + _KILL_LIMIT_S and (left := remaining()):
        if is_urgent():
            kill_at = min(kill_at, now)
        for process in left:
            with contextlib.suppress(psutil.Error):
                if now >= kill_at:
                    process.kill()
                    killed.add(process.pid)
                elif process.pid not in asked and not was_asked(process.pid):
                    asked.add(process.pid)
                    process.terminate()
        time.sleep(0.02)
    return killed


def _started_under(scratch: str) -> set[psutil.Process]:
    """It finds those too whose parents have died: only this launch has that folder."""
    return {
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("GPUFL_SOCKET", "").startswith(f"{scratch}/")
    }


def _end_orphaned_target(pid: str, scratch: str) -> None:
    known = _started_under(scratch)
    with contextlib.suppress(psutil.Error, ValueError):
        known.add(psutil.Process(int(pid)))

    def remaining() -> list[psutil.Process]:
        known.update(with_descendants(known))
        return [each for each in known if each.is_running() and is_running(each.pid)]

    end_all(remaining, KILL_AFTER_S)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _end_orphaned_target(*sys.argv[1:])
