"""Write a flat row for each GPU and tick, as JSON lines or CSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator
from typing import TypedDict

from gpufl.device.sampler import Tick
from gpufl.model.wording import printable
from gpufl.tools.monitor.formatting import iso_time
from gpufl.tools.output import write_unbuffered


class _RowStart(TypedDict):
    """The keys before the series. A row then has one key for each series that was chosen."""

    time: str
    time_ns: int
    gpu: int
    cuda_device: int | None
    uuid: str | None
    name: str | None


class _RowEnd(TypedDict):
    xids: list[int] | None
    error: str | None


def _rows(tick: Tick) -> Iterator[tuple[_RowStart, dict[str, float | None], _RowEnd]]:
    # All rows of a tick have the same time, so that they can be grouped by it.
    time_ns = min(reading.time_ns for reading in tick.readings)
    for reading in tick.readings:
        gpu = reading.gpu
        start = _RowStart(
            time=iso_time(time_ns),
            time_ns=time_ns,
            gpu=gpu.nvml_index,
            cuda_device=gpu.cuda_device,
            uuid=gpu.uuid,
            name=gpu.name,
        )
        yield start, reading.values, _RowEnd(xids=tick.xid_codes(gpu), error=reading.error)


def write_jsonl(tick: Tick) -> None:
    rows = ({**start, **values, **end} for start, values, end in _rows(tick))
    write_unbuffered("".join(f"{json.dumps(row, allow_nan=False)}\n" for row in rows))


class CsvWriter:
    def __init__(self) -> None:
        self._has_header = False

    def __call__(self, tick: Tick) -> None:
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        for start, values, end in _rows(tick):
            row = {**start, **values, **end}
            if not self._has_header:
                table.writerow(row)
                self._has_header = True
            row["name"] = printable(start["name"] or "")
            row["xids"] = " ".join(map(str, end["xids"] or ()))
            table.writerow(row.values())
        write_unbuffered(text.getvalue())
