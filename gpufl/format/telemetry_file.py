"""Reads a run's telemetry file, keeping all that is whole. See docs/format.md."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpufl.errors import CaptureFormatError
from gpufl.format import schema
from gpufl.format.capture_file import ChunkReader
from gpufl.format.checked_json import InvalidError, check, parse, parse_note
from gpufl.format.chunks import END, HEADER, NOTE, PREAMBLE, SAMPLES, TELEMETRY_MAGIC
from gpufl.format.decoding.packing import Array
from gpufl.format.folder import USE_ORIGINAL, NewerFormatError, open_regular, shown
from gpufl.record.output import FORMAT_VERSION

_LARGEST = 2.0**62  # of a value, so that sums stay finite and a mask fits an integer


@dataclass(eq=False)
class TelemetryFile:
    header: dict[str, Any]
    rows: Array  # with the fields time_ns, place (in the header's `gpus`) and values
    all_notes: list[dict[str, Any]] = field(default_factory=list)
    closed: bool = False
    damage: str | None = None

    def notes(self, kind: str) -> list[dict[str, Any]]:
        return [note for note in self.all_notes if note["note"] == kind]

    def keep_rows_of(self, uuids: Collection[str]) -> None:
        """Each rank of a node samples all its GPUs, and uses one."""
        places = [at for at, gpu in enumerate(self.header["gpus"]) if bare(gpu["uuid"]) in uuids]
        self.rows = self.rows[np.isin(self.rows["place"], places)]


def bare(uuid: str | None) -> str | None:
    """NVML's UUID, as CUDA gives it."""
    return uuid and uuid.removeprefix("GPU-").removeprefix("MIG-")


def read_telemetry(path: Path) -> TelemetryFile:
    """Raises CaptureFormatError if it has no valid header."""
    with open_regular(path) as stream:
        magic, version = PREAMBLE.unpack(stream.read(PREAMBLE.size).ljust(PREAMBLE.size, b"\0"))
        if magic == TELEMETRY_MAGIC and version > FORMAT_VERSION:
            raise NewerFormatError(path, version)
        reader = ChunkReader(stream.fileno())
        chunks = iter(reader)
        try:
            table, payload = next(chunks, (None, b""))
            if magic != TELEMETRY_MAGIC or table != HEADER:
                raise InvalidError("its first chunk is torn or missing")
            header = parse(bytes(payload))
            check(header, schema.TELEMETRY_HEADER)
        except InvalidError as error:
            raise CaptureFormatError(
                f"{shown(path)} is damaged: its header cannot be read ({error}). {USE_ORIGINAL}"
            ) from None
        row = np.dtype(
            [("time_ns", "<i8"), ("place", "<i8"), ("values", "<f8", (len(header["series"]),))]
        )
        file, samples = TelemetryFile(header, np.empty(0, row)), bytearray()
        for table, payload in chunks:
            if file.closed or (table == SAMPLES and len(payload) % row.itemsize):
                break
            if table == SAMPLES:
                samples += payload
            elif table == END:
                file.closed = True
            elif table == NOTE:
                try:
                    file.all_notes.append(parse_note(bytes(payload), schema.TELEMETRY_NOTES))
                except InvalidError as error:
                    file.damage = f"a note cannot be read ({error})"
    if reader.unread_bytes:
        file.damage = f"its last {reader.unread_bytes:,} bytes could not be read"
    _keep_possible(file, np.frombuffer(samples, row))
    return file


def _keep_possible(file: TelemetryFile, rows: Array) -> None:
    values = rows["values"]
    with np.errstate(invalid="ignore"):
        possible = (np.isnan(values) | ((values >= 0) & (values < _LARGEST))).all(axis=1)
    possible &= (rows["time_ns"] >= 0) & (rows["time_ns"] < schema.LATEST_NS)
    possible &= (rows["place"] >= 0) & (rows["place"] < len(file.header["gpus"]))
    file.rows = rows if possible.all() else rows[possible]
    if len(file.rows) < len(rows):
        file.damage = f"{len(rows) - len(file.rows):,} of its rows hold an impossible value"
