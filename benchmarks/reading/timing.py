"""Runs a command as a whole process, and takes its time and its peak memory."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

_MIB = 1 << 20
# A child's peak counts what its parent held when it forked, so a small parent starts it.
_TIMER = """
import os, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[2]) or None])
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[3], sys.argv[3:], os.environ), 0)
with open(sys.argv[1], "w") as out:
    print(time.perf_counter() - began, usage.ru_maxrss * 1024, file=out)
sys.exit(status != 0)
"""


def run_python(
    scratch: Path,
    arguments: Sequence[str],
    cores: int = 0,
    whole_tree: bool = False,
    variables: Mapping[str, str] | None = None,
) -> tuple[float, float, str]:
    """Run Python, and return its seconds, its peak memory in MiB and its output.

    The peak is the largest process's RSS. That of the `whole_tree` is sampled, which takes time.
    """
    figures, tree_bytes = scratch / "figures", 0
    command = [sys.executable, "-S", "-c", _TIMER, str(figures), str(cores), sys.executable]
    # An installed package has its bytecode, so a checkout may keep some too.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment.update(variables or {})
    with tempfile.TemporaryFile("w+") as out:
        with subprocess.Popen(
            [*command, *arguments], cwd=scratch, env=environment, stdout=out
        ) as timer:
            while whole_tree and timer.poll() is None:
                tree_bytes = max(tree_bytes, _descendants_bytes(timer.pid))
                time.sleep(0.01)
        if timer.returncode:
            raise RuntimeError(f"This failed: python {' '.join(arguments)}")
        seconds, peak_bytes = map(float, figures.read_text().split())
        out.seek(0)
        return seconds, max(peak_bytes, tree_bytes) / _MIB, out.read()


def _descendants_bytes(pid: int) -> int:
    """Sum the proportional set sizes, so that a page which forked workers share counts once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
