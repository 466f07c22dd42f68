"""The tree of ranges, and the notes on work that it cannot place."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpufl.model.names.short_names import cut
from gpufl.model.table import BANDWIDTH, DURATION, FLOP_RATE, NUMBER, PATH, SHARE, Column, Table
from gpufl.model.verdict import counted
from gpufl.model.wording import duration, per_second, ratio
from gpufl.sections.ranges.types import Keys, OutsideRanges, Range
from gpufl.sections.report import Report
from gpufl.sections.transfers import copies_and_fills

_WORTH_A_NOTE = 0.01  # as a share of all work


class _Row(NamedTuple):
    path: Sequence[str]
    own_ns: int | None
    launches: int | None
    visits: int | None = None
    host_ns: int | None = None
    flops: int | None = None
    bytes: int | None = None


def tables(report: Report[Keys]) -> Iterator[Table]:
    summary = report.summary
    if not (tree := summary["ranges"]):
        return
    whole, kept = _work_ns(summary), _heaviest(tree, report.top)
    rows = _rows(kept, summary["outside_ranges"])
    columns = [
        Column("Range", PATH, (row.path for row in rows)),
        Column("Count", NUMBER, (row.visits for row in rows)),
        Column("GPU time", DURATION, (row.own_ns for row in rows)),
        Column("Share", SHARE, (ratio(row.own_ns, whole) for row in rows)),
        Column("Host time", DURATION, (row.host_ns for row in rows)),
        Column("Kernels", NUMBER, (row.launches for row in rows), optional=True),
        Column(
            "Arithmetic", FLOP_RATE, (per_second(r.flops, r.own_ns) for r in rows), optional=True
        ),
        Column(
            "Bandwidth", BANDWIDTH, (per_second(r.bytes, r.own_ns) for r in rows), optional=True
        ),
    ]
    title = "Ranges, with the work launched inside them"
    yield Table(title, columns, len(tree) - len(kept), notes=list(_notes(summary, tree, whole)))


def _work_ns(summary: Keys) -> int:
    """Return the kernels' own time, plus the time of the copies and fills."""
    times = [kernel["own_ns"] for kernel in summary["kernels"]]
    times += [each["total_ns"] for each in copies_and_fills(summary).values()]
    return sum(max(each or 0, 0) for each in times)


def _heaviest(tree: Sequence[Range], top: int) -> list[Range]:
    """Return the `top` ranges with the most time, or all if it is 0, in the tree's order."""
    by_host_time = any(each["own_ns"] is None for each in tree)
    weights: list[int] = []
    ancestors: list[int] = []
    for each in tree:
        del ancestors[len(each["path"]) - 1 :]
        weight = each["host_ns"] if by_host_time else each["own_ns"] or 0
        # A row cannot be shown without its parent, so it must never outrank that.
        ancestors.append(min([weight, *ancestors[-1:]]))
        weights.append(ancestors[-1])
    kept = heapq.nlargest(top or len(tree), range(len(tree)), weights.__getitem__)
    return [tree[at] for at in sorted(kept)]


def _rows(ranges: Sequence[Range], outside: OutsideRanges | None) -> list[_Row]:
    """The work in no range gets a row before the first outermost range that took less time."""
    rows = [
        _Row(
            e["path"], e["own_ns"], e["launches"], e["count"], e["host_ns"], e["flops"], e["bytes"]
        )
        for e in ranges
    ]
    if outside and (outside["own_ns"] or outside["launches"]):
        smaller = (
            at
            for at, row in enumerate(rows)
            if len(row.path) == 1 and (row.own_ns or 0) < outside["own_ns"]
        )
        unowned = _Row(["(in no range)"], outside["own_ns"], outside["launches"])
        rows.insert(next(smaller, len(rows)), unowned)
    return rows


def _notes(summary: Keys, tree: Sequence[Range], whole: int) -> Iterator[str]:
    if any(each["own_ns"] is None for each in tree):
        yield (
            "GPU time is unknown: launch calls tie work to ranges, and --no-host-calls left them "
            "out."
        )
    if outside := summary["outside_ranges"]:
        roots_ns = sum(each["own_ns"] or 0 for each in tree if len(each["path"]) == 1)
        if roots_ns + outside["own_ns"] > (1 + _WORTH_A_NOTE) * whole:
            yield "Some ranges overlap without nesting, and each counts the work that they share."
        yield from _unowned_work(outside, _WORTH_A_NOTE * whole)
    if left_out := summary["ranges_left_out"]:
        yield (
            f"Too many names or levels: {counted(left_out, 'range')} went unlisted. --range REGEX "
            "starts the tree at the ranges that match."
        )


def _unowned_work(outside: OutsideRanges, least_ns: float) -> Iterator[str]:
    # Both times sum whole durations, and must not exceed the own time in the table's row.
    if (elsewhere_ns := min(outside["other_thread_ns"], outside["own_ns"])) > least_ns:
        name = cut(outside["other_thread_range"] or "", 60)
        yield (
            f"Another thread launched {duration(elsewhere_ns)} of work while "
            f'"{name}" was open, as PyTorch\'s backward() does. A range owns such work with '
            "gpufl.range(..., all_threads=True)."
        )
    if (no_call_ns := min(outside["no_call_ns"], outside["own_ns"])) > least_ns:
        yield f"{duration(no_call_ns)} of work has no recorded launch call, so no range can own it."
