"""Starts and stops the process that records telemetry and Xids."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from gpufl.errors import NotReadyError
from gpufl.format.file_names import telemetry_name
from gpufl.format.writing.manifest import TelemetryJson
from gpufl.model.series import NVML_TIMEOUT
from gpufl.record.output import Output
from gpufl.record.settings import TelemetryPlan

if TYPE_CHECKING:
    import subprocess

# This is longer than gpufl/device/identity.py waits for CUDA to list its devices.
_START_LIMIT_S = 75.0
# A job is not held up long for Xids alone. If NVML starts this slowly, so will the job's CUDA.
_LISTENER_START_LIMIT_S = 2.0
# The library holds cuInit for the listener, but only for 3 s, in case its launcher is suspended.
_CUDA_HELD_S = 2.9
_LAST_CHANCE_S = 0.01
_KILL_LIMIT_S = 1.0  # A process that is stuck in the driver outlasts SIGKILL.
_END_LIMIT_S, _LISTENER_END_LIMIT_S = 5.0, 2.0
# The driver may report a fault only as it tears the failed process down.
_LINGER_AFTER_FAILURE_S = 0.2
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from gpufl.record.telemetry_process import main; main(sys.argv[1])"
)


def _spawn(link: socket.socket, orders: str) -> subprocess.Popen[bytes]:
    import subprocess

    return subprocess.Popen(
        [sys.executable, "-c", _BOOT, orders, *map(str, sys.path)],
        stdin=link.fileno(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # This puts it out of reach of Ctrl-C and Ctrl-Z.
    )


class _Forked(NamedTuple):
    pid: int

    def poll(self) -> int | None:
        """Reap the child, and return None while it runs, as Popen.poll() does."""
        with contextlib.suppress(ChildProcessError):  # Target reaps every child that ends early.
            return os.waitpid(self.pid, os.WNOHANG)[0] or None
        return 0


def _fork(link: socket.socket, orders: str) -> _Forked:
    """Do what _spawn does, without the cost of a new interpreter."""
    if pid := os.fork():
        return _Forked(pid)
    try:
        os.setsid()
        # A collected file object of the parent's would close a descriptor that is in use again.
        gc.freeze()
        os.dup2(link.fileno(), 0)
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, 1)
        os.dup2(null, 2)
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        from gpufl.record.telemetry_process import main

        main(orders)
    finally:
        os._exit(1)


class TelemetryRecorder:
    """Runs telemetry_process.py for one run, and notes in the manifest how its start went.

    `fork` is safe only in a process that has a single thread and has not started CUDA.
    """

    def __init__(self, plan: TelemetryPlan, output: Output, run: int, fork: bool = False) -> None:
        self._samples = bool(plan.series)  # Otherwise it only listens for Xids.
        self._awaited = False
        self._failure: NotReadyError | None = None
        self._entry: TelemetryJson = {"series": list(plan.series)}
        output.runs[run]["telemetry"] = self._entry
        self._path = output.path / telemetry_name(output.launch, run)
        orders = json.dumps({**plan._asdict(), "path": str(self._path), "owner": os.getpid()})
        self._link, theirs = socket.socketpair()
        self._process: subprocess.Popen[bytes] | _Forked | None = None
        with theirs, self._noting_failure():
            self._process = (_fork if fork else _spawn)(theirs, orders)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def await_start(self) -> NotReadyError | None:
        """Return why the process failed to start, if it did. Only the first call waits."""
        if not (self._awaited or self._failure):
            self._awaited = True
            began = time.monotonic()
            # A byte comes before NVML starts, so that NVML is not blamed for Python's imports.
            with self._noting_failure():
                self._link.settimeout(_START_LIMIT_S)
                self._link.recv(1)
            self._read_answer(_START_LIMIT_S if self._samples else _LISTENER_START_LIMIT_S)
            if self._samples:
                self._give_up_if_silent()
            elif self._is_silent or time.monotonic() - began > _CUDA_HELD_S:
                self._entry["late"] = True
        return self._failure

    def stop(self, after_failure: bool = False) -> None:
        """Let the process take its last sample, and end it. A second call does nothing."""
        if self._link.fileno() < 0:
            return
        try:
            # If the start was never awaited, nothing used CUDA, and the file is of no use.
            if self._awaited and self._is_silent:
                self._read_answer(_LAST_CHANCE_S)
                self._give_up_if_silent()
            if self._entry.get("started"):
                with contextlib.suppress(OSError):
                    self._link.settimeout(_END_LIMIT_S if self._samples else _LISTENER_END_LIMIT_S)
                    linger_s = _LINGER_AFTER_FAILURE_S if after_failure else 0
                    self._link.send(b"%f\n" % linger_s, socket.MSG_NOSIGNAL)
                    self._link.recv(1)  # This returns when the process has exited.
        finally:
            self._kill()

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._fail(
                "telemetry_failed",
                f"The process that reads NVML did not start ({error}). Check that `gpufl monitor "
                "--once` works.",
            )

    def _read_answer(self, limit_s: float) -> None:
        with self._noting_failure(), contextlib.suppress(TimeoutError):
            self._link.settimeout(limit_s)
            if not (answer := self._link.recv(1 << 16)):
                raise ConnectionError("it ended at once")
            if problem := json.loads(answer):
                self._fail(problem["reason"], problem["message"])
            else:
                self._entry["started"] = True

    @property
    def _is_silent(self) -> bool:
        return not (self._failure or self._entry.get("started"))

    def _give_up_if_silent(self) -> None:
        if self._is_silent:
            self._fail(NVML_TIMEOUT, "NVML did not answer in time. Check that `nvidia-smi` works.")

    def _fail(self, reason: str, message: str) -> None:
        self._failure = NotReadyError(reason, message)
        self._entry.update({"reason": reason, "message": message})
        self._kill()

    def _kill(self) -> None:
        self._link.close()
        deadline = time.monotonic() + _KILL_LIMIT_S
        while self._process and self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGKILL)
            time.sleep(0.001)
        self._process = None
        if not self._entry.get("started"):
            with contextlib.suppress(OSError):
                self._path.unlink()  # The file holds no sample, and may be torn.
