"""Asking and telling a job's launchers. It goes through their directory, so it reaches any host."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

from gpufl.errors import GpuflError, UsageError
from gpufl.format.file_names import REQUEST
from gpufl.format.manifest_writer import write_json
from gpufl.record.output import read_manifests
from gpufl.record.windows import TICK_S, Request


class NoAnswerError(GpuflError):
    status = 1


def _manifests(directory: Path) -> list[dict[str, Any]]:
    manifests = []
    for manifest in read_manifests(directory):
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
            request = int(manifest.get("request", 0))
            manifests.append({**manifest, "request": request, "ended": _has_ended(manifest)})
    return manifests


def _has_ended(manifest: dict[str, Any]) -> bool:
    return bool(manifest.get("ended", "launch" not in manifest or manifest["command"] is None))


def _listens(manifest: dict[str, Any]) -> bool:
    return not manifest["ended"] and manifest.get("windows") == "launcher"


def _require_listener(directory: Path) -> None:
    manifests = _manifests(directory)
    if any(map(_listens, manifests)):
        return
    cause = (
        "was launched without --paused, --delay or --duration"
        if not all(manifest["ended"] for manifest in manifests)
        else "has ended"
        if manifests
        else "was not found"
    )
    raise UsageError(
        f"The job of {directory} {cause}. Give the -o directory of a running "
        "`gpufl launch --paused`."
    )


def all_ended(directory: Path) -> bool:
    return all(each["ended"] for each in _manifests(directory))


def troubles(directory: Path) -> list[str]:
    """What keeps processes of the runs under way from recording."""
    found = []
    for manifest in _manifests(directory):
        with contextlib.suppress(TypeError, KeyError):
            found += [
                f"process {event['pid']}: {event['message']}"
                for run in manifest["runs"]
                if run["exit_status"] is None
                for event in run["events"]
                if event["event"] in ("problem", "failed")
            ]
    return found


def set_window(directory: Path, wanted_open: bool, limit_s: float) -> None:
    """Returns when every process of the job has acted on it."""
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
        for manifest in _manifests(directory)
        if _listens(manifest) and manifest["request"] < request.serial
    ]:
        if time.monotonic() > deadline:
            raise NoAnswerError(
                f"No answer in {limit_s:g} s from the job on {', '.join(sorted(behind)[:8])}. It "
                "may be suspended, killed or waiting for a long kernel; if it goes on, the request "
                "still holds. --timeout waits longer."
            )
        time.sleep(TICK_S)
