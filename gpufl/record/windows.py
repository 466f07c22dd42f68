"""When a launched job records: the launcher's switch, and the requests that move it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gpufl.errors import UsageError
from gpufl.format.file_names import REQUEST
from gpufl.record.output import Output

TICK_S = 0.02
LIGHT_EVERY_S, LIGHT_DURATION_S = 20.0, 0.2
_REQUEST_INTERVAL_S = 0.1


class WindowPlan(NamedTuple):
    paused: bool = False
    delay_s: float | None = None
    duration_s: float | None = None
    profiler_api: bool = False
    every_s: float | None = None

    @property
    def source(self) -> str | None:
        """What opens the windows, as the manifest says it. None if recording is always on."""
        if self.profiler_api:
            return "cuda-profiler-api"
        return None if self == WindowPlan() else "launcher"

    def check(self) -> None:
        if self.profiler_api and self != WindowPlan(profiler_api=True):
            raise UsageError(
                "With --capture-range the program says when to record. Leave out --paused, "
                "--delay, --duration, --every and --light."
            )
        if self.paused and self.delay_s is not None:
            raise UsageError(
                "--paused waits for `gpufl start`, and --delay for a time. Give one of them."
            )
        if not 0 <= (self.delay_s or 0) < math.inf:
            raise UsageError(f"--delay must be 0 or more seconds, not {self.delay_s}.")
        if self.duration_s is not None and not 0 < self.duration_s < math.inf:
            raise UsageError(f"--duration must be more than 0 seconds, not {self.duration_s}.")
        if self.every_s is not None and self.duration_s is None:
            raise UsageError("--every repeats a window. Give its length with --duration.")
        if self.every_s is not None and not (self.duration_s or 0) < self.every_s < math.inf:
            raise UsageError(
                f"--every must be more than the {self.duration_s:g} seconds of --duration, "
                f"not {self.every_s:g}."
            )


class Request(NamedTuple):
    """The last word of `gpufl start` or `gpufl stop`, kept in the capture's directory."""

    serial: int = 0
    open: bool = False

    @staticmethod
    def read(directory: Path) -> Request:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, OverflowError):
            fields = json.loads((directory / REQUEST).read_bytes())
            return Request(int(fields["serial"]), bool(fields["open"]))
        return Request()


class Switch:
    """One run's switch. Its processes watch the size of the file at `path`: odd means record."""

    def __init__(
        self, plan: WindowPlan, path: str, output: Output, save: Callable[[], None]
    ) -> None:
        self._plan = plan
        self._path = Path(path)
        self._output = output
        self._save = save
        self._position = 0
        self._reached: dict[int, int] = {}  # the position that each process has acted on
        self._opens_at = time.monotonic() + plan.delay_s if plan.delay_s else math.inf
        self._closes_at = math.inf
        # A start with a duration was spent on the run that answered it.
        self._request = Request(output.details.get("request", 0) if plan.duration_s else 0)
        self._looks_at = 0.0
        self._path.touch()
        self._turn(not plan.paused and not plan.delay_s)

    def hear(self, event: dict[str, Any]) -> None:
        if event["event"] in ("ready", "switched"):
            self._reached[event["pid"]] = event["position"]
        elif event["event"] == "detached":
            self._reached.pop(event["pid"], None)

    def tick(self) -> None:
        now = time.monotonic()
        if now >= self._looks_at:
            self._looks_at = now + _REQUEST_INTERVAL_S
            if (request := Request.read(self._output.path)).serial > self._request.serial:
                self._request = request
                self._opens_at = math.inf
                self._turn(request.open)
        if now >= self._opens_at:
            self._turn(True)
        if now >= self._closes_at:
            self._turn(False)
            if self._plan.every_s and self._plan.duration_s:
                self._opens_at = now + self._plan.every_s - self._plan.duration_s
        # The duration counts only from when there is a process to record.
        if self._plan.duration_s and self._is_open and self._position in self._reached.values():
            self._closes_at = min(self._closes_at, now + self._plan.duration_s)
        if self._request.serial > self._output.details.get("request", 0) and not self.is_awaited():
            self._output.details["request"] = self._request.serial
            self._save()

    def close_for_good(self) -> bool:
        """For when the launcher leaves. Returns False if recording was to go on in any case."""
        if self._is_open and not (self._plan.paused or self._plan.duration_s):
            return False
        self._opens_at = self._looks_at = math.inf
        self._turn(False)
        return True

    @property
    def _is_open(self) -> bool:
        return self._position % 2 == 1

    def _turn(self, wanted: bool) -> None:
        self._closes_at = math.inf
        if wanted:
            self._opens_at = math.inf
        if wanted != self._is_open:
            self._position += 1
            os.truncate(self._path, self._position)

    def is_awaited(self) -> bool:
        """Whether a process has yet to follow."""
        from gpufl.record.process_tree import is_running

        behind = (pid for pid, position in self._reached.items() if position < self._position)
        return any(map(is_running, behind))
