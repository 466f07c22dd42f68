"""The tree of ranges, each with the GPU time of the work that it owns."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.range_names import RangeNames
from gpufl.engine.sorting import in_order
from gpufl.engine.totals import GroupTotals
from gpufl.model.arrays import Array, rows_in, search_sorted, split, sum_by
from gpufl.model.blocks import blocks, end_to_end, in_blocks, running_sum
from gpufl.model.disk_arrays import long_zeros
from gpufl.model.names.short_names import cut
from gpufl.model.table import BANDWIDTH, DURATION, FLOP_RATE, NUMBER, PATH, SHARE, Column, Table
from gpufl.model.verdict import counted
from gpufl.model.wording import duration, per_second, ratio
from gpufl.model.workers import Mergeable
from gpufl.sections import transfers
from gpufl.sections.ranges.paths import AMOUNTS, Amounts, find_paths, path_columns
from gpufl.sections.section import Context, Report, Section
from gpufl.sections.transfers import copies_and_fills


class Range(TypedDict):
    path: list[str]
    count: int
    host_ns: int
    gpu_ns: int | None
    launches: int | None
    own_ns: int | None
    flops: int | None
    bytes: int | None


class OutsideRanges(TypedDict):
    gpu_ns: int
    launches: int
    own_ns: int
    no_call_ns: int
    other_thread_ns: int
    other_thread_range: str | None


class Keys(transfers.Keys):
    ranges: list[Range] | None
    ranges_left_out: int | None
    outside_ranges: OutsideRanges | None


# A program may give every range a name of its own, so only this many paths are listed.
MOST_PATHS = 1000
LONGEST_NAME = 1000


def shortened(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 3]}..."


class RangeTree:
    """The totals of each path of nested ranges, summed over processes."""

    def __init__(self) -> None:
        # The number of each path, by its parent's number (-1 for none) and the code of its name.
        self._paths: dict[tuple[int, int], int] = {}
        self._columns: dict[str, Array] = {}  # The columns of path_columns(), indexed by path.
        self._too_deep = 0

    def add(self, process: ProcessView, amounts: Amounts) -> None:
        paths = find_paths(process)
        columns, too_deep = path_columns(process, paths, amounts)
        self._include(list(zip(paths.parent.tolist(), paths.name.tolist(), strict=True)), columns)
        self._too_deep += too_deep

    def merge(self, later: RangeTree) -> None:
        self._include(list(later._paths), later._columns)
        self._too_deep += later._too_deep

    def _include(self, paths: Sequence[tuple[int, int]], columns: dict[str, Array]) -> None:
        """Add the totals of `paths`, in which a parent comes before its children."""
        numbers: list[int] = []
        for parent, name in paths:
            path = numbers[parent] if parent >= 0 else -1, name
            numbers.append(self._paths.setdefault(path, len(self._paths)))
        for key, more in columns.items():
            own = self._columns.get(key, more[:0])
            if new := len(self._paths) - len(own):
                own = np.concatenate([own, np.zeros((new, *own.shape[1:]), np.int64)])
            own[numbers] += more
            self._columns[key] = own

    def entries(self, names: RangeNames) -> tuple[list[Range], int]:
        """Return the heaviest paths, and how many ranges that leaves out.

        The order is depth first, and among siblings the most GPU time comes first.
        """
        ranked, paths, children = self._ranked(), list(self._paths), defaultdict(list)
        for path in ranked[:MOST_PATHS].tolist():
            children[paths[path][0]].append(path)
        entries = []

        def visit(parent: int, trail: list[str]) -> None:
            for path in children[parent]:
                entries.append(self._entry(path, [*trail, shortened(names.label(paths[path][1]))]))
                visit(path, entries[-1]["path"])

        visit(-1, [])
        return entries, int(self._columns["count"][ranked[MOST_PATHS:]].sum()) + self._too_deep

    def _ranked(self) -> Array:
        depths: list[int] = []
        for above, _ in self._paths:
            depths.append(depths[above] + 1 if above >= 0 else 0)
        depth, parent = np.array(depths, np.int8), np.array([each for each, _ in self._paths])
        present, weight = self._columns["count"] > 0, self._columns["host_ns"].copy()
        for _, level in reversed(list(split(depth))[1:]):
            np.logical_or.at(present, parent[level], present[level])
            np.maximum.at(weight, parent[level], weight[level])
        # A parent weighs at least as much as its child and wins a tie, so no child is orphaned.
        ranked = np.lexsort((depth, -weight, -self._columns["own_ns"]))
        return ranked[present[ranked]]

    def _entry(self, path: int, names: list[str]) -> Range:
        row = {key: column[path].tolist() for key, column in self._columns.items()}

        def owned(key: str) -> int | None:
            return None if row["unlinked"] else int(row[key])

        def declared(key: str) -> int | None:
            ranges, high, low = row[key]
            return int((high << 32) + low) if ranges else None

        return {
            "path": names,
            "count": row["count"],
            "host_ns": row["host_ns"],
            "gpu_ns": owned("gpu_ns"),
            "launches": owned("launches"),
            "own_ns": owned("own_ns"),
            "flops": declared("flops"),
            "bytes": declared("bytes"),
        }


class OutsideTotals(Mergeable):
    """The work that no range owns, and how much of it another thread launched during one."""

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        # For each name of a range: the unowned work launched during such ranges, and their length.
        self._missed: Counter[int] = Counter()
        self._lengths: Counter[int] = Counter()

    def add(self, process: ProcessView, amounts: Amounts) -> None:
        owners = process.ownership
        between = amounts.within(np.array([0]), np.array([owners.segments])).sum(axis=1)
        for runs, _ in owners.parts:
            between -= amounts.within(*intervals.union(owners.first[runs], owners.stop[runs])).sum(
                1
            )
        unlinked = dict(zip(AMOUNTS, amounts.unlinked, strict=True))
        self._totals.update(unlinked, no_call_ns=unlinked["gpu_ns"])
        self._totals.update(dict(zip(AMOUNTS, between.tolist(), strict=True)))
        if between[0] and len(process.ranges):
            self._add_missed(process)

    def _add_missed(self, process: ProcessView) -> None:
        ranges = process.ranges
        edges = in_order(end_to_end(*ranges.times()))
        stray_ns = _stray_time(process, edges)
        # The second has how many more ranges are open after each edge than before it.
        passed, opened = running_sum(stray_ns)[1:], long_zeros(len(edges), np.int64)
        for block in blocks(len(ranges)):
            start, end = ranges.times(block)
            first, stop = (np.searchsorted(edges, each) for each in (start, np.maximum(end, start)))
            np.add.at(opened, first, 1)
            np.add.at(opened, stop, -1)
            rows = np.flatnonzero((missed := passed[stop] - passed[first]) > 0)
            times = {"missed": missed[rows], "length": ranges.duration[block][rows]}
            by_name = sum_by(
                {"name": process.range_labels[block][rows], **times}, ["name"], [*times]
            )
            for code, missed_ns, length_ns in rows_in(by_name):
                self._missed[code] += missed_ns
                self._lengths[code] += length_ns
        self._totals["other_thread_ns"] += int((stray_ns * (running_sum(opened) > 0)).sum())

    def entry(self, names: RangeNames) -> OutsideRanges:
        # Of the names that miss about the most, the innermost is the one to change.
        most = max(self._missed.values(), default=0)
        codes = sorted(code for code, missed in self._missed.items() if missed >= 0.9 * most)
        innermost = min(codes, key=self._lengths.__getitem__, default=None)
        name = None if innermost is None else names.label(innermost)[:LONGEST_NAME]
        return {
            "gpu_ns": self._totals["gpu_ns"],
            "launches": self._totals["launches"],
            "own_ns": self._totals["own_ns"],
            "no_call_ns": self._totals["no_call_ns"],
            "other_thread_ns": self._totals["other_thread_ns"],
            "other_thread_range": name,
        }


def _stray_time(process: ProcessView, edges: Array) -> Array:
    """Return the time of the unowned work that was launched between each two edges."""
    totals, owned = GroupTotals(len(edges) + 1), process.owned_calls

    def add(table: str, block: slice) -> None:
        rows = process.selected_rows(table, block)
        calls, lengths = process.call_of[table][rows], process.durations(table, rows)
        stray = np.flatnonzero(~owned.take(calls) & (calls >= 0) & (lengths > 0))
        launched = process.calls.start.take(calls[stray])
        totals.add(search_sorted(edges, launched, "right"), lengths[stray])

    for table in WORK_TABLES:
        in_blocks(partial(add, table), len(process.rows[table]))
    return totals.sums


_WORTH_A_NOTE = 0.01  # This is a share of all work.


class _Row(NamedTuple):
    path: Sequence[str]
    own_ns: int | None
    launches: int | None
    visits: int | None = None
    host_ns: int | None = None
    flops: int | None = None
    bytes: int | None = None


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
        is_imported = any(each["imported"] for each in summary["processes"])
        why = "the trace has none" if is_imported else "--no-host-calls left them out"
        yield f"GPU time is unknown: launch calls tie work to ranges, and {why}."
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


class Ranges(Section[Keys]):
    position = 30
    title = "Ranges"
    about = "A range owns the work launched inside it, whenever that work ran."

    def __init__(self) -> None:
        self._tree, self._outside, self._any_selected = RangeTree(), OutsideTotals(), False

    def add_process(self, context: Context, process: ProcessView) -> None:
        if "ranges" not in context.tables_with_rows:
            return
        amounts = Amounts(process)
        self._outside.add(process, amounts)
        if process.matching_ranges.any():
            self._tree.add(process, amounts)
            self._any_selected = True

    def summarize(self, context: Context, summary: Keys) -> None:
        view = context.view
        if self._any_selected:
            summary["ranges"], summary["ranges_left_out"] = self._tree.entries(view.range_names)
            if view.recorded("host_calls"):
                summary["outside_ranges"] = self._outside.entry(view.range_names)
        elif view.recorded("ranges"):
            summary["ranges"], summary["ranges_left_out"] = [], 0

    @staticmethod
    def tables(report: Report[Keys]) -> Iterator[Table]:
        summary = report.summary
        if not (tree := summary["ranges"]):
            return
        whole, kept = _work_ns(summary), _heaviest(tree, report.top)
        rows = _rows(kept, summary["outside_ranges"])
        flop_rates = (per_second(row.flops, row.own_ns) for row in rows)
        byte_rates = (per_second(row.bytes, row.own_ns) for row in rows)
        columns = [
            Column("Range", PATH, (row.path for row in rows)),
            Column("Count", NUMBER, (row.visits for row in rows)),
            Column("GPU time", DURATION, (row.own_ns for row in rows)),
            Column("Share", SHARE, (ratio(row.own_ns, whole) for row in rows)),
            Column("Host time", DURATION, (row.host_ns for row in rows)),
            Column("Kernels", NUMBER, (row.launches for row in rows), optional=True),
            Column("Arithmetic", FLOP_RATE, flop_rates, optional=True),
            Column("Bandwidth", BANDWIDTH, byte_rates, optional=True),
        ]
        title = "Ranges, with the work launched inside them"
        yield Table(title, columns, len(tree) - len(kept), notes=list(_notes(summary, tree, whole)))
