"""Reads a run's telemetry file, keeping all that is whole. See docs/format.md."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from gpufl.format.chunks import END, FORMAT_VERSION, HEADER, NOTE, SAMPLES, TELEMETRY_MAGIC
from gpufl.format.decoding.chunk_reader import (
    ChunkReader,
    damaged_header,
    first_chunk,
    read_version,
)
from gpufl.format.folder import NewerFormatError, open_regular
from gpufl.format.metadata import (
    InvalidError,
    JsonObject,
    parse_note,
    parse_object,
    typed,
    typed_note,
)
from gpufl.model.arrays import Array
from gpufl.model.process import Count, Index, Names

# Samples stay below this, so that their sums are finite and a mask fits an integer.
_LARGEST = 2.0**62
# Times stay below this, so that moving them to another clock cannot overflow.
_LATEST_NS = 2**62
_Time = Annotated[int, Meta(ge=0, lt=_LATEST_NS)]


class Gpu(Struct, omit_defaults=True):
    """A card or a MIG instance, as NVML describes it."""

    gpu: Index  # NVML's index.
    uuid: str | None
    name: str | None
    hears_xids: bool
    card_uuid: str | None = None
    max_sm_clock_mhz: Index | None = None
    max_memory_clock_mhz: Index | None = None
    memory_total_mib: Index | None = None


class TelemetryHeader(Struct):
    realtime_ns: _Time  # When listening began.
    monotonic_raw_ns: _Time
    series: Names
    interval_s: float | Count
    gpus: Annotated[list[Gpu], Meta(max_length=4096)]  # A `place` is an index into this list.


class Xid(Struct):
    code: Count
    time_ns: _Time
    places: Annotated[list[Index], Meta(max_length=4096)]


class Trouble(Struct):
    """NVML's message for a query that failed."""

    place: Index
    message: str


@dataclass(eq=False)
class TelemetryFile:
    header: TelemetryHeader
    rows: Array  # It has the fields time_ns, place and values.
    xids: list[Xid] = field(default_factory=list)
    troubles: list[Trouble] = field(default_factory=list)
    closed: bool = False
    damage: str | None = None

    def keep_rows_of(self, uuids: Collection[str]) -> None:
        """Drop the other GPUs' samples. Each rank samples all its node's GPUs, and uses one."""
        places = [at for at, gpu in enumerate(self.header.gpus) if cuda_uuid(gpu.uuid) in uuids]
        self.rows = self.rows[np.isin(self.rows["place"], places)]


def cuda_uuid(uuid: str | None) -> str | None:
    """Return NVML's UUID without its prefix, which is how CUDA gives it."""
    return uuid and uuid.removeprefix("GPU-").removeprefix("MIG-")


def read_telemetry(path: Path) -> TelemetryFile:
    """Raise CaptureFormatError if the file has no valid header."""
    with open_regular(path) as stream:
        if (version := read_version(stream, TELEMETRY_MAGIC)) > FORMAT_VERSION:
            raise NewerFormatError(path, version)
        try:
            if not version:
                raise InvalidError("its first chunk is torn or missing")
            header = typed(parse_object(first_chunk(stream, HEADER)), TelemetryHeader)
        except InvalidError as error:
            raise damaged_header(path, error) from None
        row = np.dtype(
            [("time_ns", "<i8"), ("place", "<i8"), ("values", "<f8", (len(header.series),))]
        )
        file, samples = TelemetryFile(header, np.empty(0, row)), bytearray()
        for table, payload in (reader := ChunkReader(stream)):
            if file.closed or (table == SAMPLES and len(payload) % row.itemsize):
                break
            if table == SAMPLES:
                samples += payload
            elif table == END:
                file.closed = True
            elif table == NOTE:
                try:
                    _add_note(file, *parse_note(bytes(payload)))
                except InvalidError as error:
                    file.damage = f"a note cannot be read ({error})"
    if reader.unread_bytes:
        file.damage = f"its last {reader.unread_bytes:,} bytes could not be read"
    _keep_possible(file, np.frombuffer(samples, row))
    return file


def _add_note(file: TelemetryFile, kind: str, fields: JsonObject) -> None:
    if kind == "xid":
        file.xids.append(typed_note(kind, fields, Xid))
    elif kind == "trouble":
        file.troubles.append(typed_note(kind, fields, Trouble))


def _keep_possible(file: TelemetryFile, rows: Array) -> None:
    values = rows["values"]
    with np.errstate(invalid="ignore"):
        possible = (np.isnan(values) | ((values >= 0) & (values < _LARGEST))).all(axis=1)
    possible &= (rows["time_ns"] >= 0) & (rows["time_ns"] < _LATEST_NS)
    possible &= (rows["place"] >= 0) & (rows["place"] < len(file.header.gpus))
    file.rows = rows if possible.all() else rows[possible]
    if len(file.rows) < len(rows):
        file.damage = f"{len(rows) - len(file.rows):,} of its rows hold an impossible value"
