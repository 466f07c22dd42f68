"""Writes a run's telemetry file."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Mapping, Sequence

from gpufl.device.identity import Gpu
from gpufl.device.sampler import Reading, limits
from gpufl.device.xids import Xid
from gpufl.format.chunks import HEADER, NOTE, SAMPLES, TELEMETRY_MAGIC, ChunkWriter

_MOST_XIDS = 1000


class TelemetryWriter:
    def __init__(self, path: str, gpus: Sequence[Gpu], series: Sequence[str]) -> None:
        self._gpus, self._series = gpus, series
        # Rows and notes name a GPU by its "place", which is its index in the header's list.
        self._places = {gpu.uuid: at for at, gpu in enumerate(gpus)}
        self._row = struct.Struct(f"<qq{len(series)}d")
        self._noted: set[tuple[int, str]] = set()
        self._xids = 0
        self._chunks = ChunkWriter(path, TELEMETRY_MAGIC)

    @property
    def size(self) -> int:
        return self._chunks.size

    def begin(
        self, sampled: Sequence[Gpu], deaf: Mapping[str | None, str], interval_s: float
    ) -> None:
        uuids = {gpu.uuid for gpu in sampled}
        header = {
            "realtime_ns": time.time_ns(),
            "monotonic_raw_ns": time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW),
            "series": self._series,
            "interval_s": interval_s,
            "gpus": [
                {
                    "gpu": gpu.nvml_index,
                    "uuid": gpu.uuid,
                    "card_uuid": gpu.card_uuid,
                    "gpu_instance": gpu.gpu_instance,
                    "name": gpu.name,
                    "hears_xids": gpu.card_uuid not in deaf,
                    **(limits(gpu)._asdict() if gpu.uuid in uuids else {}),
                }
                for gpu in self._gpus
            ],
        }
        self._chunks.write_json(HEADER, header)

    def _note(self, kind: str, **fields: object) -> None:
        self._chunks.write_json(NOTE, {"note": kind, **fields})

    def add_readings(self, readings: Sequence[Reading]) -> None:
        rows = []
        for reading in readings:
            place = self._places[reading.gpu.uuid]
            values = (math.nan if value is None else value for value in reading.values.values())
            rows.append(self._row.pack(reading.time_ns, place, *values))
            if reading.error and (place, reading.error) not in self._noted:
                self._noted.add((place, reading.error))
                self._note("trouble", place=place, message=reading.error)
        self._chunks.write(SAMPLES, b"".join(rows))

    def add_xid(self, xid: Xid) -> None:
        """Write an Xid. Past the limit, only the first of each code on each card is written."""
        key = self._places[xid.card_uuid], f"Xid {xid.code}"
        self._xids += 1
        if self._xids <= _MOST_XIDS or key not in self._noted:
            places = [at for at, gpu in enumerate(self._gpus) if xid.concerns(gpu)]
            self._note("xid", code=xid.code, time_ns=xid.time_ns, places=places)
        self._noted.add(key)

    def close(self) -> None:
        self._chunks.close()
