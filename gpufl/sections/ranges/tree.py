"""The totals of each path of nested ranges, summed over processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.range_names import RangeNames
from gpufl.model.arrays import Array, split
from gpufl.sections.ranges.paths import Amounts, find_paths, path_columns
from gpufl.sections.ranges.types import Range

# A program may give every range a name of its own, so only this many paths are listed.
MOST_PATHS = 1000
LONGEST_NAME = 1000


def shortened(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 3]}..."


class RangeTree:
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
