"""The numbered files that hold a process's rows under --keep-last."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpufl.format.capture_file import CaptureFile

_NAME = re.compile(r"(.*\.gpufl)\.(0|[1-9][0-9]*)", re.DOTALL)


class Part(NamedTuple):
    number: int
    records_before: int
    records: int
    host_records_before: int = 0


def find_parts(names: Iterable[str]) -> dict[str, dict[int, str]]:
    """For each main file's name, the names of its parts by number."""
    parts: dict[str, dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_NAME.fullmatch, names)):
        parts[match[1]][int(match[2])] = match[0]
    return dict(parts)


def missing_rows(file: CaptureFile, parts: Sequence[Part]) -> str | None:
    """The first sign that `parts` lack rows, other than the oldest, which the writer deleted."""
    number = parts[0].number if parts else 0
    records = file.discarded if number else 0
    for part in parts:
        if part.number != number:
            return f"its part {number} is missing or unreadable"
        if part.records_before != records:
            return f"the rows before its part {number} do not add up"
        number, records = number + 1, records + part.records
    if not (totals := file.notes("parts")):
        return "it does not say how many parts it has" if file.closed else None
    if (totals[-1]["count"], totals[-1]["records"]) != (number, records):
        return (
            f"its parts account for {records:,} of {totals[-1]['records']:,} rows, and for "
            f"{number:,} of {totals[-1]['count']:,} parts"
        )
    return None
