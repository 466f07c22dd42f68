"""What telemetry to record, and the life of the process that records it."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpufl.errors import NotReadyError, UsageError
from gpufl.format.file_names import telemetry_name
from gpufl.model.series import DEFAULT, NVML_TIMEOUT, parse_series
from gpufl.record.options import TELEMETRY_INTERVAL_S, split_names
from gpufl.record.output import Output
from gpufl.record.settings import Settings

_INTERVALS_S = (0.01, 3600)

_START_LIMIT_S = 75.0  # longer than identity.py waits for CUDA
# A job is not held up for Xids alone. If NVML starts this slowly, so will the job's CUDA. The time
# that Python takes to start, which is long on a busy host, does not count.
_LISTENER_START_LIMIT_S = 2.0
_CUDA_HELD_S = 2.9  # The library lets cuInit go on after 3 s, in case its launcher is suspended.
_LAST_CHANCE_S = 0.01
_END_LIMIT_S, _LISTENER_END_LIMIT_S = 5.0, 2.0
_LINGER_S = 0.2  # the driver may report a fault only as it tears the process down
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from gpufl.record.telemetry_process import main; main(sys.argv[1])"
)


class TelemetryPlan(NamedTuple):
    """With no `series`, only Xids are recorded."""

    series: tuple[str, ...] = ()
    interval_s: float = TELEMETRY_INTERVAL_S
    max_bytes: int | None = None


def plan_telemetry(settings: Settings) -> TelemetryPlan:
    series, interval_s = settings.given.get("telemetry"), settings.given.get("telemetry_interval")
    if series is None or series is False:
        if interval_s is not None:
            raise UsageError(
                "--telemetry-interval (telemetry_interval=) needs --telemetry (telemetry=). Add "
                "that, or leave the option out."
            )
        return TelemetryPlan()
    chosen = DEFAULT if series is True else parse_series(split_names(series))
    least, most = _INTERVALS_S
    with contextlib.suppress(ValueError):
        seconds = TELEMETRY_INTERVAL_S if interval_s is None else float(str(interval_s))
        if least <= seconds <= most:
            max_size = settings.encoded["max_size"]
            return TelemetryPlan(chosen, seconds, int(max_size) if max_size else None)
    raise UsageError(
        f"--telemetry-interval (telemetry_interval=) must be from {least} to {most} seconds, "
        f"not {interval_s!r}."
    )


def has_nvml() -> bool:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


class TelemetryRecorder:
    """Starts the process, and keeps the run's entry in the manifest true of it."""

    def __init__(self, plan: TelemetryPlan, output: Output, run: int) -> None:
        import socket
        import subprocess

        self._plan, self._awaited = plan, False
        self._failure: NotReadyError | None = None
        self._entry: dict[str, Any] = {"series": plan.series}
        output.runs[run]["telemetry"] = self._entry
        self._path = output.path / telemetry_name(output.launch, run)
        told = json.dumps({**plan._asdict(), "path": str(self._path), "owner": os.getpid()})
        self._link, theirs = socket.socketpair()
        self._process: subprocess.Popen[bytes] | None = None
        with theirs, self._noting_failure():
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, told, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of Ctrl-C and Ctrl-Z
            )

    @property
    def pids(self) -> list[int]:
        return [self._process.pid] if self._process and self._process.returncode is None else []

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

    def await_start(self) -> NotReadyError | None:
        """Returns why it failed, if it did. Only the first call waits."""
        if not (self._awaited or self._failure):
            self._awaited = True
            began = time.monotonic()
            self._await_python()
            self._hear_answer(_START_LIMIT_S if self._plan.series else _LISTENER_START_LIMIT_S)
            if self._plan.series:
                self._give_up_if_silent()
            elif self._is_silent or time.monotonic() - began > _CUDA_HELD_S:
                self._entry["late"] = True
        return self._failure

    def _await_python(self) -> None:
        """The process sends one byte once it has imported what it needs, before it calls NVML."""
        with self._noting_failure():
            self._link.settimeout(_START_LIMIT_S)
            self._link.recv(1)

    def _hear_answer(self, limit_s: float) -> None:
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
        self._entry.update(reason=reason, message=message)
        self._kill()

    def stop(self, after_failure: bool = False) -> None:
        """It may be called again. If the start was never awaited, nothing used CUDA."""
        import socket

        if self._link.fileno() < 0:
            return
        try:
            if self._awaited and self._is_silent:
                self._hear_answer(_LAST_CHANCE_S)
                self._give_up_if_silent()
            if self._entry.get("started"):
                with contextlib.suppress(OSError):
                    self._link.settimeout(
                        _END_LIMIT_S if self._plan.series else _LISTENER_END_LIMIT_S
                    )
                    self._link.send(b"%f\n" % (_LINGER_S * after_failure), socket.MSG_NOSIGNAL)
                    self._link.recv(1)
        finally:
            self._kill()

    def _kill(self) -> None:
        import subprocess

        self._link.close()
        if self._process:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the driver
                self._process.wait(1)
        if not self._entry.get("started"):
            with contextlib.suppress(OSError):
                self._path.unlink()  # which may be torn, and holds nothing
