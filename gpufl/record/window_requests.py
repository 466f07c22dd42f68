"""How `gpufl start` and `gpufl stop` reach a job's launchers, and hear their answers.

A request is a file in the capture's directory, and each launcher answers in its manifest. So it
reaches every host that shares the directory.
"""

from __future__ import annotations

import contextlib
import json
import time
from pathlib import Path
from typing import NamedTuple

from gpufl.errors import GpuflError, UsageError
from gpufl.format.file_names import REQUEST
from gpufl.format.writing.manifest import ManifestJson, write_json
from gpufl.record.output import has_ended, read_manifests

_POLL_S = 0.02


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
        time.sleep(_POLL_S)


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
