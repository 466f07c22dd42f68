"""The finished work of a process's graphs, by node and by replay."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.work import WorkNames
from gpufl.model.arrays import Array, group, sums
from gpufl.model.blocks import in_blocks


class ReplayedWork(NamedTuple):
    # These columns have a row for each node, in order of first appearance. The counts and times
    # cover the selected work, and `table` is an index into WORK_TABLES.
    nodes: dict[str, Array]
    replays: dict[str, Array]  # One replay may have several rows.
    # The node and the duration of each selected piece of work.
    node: Array
    duration: Array
    # Which of those pieces waited for an earlier kernel of their stream, and for how long.
    late: Array
    wait: Array


def replayed_work(process: ProcessView) -> ReplayedWork | None:
    parts: list[ReplayedWork] = []
    for table in WORK_TABLES:
        if process.rows[table].shared("graph_id").any():
            names, kept = (
                WorkNames(process.whole).codes(process, table),
                process.selected_mask(table),
            )
            found = in_blocks(partial(_of_block, process, table, names, kept), len(kept))
            parts += filter(None, found)
    if not parts:
        return None
    nodes, replays = _joined([each.nodes for each in parts]), _joined([p.replays for p in parts])
    # An update of the graph can give a node another kernel.
    numbers, first = group(nodes["graph_id"], nodes["id"], nodes["name"])
    totals = {key: sums(numbers, nodes[key], len(first)) for key in ("count", "total_ns", "own_ns")}
    duration = np.concatenate([part.duration for part in parts])
    node, late, at = np.empty(len(duration), np.int32), [], 0
    for part in parts:
        late.append(part.late + at)
        numbers.take(part.node, out=node[at : (at := at + len(part.node))], mode="clip")
        numbers = numbers[len(part.nodes["id"]) :]
    nodes = {key: column[first] for key, column in nodes.items()}
    wait = np.concatenate([part.wait for part in parts])
    return ReplayedWork(nodes | totals, replays, node, duration, np.concatenate(late), wait)


def _joined(parts: Sequence[dict[str, Array]]) -> dict[str, Array]:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _of_block(
    process: ProcessView, table: str, names: Array, kept: Array, block: slice
) -> ReplayedWork | None:
    rows = process.rows[table]
    graph = rows.values("graph_id", block)
    usable = (graph != 0) & (rows.start[block] > 0) & (rows.duration[block] >= 0)
    if not usable.any():
        return None
    at: Array | slice = block
    if not usable.all():
        at, graph = np.flatnonzero(usable) + block.start, graph[usable]
    template, node_id, selected = rows.template[at], rows.values("graph_node_id", at), kept[at]

    launch, (start, end) = rows.values("correlation_id", at), rows.times(at)
    firsts = np.flatnonzero(
        np.append(True, (launch[1:] != launch[:-1]) | (graph[1:] != graph[:-1]))
    )
    replays = {
        "graph_id": graph[firsts],
        "correlation_id": launch[firsts].astype(np.int64),
        "start": np.minimum.reduceat(start, firsts),
        "end": np.maximum.reduceat(end, firsts),
        "selected": np.logical_or.reduceat(selected, firsts),
    }
    node, first = group(template, node_id)
    if process.is_filtered:
        node, at = node[selected], np.flatnonzero(usable & kept[block]) + block.start
    duration, total_ns = rows.duration[at], sums(node, process.durations(table, at), len(first))
    late, waited = process.nonzero_waits(table, at)
    nodes = {
        "table": np.full(len(first), WORK_TABLES.index(table)),
        "graph_id": graph[first],
        "id": node_id[first].astype(np.int64),
        "name": names[template[first]],
        "count": np.bincount(node, minlength=len(first)),
        "total_ns": total_ns,
        "own_ns": total_ns - sums(node[late], waited, len(first)),
    }
    return ReplayedWork(
        nodes, replays, node, duration, *process.nonzero_waits(table, at, whole=True)
    )
