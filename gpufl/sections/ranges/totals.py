"""The tree of ranges, each with the GPU time of the work that it owns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpufl.engine.launches import recorded
from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import SelectedCapture
from gpufl.model.arrays import Array, split
from gpufl.sections.ranges.outside import OutsideRanges
from gpufl.sections.ranges.paths import AMOUNTS, Amounts, find_paths, path_columns

# A program may give every range a name of its own.
MOST_PATHS = 1000
_LONGEST_NAME = 1000


def short_name(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


class RangeTotals:
    """Sums for each path, over processes."""

    def __init__(self) -> None:
        self._paths: dict[tuple[int, int], int] = {}  # the number of each parent and name
        self._columns: dict[str, Array] = {}
        self._too_deep, self._any_matches = 0, False
        self._outside = OutsideRanges()

    def add(self, process: ProcessView) -> None:
        amounts = Amounts(process)
        self._outside.add(process, amounts)
        if process.matching_ranges.any():
            paths = find_paths(process)
            columns, too_deep = path_columns(process, paths, amounts)
            self._include(
                list(zip(paths.parent.tolist(), paths.name.tolist(), strict=True)), columns
            )
            self._too_deep, self._any_matches = self._too_deep + too_deep, True

    def merge(self, other: RangeTotals) -> None:
        self._include(list(other._paths), other._columns)
        self._too_deep += other._too_deep
        self._any_matches |= other._any_matches
        self._outside.merge(other._outside)

    def _include(self, paths: Sequence[tuple[int, int]], columns: dict[str, Array]) -> None:
        """A parent comes before its children."""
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

    def sections(self, view: SelectedCapture) -> dict[str, Any]:
        """The summary's `ranges`, `ranges_left_out` and `outside_ranges`."""
        sections: dict[str, Any] = dict.fromkeys(("ranges", "ranges_left_out", "outside_ranges"))
        if not self._any_matches:
            if (recorded(view, "ranges") & view.processes).any():
                sections.update(ranges=[], ranges_left_out=0)
            return sections
        label, ranked = view.range_names.label, self._ranked()
        sections["ranges"] = self._flatten(ranked[:MOST_PATHS].tolist(), label)
        left_out = int(self._columns["count"][ranked[MOST_PATHS:]].sum())
        sections["ranges_left_out"] = left_out + self._too_deep
        if (recorded(view, "host_calls") & view.processes).any():
            sections["outside_ranges"] = self._outside.entry(label, _LONGEST_NAME)
        return sections

    def _ranked(self) -> Array:
        depths: list[int] = []
        for above, _ in self._paths:
            depths.append(depths[above] + 1 if above >= 0 else 0)
        depth, parent = np.array(depths, np.int8), np.array([each for each, _ in self._paths])
        present, weight = self._columns["count"] > 0, self._columns["host_ns"].copy()
        for _, level in reversed(list(split(depth))[1:]):
            np.logical_or.at(present, parent[level], present[level])
            np.maximum.at(weight, parent[level], weight[level])
        # A parent weighs as much as its child and lies higher, so it is never the one cut.
        ranked = np.lexsort((depth, -weight, -self._columns["own_ns"]))
        return ranked[present[ranked]]

    def _flatten(self, ranked: list[int], label: Callable[[int], str]) -> list[dict[str, Any]]:
        """Depth first, and among siblings the most GPU time first."""
        paths, children = list(self._paths), defaultdict(list)
        for path in ranked:
            children[paths[path][0]].append(path)
        entries = []

        def visit(parent: int, trail: list[str]) -> None:
            for path in children[parent]:
                row = {key: column[path].tolist() for key, column in self._columns.items()}
                name = short_name(label(paths[path][1]))
                entry = {"path": [*trail, name], "count": row["count"], "host_ns": row["host_ns"]}
                for key in AMOUNTS:
                    entry[key] = None if row["unlinked"] else row[key]
                for key in ("flops", "bytes"):
                    known, high, low = row[key]
                    entry[key] = (high << 32) + low if known else None
                entries.append(entry)
                visit(path, entry["path"])

        visit(-1, [])
        return entries
