"""The share of a core that `gpufl monitor` takes at one tick a second, once it has started."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time
from pathlib import Path

from benchmarks.figures import Measure, MissingError, Target
from benchmarks.workers import GPUFL_COMMAND, last_line, program

_WARM_UP_S, _ROUND_S = 5, 5
_OURS = {
    "live view, 80x24": ([], 80, 24),
    "live view, 200x60, all series": (["--series", "all"], 200, 60),
    "jsonl": (["--format", "jsonl"], 80, 24),
    "prometheus, between scrapes": (["--prometheus", "0"], 80, 24),
}
_PEERS = {"nvidia-smi dmon": ["dmon", "-s", "pucvmt"], "nvidia-smi -l 1": ["-l", "1"]}


def cpu_seconds(pid: int) -> float:
    """Return the CPU time of all a process's threads. /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)  # This is the id that clock_getcpuclockid() gives.


class _OnTerminal:
    def __init__(self, command: list[str], columns: int, lines: int, scratch: Path) -> None:
        self.terminal, its_end = pty.openpty()
        fcntl.ioctl(its_end, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
        self._process = subprocess.Popen(
            command,
            cwd=scratch,
            env={**os.environ, "TERM": "xterm", "XDG_CONFIG_HOME": str(scratch)},
            stdin=its_end,
            stdout=its_end,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._its_end = its_end  # It stays open, or reading would fail once the program ends.

    def cpu_s(self) -> float:
        if self._process.poll() is not None:
            raise MissingError(last_line(self._process.communicate()[1].decode(errors="replace")))
        return cpu_seconds(self._process.pid)

    def close(self) -> None:
        with self._process:
            self._process.kill()
        os.close(self.terminal)
        os.close(self._its_end)


def _drain(terminals: list[int], seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        for terminal in select.select(terminals, [], [], left)[0]:
            os.read(terminal, 1 << 16)


def measure(scratch: Path, rounds: int) -> list[Measure]:
    """Run all the monitors at once, so that they see the same GPUs."""
    cost = Measure("Monitoring at one tick a second", "% of a core", [Target(n, 1) for n in _OURS])
    running: dict[str, _OnTerminal] = {}
    with contextlib.ExitStack() as stack:

        def start(name: str, command: list[str], columns: int = 80, lines: int = 24) -> None:
            running[name] = _OnTerminal(command, columns, lines, scratch)
            stack.callback(running[name].close)
            time.sleep(0.15)  # Otherwise their ticks would meet at the driver's lock.

        for name, (options, columns, lines) in _OURS.items():
            start(name, [*GPUFL_COMMAND, "monitor", *options], columns, lines)
        for name, options in _PEERS.items():
            with cost.noting_absence(name):
                start(name, [program("nvidia-smi"), *options])
        before: dict[str, float] = {}
        for seconds in (_WARM_UP_S, *[_ROUND_S] * rounds):
            _drain([each.terminal for each in running.values()], seconds)
            for name in [name for name in running if name not in cost.missing]:
                with cost.noting_absence(name):
                    now = running[name].cpu_s()
                    if name in before:
                        cost.add(name, 100 * (now - before[name]) / seconds)
                    before[name] = now
            if running.keys() <= cost.missing.keys():
                break
    return [cost]
