"""The parts of a summary that every format shows, in the order that it shows them."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

Entry = dict[str, Any]
ACTIVITIES = ("compute", "communication", "copies", "idle")


def time_by_family(kernels: Iterable[Entry]) -> Counter[str]:
    times: Counter[str] = Counter()
    for kernel in kernels:
        if kernel["family"] and kernel["own_ns"]:
            times[kernel["family"]] += kernel["own_ns"]
    return times


def work_ns(summary: Entry) -> int:
    """Return the kernels' own time, and the time of the copies and fills."""
    times = [kernel["own_ns"] for kernel in summary["kernels"]]
    times += [each["total_ns"] for each in copies_and_fills(summary)]
    return sum(max(each or 0, 0) for each in times)


def own_share(kernel: Entry) -> float:
    """Return the part of its time, and so of its samples, that is no wait for an earlier kernel."""
    return kernel["own_ns"] / kernel["total_ns"] if (kernel["total_ns"] or 0) > 0 else 1


def heaviest_nodes(graph: Entry) -> list[Entry]:
    return sorted(graph["nodes"], key=lambda node: -node["own_ns"])


def heaviest_ranges(tree: Sequence[Entry], top: int) -> list[Entry]:
    """In the tree's order. A `top` of 0 means all."""
    key = "host_ns" if any(each["own_ns"] is None for each in tree) else "own_ns"
    # A row needs its parent's, so it never outranks that.
    weights: list[int] = []
    above: list[int] = []
    for each in tree:
        del above[len(each["path"]) - 1 :]
        above.append(min([each[key], *above[-1:]]))
        weights.append(above[-1])
    kept = heapq.nlargest(top or len(tree), range(len(tree)), weights.__getitem__)
    return [tree[at] for at in sorted(kept)]


def with_outside_ranges(summary: Entry, ranges: Sequence[Entry]) -> list[Entry]:
    """Add a row for the work in no range, before the first outermost range that took less time."""
    rows, outside = list(ranges), summary["outside_ranges"]
    if outside and (outside["own_ns"] or outside["launches"]):
        smaller = (
            at
            for at, each in enumerate(ranges)
            if len(each["path"]) == 1 and (each["own_ns"] or 0) < outside["own_ns"]
        )
        unmeasured = dict.fromkeys(("count", "host_ns", "flops", "bytes"))
        rows.insert(next(smaller, len(rows)), {**unmeasured, **outside, "path": ["(in no range)"]})
    return rows


def longest_gaps(summary: Entry, top: int) -> list[Entry]:
    """Each with the keys of its device too. A `top` of 0 means all."""
    gaps = [{**each, **gap} for each in summary["time"] or () for gap in each["gaps"]]
    return heapq.nlargest(top or len(gaps), gaps, key=lambda gap: gap["duration_ns"])


def copies_and_fills(summary: Entry) -> list[Entry]:
    kinds = [{**each, "kind": f"memcpy {each['kind']}"} for each in summary["memcpys"] or ()]
    kinds.append({"count": 0, **(summary["memsets"] or {}), "kind": "memset"})
    return [each for each in kinds if each["count"]]


def ranks_by_urgency(summary: Entry) -> list[Entry]:
    """Each with its waits, if they are known. Of a thousand ranks, only the first are shown."""
    collectives = summary["collectives"] or {"ranks": [], "straggler": None}
    waits = {each["rank"]: each for each in collectives["ranks"] if collectives["matched"]}
    every = [{**waits.get(rank["rank"], {}), **rank} for rank in summary["ranks"]]
    every.sort(key=lambda rank: (rank["rank"] != collectives["straggler"], rank["end"] == "clean"))
    return every


def source_lines(listing: Entry) -> list[Entry]:
    """Those of all its files, each with its file."""
    return [{**line, "file": file["file"]} for file in listing["files"] for line in file["lines"]]


def heat(row: Entry) -> tuple[int, int]:
    """Ranks a listing's lines or instructions."""
    return row["samples"] or 0, row["inst_executed"] or 0
