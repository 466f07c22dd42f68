"""Groups one process's ranges by their path of nested names, and sums the work that each owns.

The engine's Ownership cuts the host's calls into segments, so that each range owns a few runs of
them. The work of any range then follows from running totals over the segments.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.model.arrays import Array, group, sum_by, sums
from gpufl.model.blocks import GrowingColumns, blocks, filled, in_turn, rows_where, running_sum
from gpufl.model.disk_arrays import long_zeros

# A program may open a range at every level of a recursion, so deeper ones get no path.
DEEPEST = 32
AMOUNTS = ("gpu_ns", "launches", "own_ns")  # The summary's key for each row of Amounts.


@dataclass
class Paths:
    """Distinct paths, numbered level by level, so that a parent comes before its children."""

    of_range: Array  # Each range's path, or -1 if it is not selected or lies too deep.
    parent: Array  # Each path's parent, or -1.
    name: Array  # The code of each path's last name.
    levels: list[range]  # The paths at each depth.


class RunningTotals:
    """The cumulative sums of several amounts over the segments of the calls."""

    def __init__(self, by_segment: Iterable[Array]) -> None:
        self._running = list(map(running_sum, by_segment))

    def __len__(self) -> int:
        return len(self._running)

    def within(self, first: Array, stop: Array) -> Array:
        """Return a row for each amount, with its sum from each first segment up to its stop."""
        return np.array([running[stop] - running[first] for running in self._running])


class Amounts(RunningTotals):
    """The selected work's time, its count of kernels, and its own time."""

    def __init__(self, process: ProcessView) -> None:
        segment, calls = process.ownership.segment, process.call_of
        # The extra last entry takes the work that has no call.
        amounts = [long_zeros(process.ownership.segments + 1, np.int64) for _ in AMOUNTS]

        def of_block(table: str, block: slice) -> dict[str, Array]:
            rows = process.selected_rows(table, block)
            gpu_ns = np.maximum(process.durations(table, rows), 0, dtype=np.int64)
            own_ns, (late, waited) = gpu_ns.copy(), process.nonzero_waits(table, rows)
            own_ns[late] -= waited
            launches = np.full(len(gpu_ns), table == "kernels", np.int8)
            columns = dict(zip(AMOUNTS, (gpu_ns, launches, own_ns), strict=True))
            return sum_by(
                {"owner": segment.take(calls[table][rows]), **columns}, ["owner"], AMOUNTS
            )

        for table in WORK_TABLES:
            for found in in_turn(partial(of_block, table), blocks(len(process.rows[table]))):
                for total, key in zip(amounts, AMOUNTS, strict=True):
                    np.add.at(total, found["owner"], found[key])
        self.unlinked = [int(each[-1]) for each in amounts]
        super().__init__(each[:-1] for each in amounts)


def find_paths(process: ProcessView, names: Array | None = None) -> Paths:
    """Return the paths of the selected ranges. Under --range they begin at the outermost match.

    `names` replaces the codes of the ranges' names, for a caller that needs to tell more apart.
    """
    if names is None:
        names = process.range_labels
    chosen, count = process.matching_ranges, len(names)
    of_range = filled(lambda _: np.array(-1), count, np.int32)
    waiting = rows_where(chosen.__getitem__, count)
    parents, labels, levels = np.empty(0, np.int32), names[:0], list[range]()
    while len(levels) < DEEPEST:
        known, left = len(parents), GrowingColumns(len(waiting), np.intp)
        for block in blocks(len(waiting)):
            above = process.parent_rows.take(rows := waiting[block])
            is_inner = (above >= 0) & chosen[above]
            parent = np.where(is_inner, of_range.take(above), -1)
            ready = ~is_inner | ((parent >= 0) & (parent < known))
            left.add(rows[~ready])
            # The paths that are known come first, and so keep their numbers.
            rows, before = rows[ready], len(parents)
            parents, labels = np.append(parents, parent[ready]), np.append(labels, names.take(rows))
            numbers, first = group(parents, labels)
            of_range[rows], parents, labels = numbers[before:], parents[first], labels[first]
        if len(parents) == known:
            break
        levels.append(range(known, len(parents)))
        (waiting,) = left.finish()
    return Paths(of_range, parents, labels, levels)


def path_columns(
    process: ProcessView, paths: Paths, amounts: Amounts
) -> tuple[dict[str, Array], int]:
    """Return the totals of each path, and how many selected ranges lie too deep to have one."""
    owners = process.ownership
    # The GPU lags behind the host, so a range may end before the period in which its work runs.
    active = filled(process.selected_mask("ranges").__getitem__, len(process.ranges), np.bool_)
    for runs in blocks(len(owners.range) * process.is_filtered):
        has_work = amounts.within(owners.first[runs], owners.stop[runs]).any(axis=0)
        active[owners.range[runs][has_work]] = True
    columns = _host_columns(process, paths, active)
    columns.update(zip(AMOUNTS, owned_amounts(process, paths, amounts), strict=True))
    return columns, int((active & process.matching_ranges & (paths.of_range < 0)).sum())


def owned_amounts(process: ProcessView, paths: Paths, amounts: RunningTotals) -> Array:
    """Return each amount by path. Work counts once, however many of the path's ranges own it."""
    owners = process.ownership
    # Each path's segments are offset so that no two paths overlap. One union then serves a level.
    step = owners.segments + 1
    totals = np.zeros((len(amounts), len(paths.parent)), np.int64)
    for runs, _ in owners.parts:
        path_of_run = paths.of_range.take(owners.range[runs])
        path = first = stop = np.empty(0, np.int64)
        for level in reversed(paths.levels):
            own = (path_of_run >= level.start) & (path_of_run < level.stop)
            base = np.concatenate([paths.parent[path], path_of_run[own]], dtype=np.int64) * step
            first, stop = intervals.union(
                base + np.concatenate([first, owners.first[runs][own]]),
                base + np.concatenate([stop, owners.stop[runs][own]]),
            )
            (path, first), stop = np.divmod(first, step), stop % step
            for total, amount in zip(totals, amounts.within(first, stop), strict=True):
                np.add.at(total, path, amount)
    return totals


def _host_columns(process: ProcessView, paths: Paths, active: Array) -> dict[str, Array]:
    ranges, count = process.ranges, len(paths.parent)
    listed = active & (paths.of_range >= 0)
    # A range that spans recording windows has a row in each, all of them cut.
    cut = rows_where(lambda at: listed[at] & (ranges.values("cut", at) != 0), len(ranges))
    repeats = np.delete(cut, group(paths.of_range[cut], ranges.values("range_id", cut))[1])
    columns = {key: np.zeros(count, np.int64) for key in ("count", "host_ns", "unlinked")}
    columns |= {key: np.zeros((count, 3), np.int64) for key in ("flops", "bytes")}
    for block in blocks(len(ranges)):
        rows = np.flatnonzero(listed[block]) + block.start
        path, once = paths.of_range.take(rows), ~np.isin(rows, repeats)
        columns["count"] += np.bincount(path[once], minlength=count)
        columns["host_ns"] += sums(path, process.durations("ranges", rows).clip(0), count)
        columns["unlinked"] += np.bincount(path, minlength=count) * (not process.recorded_calls)
        for key in ("flops", "bytes"):
            declared = ranges.values(key, rows, null=-1)
            # These are declared for a whole range, so they are unknown where a filter may cut it.
            known = once & (declared >= 0) & (process.period is None)
            # The halves are summed apart, since a long job's operations pass 2**63.
            high, low = (
                sums(path[known], half, count) for half in np.divmod(declared[known], 2**32)
            )
            columns[key] += np.stack([np.bincount(path[known], minlength=count), high, low], axis=1)
    return columns
