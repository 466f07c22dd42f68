"""Starts Python commands as forks of a process that has already imported PyTorch."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from support.machine import Result, eventually

_SERVER = Path(__file__).with_name("fork_server.py")


class ForkServer:
    def __init__(self):
        self._process = None

    def start(self, arguments, cwd, environment):
        """Run `python ARGUMENTS`, where the arguments begin with -m or -c.

        Variables that act as a process starts, such as LD_LIBRARY_PATH and PYTHONPATH, keep the
        values that the first command had.
        """
        self._process = self._process or subprocess.Popen(
            [sys.executable, _SERVER], env=environment, stdin=subprocess.PIPE, text=True
        )
        folder = tempfile.mkdtemp(dir=cwd)
        for name in ("pid", "status", "out", "err"):
            Path(folder, name).touch()
        request = {
            "folder": folder,
            "arguments": list(map(str, arguments)),
            "cwd": str(cwd),
            "environment": environment,
        }
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return ForkedJob(Path(folder))

    def close(self):
        if self._process:
            self._process.communicate()


class ForkedJob:
    """A command that runs while the test acts on it, as support.machine.Job does."""

    def __init__(self, folder):
        self._folder = folder
        self.pid = int(eventually((folder / "pid").read_text, 90))

    @property
    def err(self):
        return (self._folder / "err").read_text()

    def send_signal(self, number):
        os.kill(self.pid, number)

    def result(self):
        status = int(eventually((self._folder / "status").read_text, 110))
        return Result(status, (self._folder / "out").read_text(), self.err, 0.0, None)

    def close(self):
        """Kill the command if it still runs, and its ranks, which lead sessions of their own."""
        if not (self._folder / "status").read_text():
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                for child in psutil.Process(self.pid).children():
                    child.kill()
            with contextlib.suppress(ProcessLookupError):
                self.send_signal(signal.SIGKILL)
            self.result()
