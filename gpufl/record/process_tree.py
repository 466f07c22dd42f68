"""Ending a tree of processes. The guardian runs this module when the launcher has been killed."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterable

import psutil

# Long enough to save a capture, or a small checkpoint.
GRACE_S = 10.0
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


def end_all(
    remaining: Callable[[], list[psutil.Process]],
    grace_s: float,
    was_asked: Callable[[int], bool] = lambda pid: False,
) -> None:
    """SIGTERM, once, to each that has not had it; after the grace, SIGKILL."""
    began = time.monotonic()
    asked: set[int] = set()
    while (waited := time.monotonic() - began) < grace_s + _KILL_LIMIT_S and (left := remaining()):
        for process in left:
            with contextlib.suppress(psutil.Error):
                if waited > grace_s:
                    process.kill()
                elif process.pid not in asked and not was_asked(process.pid):
                    asked.add(process.pid)
                    process.terminate()
        time.sleep(0.02)


def _end_orphaned_target(pid: int) -> None:
    # Those whose parents die can no longer be found from the root.
    known = {psutil.Process(pid)}

    def remaining() -> list[psutil.Process]:
        known.update(with_descendants(known))
        return [each for each in known if each.is_running() and is_running(each.pid)]

    end_all(remaining, GRACE_S)


if __name__ == "__main__":
    with contextlib.suppress(psutil.Error, ValueError):
        _end_orphaned_target(int(sys.argv[1]))
    shutil.rmtree(sys.argv[2], ignore_errors=True)
