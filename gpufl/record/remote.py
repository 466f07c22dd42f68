"""Asking and telling a job's launchers. It goes through their directory, so it reaches any host."""

from __future__ import annotations

import contextlib
import json
import time
from pathlib import Path
from typing import Any

from gpufl.errors import GpuflError, UsageError
from gpufl.record.job import Member
from gpufl.record.output import REQUEST, is_manifest, write_json
from gpufl.record.windows import TICK_S, Request


class NoAnswerError(GpuflError):
    status = 1


def _manifests(directory: Path) -> list[dict[str, Any]]:
    manifests = []
    for file in directory.iterdir():
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            if is_manifest(file.name) and file.is_file():
                manifest = dict(json.loads(file.read_bytes()))
                manifest["request"] = int(manifest.get("request", 0))
                manifest["ended"] = _has_ended(manifest)
                manifests.append(manifest)
    return manifests


def _has_ended(manifest: dict[str, Any]) -> bool:
    statuses = [run["exit_status"] for run in manifest["runs"]]
    return any(statuses) or None not in statuses or manifest["command"] is None


def _listeners(directory: Path) -> list[dict[str, Any]]:
    manifests = _manifests(directory)
    running = [manifest for manifest in manifests if not manifest["ended"]]
    if listeners := [manifest for manifest in running if manifest.get("windows") == "launcher"]:
        return listeners
    cause = (
        "was launched without --paused, --delay or --duration"
        if running
        else "has ended"
        if manifests
        else "was not found"
    )
    raise UsageError(
        f"The job of {directory} {cause}. Give the -o directory of a running "
        "`gpufl launch --paused`."
    )


def all_ranks_ended(directory: Path, member: Member) -> bool:
    manifests = _manifests(directory)
    return len(manifests) >= (member.world_size or 1) and all(each["ended"] for each in manifests)


def set_window(directory: Path, wanted_open: bool, limit_s: float) -> None:
    """Returns when every process of the job has acted on it."""
    try:
        _listeners(directory)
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
        if not manifest["ended"]
        and manifest.get("windows") == "launcher"
        and manifest["request"] < request.serial
    ]:
        if time.monotonic() > deadline:
            raise NoAnswerError(
                f"No answer in {limit_s:g} s from the job on {', '.join(sorted(behind)[:8])}. It "
                "may be suspended, killed or waiting for a long kernel; if it goes on, the request "
                "still holds. --timeout waits longer."
            )
        time.sleep(TICK_S)
