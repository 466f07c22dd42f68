"""`gpufl start` and `gpufl stop`, which open and close a recording window of a running job."""

from __future__ import annotations

import argparse
from pathlib import Path

from gpufl.errors import UsageError
from gpufl.record.windows import recording_problems, set_window
from gpufl.tools.output import say

_PROBLEMS_SHOWN = 3


class _Command:
    def __init__(self, opens: bool, about: str, outcome: str) -> None:
        self.__doc__ = about
        self._opens = opens
        self._outcome = outcome

    def configure(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("directory", metavar="DIR", type=Path, help="the -o directory of the running launch")
        add(
            "--timeout",
            metavar="SECONDS",
            type=float,
            default=30.0,
            help="how long to wait for every process to answer (default: 30)",
        )

    def run(self, arguments: argparse.Namespace) -> int:
        if not arguments.timeout > 0:
            raise UsageError("--timeout must be more than 0 seconds.")
        set_window(arguments.directory, self._opens, arguments.timeout)
        problems = recording_problems(arguments.directory) if self._opens else []
        for problem in problems[:_PROBLEMS_SHOWN]:
            say(f"warning: {problem}")
        say("error: not every process can record" if problems else self._outcome)
        return int(bool(problems))


start = _Command(True, "Start recording a job that was launched --paused.", "recording")
stop = _Command(False, "Stop recording a job, and leave it running.", "paused")
