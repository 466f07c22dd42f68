"""The table of the longest gaps in the GPUs' work."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from gpufl.model.summary import Core, DeviceTime, Gap
from gpufl.model.table import DURATION, INSTANT, NAME, TEXT, Column, PeriodLink, Place, Table
from gpufl.model.wording import instant
from gpufl.sections.report import Report

_GAPS_SHOWN = 5
_DOMINANT_GAP = 0.25  # A gap that is this much of its device's span is probably start-up.


class LocatedGap(NamedTuple):
    gap: Gap
    device: DeviceTime
    period: PeriodLink


def longest_gaps(summary: Core, count: int) -> list[LocatedGap]:
    """Return the longest gaps of all devices together. A `count` of 0 means all."""
    gaps = [(gap, device) for device in summary["time"] or () for gap in device["gaps"]]
    longest = heapq.nlargest(count or len(gaps), gaps, key=lambda pair: pair[0]["duration_ns"])
    origin = summary["origin_ns"] or 0
    return [
        LocatedGap(gap, on, PeriodLink(on["process"], gap["start_ns"] - origin, gap["duration_ns"]))
        for gap, on in longest
    ]


def tables(report: Report[Core]) -> Iterator[Table]:
    if not (found := longest_gaps(report.summary, min(report.top, _GAPS_SHOWN))):
        return
    several = len(report.summary["time"] or ()) > 1
    gaps, periods = [each.gap for each in found], [each.period for each in found]
    devices = (report.device(each.device["process"], each.device["device"]) for each in found)
    columns = [
        Column("Idle", DURATION, (period.duration_ns for period in periods), links=periods),
        Column("At", INSTANT, (period.start_ns for period in periods)),
        Column("Device", TEXT, (label if several else None for label in devices)),
        Column("Host was in", NAME, map(_host_call, found)),
        Column("Range", NAME, (gap["range"] for gap in gaps)),
        report.name_column("Next work", [g["after"] for g in gaps], elastic=True, optional=several),
    ]
    notes, (_, device, longest) = [], found[0]
    if longest.duration_ns > _DOMINANT_GAP * device["span_ns"]:
        end = instant(longest.start_ns + longest.duration_ns)
        notes.append(f"If the longest is start-up, --from {end} leaves it out.")
    yield Table("Longest gaps", columns, notes=notes, place=Place.DETAILS)


def _host_call(found: LocatedGap) -> str | None:
    calls_recorded = found.device["launch_wait_ns"] is not None
    return found.gap["host"] or ("other code" if calls_recorded else None)
