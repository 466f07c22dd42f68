"""The numbered files that hold a process's rows under --keep-last."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from gpufl.format.capture_file import CaptureFile
from gpufl.model.process import Count

_NAME = re.compile(r"(.*\.gpufl)\.(0|[1-9][0-9]*)", re.DOTALL)


class PartNote(Struct):
    """The note that starts a part."""

    file: str  # The `realtime_ns` of the main file's header.
    index: Count
    records_before: Count
    host_records_before: Count = 0


class PartTotals(Struct):
    """The note that ends the main file: how many parts were ever made, and rows written to them."""

    count: Count
    records: Count


class Part(NamedTuple):
    """A part that has been read."""

    number: int
    records_before: int
    records: int
    host_records_before: int = 0


def find_parts(names: Iterable[str]) -> dict[str, dict[int, str]]:
    """Return the names of each main file's parts, by their numbers."""
    parts: dict[str, dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_NAME.fullmatch, names)):
        parts[match[1]][int(match[2])] = match[0]
    return dict(parts)


def missing_rows(file: CaptureFile, parts: Sequence[Part], totals: PartTotals | None) -> str | None:
    """Describe the first sign that rows are lost, apart from the oldest that the writer deleted."""
    number = parts[0].number if parts else 0
    records = file.discarded if number else 0
    for part in parts:
        if part.number != number:
            return f"its part {number} is missing or unreadable"
        if part.records_before != records:
            return f"the rows before its part {number} do not add up"
        number, records = number + 1, records + part.records
    if not totals:
        return "it does not say how many parts it has" if file.closed else None
    if (totals.count, totals.records) != (number, records):
        return (
            f"its parts account for {records:,} of {totals.records:,} rows, and for "
            f"{number:,} of {totals.count:,} parts"
        )
    return None
