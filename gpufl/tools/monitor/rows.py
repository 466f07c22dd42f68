"""A flat row for each GPU and tick, as JSON lines or CSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from gpufl.model.wording import printable
from gpufl.tools.monitor.output import write
from gpufl.tools.monitor.tick import Tick, iso_time


def _rows(tick: Tick) -> Iterator[dict[str, Any]]:
    # One time for the tick, so that its rows can be grouped by it.
    time_ns = min(reading.time_ns for reading in tick.readings)
    time = iso_time(time_ns)
    for reading in tick.readings:
        gpu = reading.gpu
        yield {
            "time": time,
            "time_ns": time_ns,
            "gpu": gpu.nvml_index,
            "cuda_device": gpu.cuda_device,
            "uuid": gpu.uuid,
            "name": gpu.name,
            **reading.values,
            "xids": tick.codes(gpu),
            "error": reading.error,
        }


def write_jsonl(tick: Tick) -> None:
    write("".join(f"{json.dumps(row, allow_nan=False)}\n" for row in _rows(tick)))


class CsvWriter:
    def __init__(self) -> None:
        self._has_header = False

    def __call__(self, tick: Tick) -> None:
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        for row in _rows(tick):
            if not self._has_header:
                table.writerow(row)
                self._has_header = True
            row["name"] = printable(row["name"] or "")
            row["xids"] = " ".join(map(str, row["xids"] or ()))
            table.writerow(row.values())
        write(text.getvalue())
