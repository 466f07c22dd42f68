"""When a launched job records: the plan of its windows, the switch, and the requests that flip it.

A request of `gpufl start` or `gpufl stop` is a file in the capture's directory, and each launcher
answers in its manifest. So it reaches every host that shares the directory.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gpufl.errors import GpuflError, UsageError
from gpufl.format.file_names import REQUEST
from gpufl.format.writing.manifest import ManifestJson, write_json
from gpufl.record.output import Output, has_ended, read_manifests
from gpufl.record.process_tree import is_running
from gpufl.record.watchdog import Event

LIGHT_EVERY_S, LIGHT_DURATION_S = 20.0, 0.2
_REQUEST_POLL_S, _ANSWER_POLL_S = 0.1, 0.02


class NoAnswerError(GpuflError):
    status = 1


class Request(NamedTuple):
    """The latest `gpufl start` or `gpufl stop`. A manifest names the serial that it has obeyed."""

    serial: int = 0
    open: bool = False

    @staticmethod
    def read(directory: Path) -> Request:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, OverflowError):
            fields = json.loads((directory / REQUEST).read_bytes())
            return Request(int(fields["serial"]), bool(fields["open"]))
        return Request()


def set_window(directory: Path, wanted_open: bool, limit_s: float) -> None:
    """Open or close the window, and return when every process of the job has followed."""
    try:
        _require_listener(directory)
        request = Request(Request.read(directory).serial + 1, wanted_open)
        write_json(directory / REQUEST, request._asdict())
    except OSError as error:
        raise UsageError(
            f"Cannot use {directory}: {error.strerror}. Give the -o directory of a running "
            "`gpufl launch --paused`, as the user who launched it."
        ) from None
    deadline = time.monotonic() + limit_s
    while behind := [
        str(manifest.get("member") or manifest.get("host"))
        for manifest in read_manifests(directory)
        if _listens(manifest) and manifest.get("request", 0) < request.serial
    ]:
        if time.monotonic() > deadline:
            raise NoAnswerError(
                f"No answer in {limit_s:g} s from the job on {', '.join(sorted(behind)[:8])}. It "
                "may be suspended, killed or waiting for a long kernel; if it goes on, the request "
                "still holds. --timeout waits longer."
            )
        time.sleep(_ANSWER_POLL_S)


def recording_problems(directory: Path) -> list[str]:
    """Return what keeps any process from recording, in the runs that are under way."""
    return [
        f"process {event.get('pid')}: {event.get('message')}"
        for manifest in read_manifests(directory)
        for run in manifest.get("runs", ())
        if run.get("exit_status") is None
        for event in run.get("events", ())
        if event.get("event") in ("problem", "failed")
    ]


def _listens(manifest: ManifestJson) -> bool:
    return not has_ended(manifest) and manifest.get("windows") == "launcher"


def _require_listener(directory: Path) -> None:
    manifests = read_manifests(directory)
    if any(map(_listens, manifests)):
        return
    if not manifests:
        cause = "was not found"
    elif all(map(has_ended, manifests)):
        cause = "has ended"
    else:
        cause = "was launched without --paused, --delay or --duration"
    raise UsageError(
        f"The job of {directory} {cause}. Give the -o directory of a running "
        "`gpufl launch --paused`."
    )


class WindowPlan(NamedTuple):
    paused: bool = False
    delay_s: float | None = None
    duration_s: float | None = None
    profiler_api: bool = False
    every_s: float | None = None

    @property
    def source(self) -> str | None:
        """What opens the windows, in the manifest's words, or None if recording is always on."""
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


class Switch:
    """Opens and closes the windows of one run, by the clock and on request.

    The switch's position is the size of the file at `path`, which the run's processes watch. It
    only grows, and they record while it is odd. `save` writes the manifest.
    """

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
        # With --duration, a `gpufl start` that an earlier run has obeyed opens no second window.
        self._request = Request(output.manifest.get("request", 0) if plan.duration_s else 0)
        self._reads_request_at = 0.0
        self._path.touch()
        self._set_open(not plan.paused and not plan.delay_s)

    def note_event(self, event: Event) -> None:
        if event["event"] in ("ready", "switched"):
            self._reached[event["pid"]] = event["position"]
        elif event["event"] == "detached":
            self._reached.pop(event["pid"], None)

    def tick(self) -> None:
        now = time.monotonic()
        if now >= self._reads_request_at:
            self._reads_request_at = now + _REQUEST_POLL_S
            if (request := Request.read(self._output.path)).serial > self._request.serial:
                self._request = request
                self._opens_at = math.inf
                self._set_open(request.open)
        if now >= self._opens_at:
            self._set_open(True)
        if now >= self._closes_at:
            self._set_open(False)
            if self._plan.every_s and self._plan.duration_s:
                self._opens_at = now + self._plan.every_s - self._plan.duration_s
        # The duration counts only from when there is a process to record.
        if self._plan.duration_s and self._is_open and self._position in self._reached.values():
            self._closes_at = min(self._closes_at, now + self._plan.duration_s)
        if self._request.serial > self._output.manifest.get("request", 0) and not self.is_pending():
            self._output.manifest["request"] = self._request.serial
            self._save()

    def close_for_good(self) -> bool:
        """Close the window as the launcher leaves, unless none was to close. Return if it did."""
        if self._is_open and not (self._plan.paused or self._plan.duration_s):
            return False
        self._opens_at = self._reads_request_at = math.inf
        self._set_open(False)
        return True

    @property
    def _is_open(self) -> bool:
        return self._position % 2 == 1

    def _set_open(self, wanted: bool) -> None:
        self._closes_at = math.inf
        if wanted:
            self._opens_at = math.inf
        if wanted != self._is_open:
            self._position += 1
            os.truncate(self._path, self._position)

    def is_pending(self) -> bool:
        """Return whether a live process has yet to follow the switch."""
        behind = (pid for pid, position in self._reached.items() if position < self._position)
        return any(map(is_running, behind))
