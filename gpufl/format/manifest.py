"""A launcher's account of its runs."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpufl.errors import CaptureFormatError
from gpufl.format import schema
from gpufl.format.capture_file import CaptureFile
from gpufl.format.checked_json import InvalidError, check, parse
from gpufl.format.folder import USE_ORIGINAL, NewerFormatError, open_regular, shown
from gpufl.format.telemetry_file import TelemetryFile, read_telemetry
from gpufl.model.masking import mask_command
from gpufl.record.output import FORMAT_VERSION, telemetry_name

MAX_MANIFEST_BYTES = 64 << 20
_LAUNCHER_KEYS = ("command", "launch", "host", "job", "rank", "world_size", "windows", "duty_cycle")


@dataclass
class Run:
    """What a launcher saw of one run. schema.py gives the keys of an event."""

    passes: list[str]
    started: bool
    exit_status: int | None
    events: list[dict[str, Any]]
    index: int = 0  # in its manifest, and the "run" of its files' headers
    command: list[str] | None = None
    launch: str | None = None
    host: str | None = None
    job: str | None = None
    rank: int | None = None
    world_size: int | None = None
    windows: str | None = None
    duty_cycle: dict[str, float] | None = None
    telemetry: dict[str, Any] | None = None
    files: list[CaptureFile] = field(default_factory=list)
    telemetry_file: TelemetryFile | None = None
    telemetry_loss: str | None = None  # a sentence on why that file cannot be read


@dataclass
class Manifest:
    name: str
    command: list[str] | None
    launch: str | None
    runs: list[Run]
    directory: Path


def read_manifest(path: Path) -> Manifest:
    try:
        with open_regular(path) as stream:
            if (size := os.fstat(stream.fileno()).st_size) > MAX_MANIFEST_BYTES:
                raise InvalidError(f"it is over {MAX_MANIFEST_BYTES >> 20} MiB")
            manifest = parse(stream.read(size), surrogates=True)
        version = manifest.get("gpufl_format")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise NewerFormatError(path, version)
        check(manifest, schema.MANIFEST)
    except InvalidError as error:
        raise CaptureFormatError(
            f"{shown(path)} cannot be read as a gpufl manifest ({error}). {USE_ORIGINAL}"
        ) from None
    # Earlier versions stored the command as it was typed.
    manifest["command"] = manifest["command"] and mask_command(manifest["command"])
    launcher: dict[str, Any] = {key: manifest.get(key) for key in _LAUNCHER_KEYS}
    runs = [
        Run(
            run["passes"],
            run["started"],
            run["exit_status"],
            _events(run),
            index,
            telemetry=run.get("telemetry"),
            **launcher,
        )
        for index, run in enumerate(manifest["runs"])
    ]
    return Manifest(path.name, manifest["command"], manifest.get("launch"), runs, path.parent)


def add_telemetry(manifest: Manifest, names: Collection[str]) -> None:
    """`names` are those in its directory. No other is opened, whatever the manifest says."""
    for run in manifest.runs:
        if run.telemetry is None:
            continue
        if (name := telemetry_name(run.launch, run.index)) in names:
            try:
                run.telemetry_file = read_telemetry(manifest.directory / name)
                used = {uuid for file in run.files for uuid in file.used_uuids.values()}
                run.telemetry_file.keep_rows_of(used)
            except NewerFormatError:
                raise
            except CaptureFormatError as error:
                run.telemetry_loss = str(error)
        elif run.telemetry.get("started"):
            run.telemetry_loss = f"{shown(name)} is missing. {USE_ORIGINAL}"


def _events(run: dict[str, Any]) -> list[dict[str, Any]]:
    """Whoever reports a failure can count on its reason and message."""
    unexplained = {"reason": "unknown", "message": "No cause was recorded."}
    return [
        {**unexplained, **event} if event["event"] == "failed" else event for event in run["events"]
    ]
