"""The commands `start` and `stop`, which differ only in their direction."""

from __future__ import annotations

import argparse
from pathlib import Path

import gpufl
from gpufl.record import remote
from gpufl.tools.output import say

_TROUBLES_SHOWN = 3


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
            help="how long to wait for every process to follow (default: 30)",
        )

    def run(self, arguments: argparse.Namespace) -> int:
        if not arguments.timeout > 0:
            raise gpufl.UsageError("--timeout must be more than 0 seconds.")
        remote.set_window(arguments.directory, self._opens, arguments.timeout)
        troubles = remote.troubles(arguments.directory) if self._opens else []
        for trouble in troubles[:_TROUBLES_SHOWN]:
            say(f"warning: {trouble}")
        say("error: not every process can record" if troubles else self._outcome)
        return int(bool(troubles))


start = _Command(True, "Start recording a job that was launched --paused.", "recording")
stop = _Command(False, "Stop recording a job, and leave it running.", "paused")
