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
from gpufl.engine.totals import GroupTotals
from gpufl.model.arrays import Array, group, sums
from gpufl.model.blocks import in_blocks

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
        self._running = [np.append(0, np.cumsum(each)) for each in by_segment]

    def __len__(self) -> int:
        return len(self._running)

    def within(self, first: Array, stop: Array) -> Array:
        """Return a row for each amount, with its sum from each first segment up to its stop."""
        return np.array([running[stop] - running[first] for running in self._running])


class Amounts(RunningTotals):
    """The selected work's time, its count of kernels, and its own time."""

    def __init__(self, process: ProcessView) -> None:
        segment, calls = process.ownership.segment, process.call_of
        # The extra last group takes the work that has no call.
        totals = {name: GroupTotals(process.ownership.segments + 1) for name in WORK_TABLES}
        waits = GroupTotals(process.ownership.segments + 1)

        def add(table: str, block: slice) -> None:
            rows = process.selected_rows(table, block)
            lengths = np.maximum(process.durations(table, rows), 0)
            owners = segment.take(calls[table][rows])
            late, waited = process.nonzero_waits(table, rows)
            totals[table].add(owners, lengths)
            waits.add(owners[late], waited)

        for table in WORK_TABLES:
            in_blocks(partial(add, table), len(process.selected_mask(table)))
        time, kernels = np.sum([each.sums for each in totals.values()], 0), totals["kernels"].counts
        amounts = time, kernels, time - waits.sums
        self.unlinked = [int(each[-1]) for each in amounts]
        super().__init__(each[:-1] for each in amounts)


def find_paths(process: ProcessView, names: Array | None = None) -> Paths:
    """Return the paths of the selected ranges. Under --range they begin at the outermost match.

    `names` replaces the codes of the ranges' names, for a caller that needs to tell more apart.
    """
    if names is None:
        names = process.range_labels
    above, chosen = process.parent_rows, process.matching_ranges
    above = np.where((above >= 0) & chosen[above], above, -1)
    of_range, waiting = np.full(len(names), -1, np.int32), np.flatnonzero(chosen)
    parents, labels, levels, count = [above[:0]], [names[:0]], [], 0
    for _ in range(DEEPEST):
        ready = (above[waiting] < 0) | (of_range[above[waiting]] >= 0)
        rows, waiting = waiting[ready], waiting[~ready]
        if not len(rows):
            break
        parent = np.where(above[rows] < 0, -1, of_range[above[rows]])
        numbers, first = group(parent, names[rows])
        of_range[rows] = numbers + count
        parents.append(parent[first])
        labels.append(names[rows[first]])
        levels.append(range(count, count := count + len(first)))
    return Paths(of_range, np.concatenate(parents), np.concatenate(labels), levels)


def path_columns(
    process: ProcessView, paths: Paths, amounts: Amounts
) -> tuple[dict[str, Array], int]:
    """Return the totals of each path, and how many selected ranges lie too deep to have one."""
    owners = process.ownership
    # The GPU lags behind the host, so a range may end before the period in which its work runs.
    active = process.selected_mask("ranges").copy()
    active[owners.range[amounts.within(owners.first, owners.stop).any(axis=0)]] = True
    columns = _host_columns(process, paths, active)
    columns.update(zip(AMOUNTS, owned_amounts(process, paths, amounts), strict=True))
    return columns, int((active & process.matching_ranges & (paths.of_range < 0)).sum())


def owned_amounts(process: ProcessView, paths: Paths, amounts: RunningTotals) -> Array:
    """Return each amount by path. Work counts once, however many of the path's ranges own it."""
    owners = process.ownership
    path_of_slice = paths.of_range[owners.range]
    # Each path's segments are offset so that no two paths overlap. One union then serves a level.
    step = owners.segments + 1
    totals = np.zeros((len(amounts), len(paths.parent)), np.int64)
    path = first = stop = np.empty(0, np.int64)
    for level in reversed(paths.levels):
        own = (path_of_slice >= level.start) & (path_of_slice < level.stop)
        base = np.concatenate([paths.parent[path], path_of_slice[own]], dtype=np.int64) * step
        first, stop = intervals.union(
            base + np.concatenate([first, owners.first[own]]),
            base + np.concatenate([stop, owners.stop[own]]),
        )
        (path, first), stop = np.divmod(first, step), stop % step
        for total, amount in zip(totals, amounts.within(first, stop), strict=True):
            np.add.at(total, path, amount)
    return totals


def _host_columns(process: ProcessView, paths: Paths, active: Array) -> dict[str, Array]:
    ranges, count = process.ranges, len(paths.parent)
    rows = np.flatnonzero(active & (paths.of_range >= 0))
    path = paths.of_range[rows]
    # A range that spans recording windows has a row in each, all of them cut.
    cut, once = np.flatnonzero(ranges.values("cut", rows)), np.ones(len(rows), np.bool_)
    once[cut] = False
    once[cut[group(path[cut], ranges.values("range_id", rows[cut]))[1]]] = True
    columns = {
        "count": np.bincount(path[once], minlength=count),
        "host_ns": sums(path, process.durations("ranges", rows).clip(0), count),
        "unlinked": np.bincount(path, minlength=count) * (not process.recorded_calls),
    }
    for key in ("flops", "bytes"):
        declared = ranges.values(key, rows, null=-1)
        # These are declared for a whole range, so they are unknown where a time filter may cut it.
        known = once & (declared >= 0) & (process.period is None)
        # The halves are summed apart, since a long job's operations pass 2**63.
        high, low = (sums(path[known], half, count) for half in np.divmod(declared[known], 2**32))
        columns[key] = np.stack([np.bincount(path[known], minlength=count), high, low], axis=1)
    return columns
