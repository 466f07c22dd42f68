"""Keeps the heaviest graphs and nodes of all processes, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpufl.engine.intervals import NEVER
from gpufl.engine.process_view import ProcessView
from gpufl.engine.value_counts import ValueCounts, count_values
from gpufl.engine.work import WorkNames
from gpufl.model.arrays import Array, group, split, sums
from gpufl.sections.graphs.replayed_work import ReplayedWork, replayed_work
from gpufl.sections.graphs.types import Graph, GraphWork

MOST_GRAPHS = 1000
MOST_NODES = 5000  # In all graphs together.
MOST_NAMES = 500  # In one graph's totals by name. All graphs together list MOST_NODES of those.

# A node's table, process and number break ties, so that no order depends on the workers.
_NODE_MEASURES = ("count", "total_ns", "own_ns", "median_ns", "own_median_ns")
_NODE = np.dtype(
    [(key, np.int64) for key in ("table", "process", "number", "id", "name", *_NODE_MEASURES)]
)
_WORK = np.dtype([(key, np.int64) for key in ("name", "nodes", "count", "total_ns", "own_ns")])


@dataclass
class _Graph:
    order: tuple[int, ...]
    entry: Graph
    nodes: Array
    work: Array  # The totals by name, with the most own time first.


class GraphTotals:
    """The graphs and nodes that may yet be among the heaviest."""

    def __init__(self) -> None:
        self._graphs: list[_Graph] = []
        self.count = 0
        self._nodes_held, self._nodes_allowed = 0, 8 * MOST_NODES

    def add(self, process: ProcessView) -> None:
        if not (work := replayed_work(process)):
            return
        nodes, replays = work.nodes, work.replays
        graph_of_node, first = group(nodes["graph_id"])
        count, ids = len(first), nodes["graph_id"][first]
        totals, own_totals = (
            sums(graph_of_node, nodes[key], count) for key in ("total_ns", "own_ns")
        )

        # A replay lasts from its first node's start to its last node's end, selected or not.
        replay, example = group(replays["graph_id"], replays["correlation_id"])
        start, end = np.full(len(example), NEVER), np.zeros(len(example), np.int64)
        np.minimum.at(start, replay, replays["start"])
        np.maximum.at(end, replay, replays["end"])
        seen = np.bincount(replay[replays["selected"]], minlength=len(example)) > 0
        by_id = np.argsort(ids)
        graph = by_id[np.searchsorted(ids[by_id], replays["graph_id"][example[seen]])]
        lengths = ValueCounts.of(graph, (end - start)[seen])
        sizes, (median, p95) = lengths.sizes(count), lengths.quantiles(count, (0.5, 0.95))
        slowest_start, slowest_ns = _slowest(graph, start[seen], end[seen], count)

        records = np.empty(len(graph_of_node), _NODE)
        for key in ("table", "id", "name", "count", "total_ns", "own_ns"):
            records[key] = nodes[key]
        records["process"], records["number"] = process.index, np.arange(len(records))
        records["median_ns"], records["own_median_ns"] = _medians(work)

        ranked = np.argsort(-own_totals, kind="stable")
        ranked = ranked[sizes[ranked] > 0]
        listed = np.flatnonzero(np.isin(graph_of_node, ranked[:MOST_GRAPHS]) & (nodes["count"] > 0))
        by_name = _totals_by_name(records[listed], graph_of_node[listed])
        graphs = []
        for at, own in split(graph_of_node[listed]):
            entry: Graph = {
                "process": process.index,
                "graph_id": int(ids[at]),
                "replays": int(sizes[at]),
                "total_ns": int(totals[at]),
                "own_ns": int(own_totals[at]),
                "median_replay_ns": int(median[at]),
                "p95_replay_ns": int(p95[at]),
                "slowest_replay": {
                    "start_ns": int(slowest_start[at]),
                    "duration_ns": int(slowest_ns[at]),
                },
                "node_count": len(own),
                "work_count": len(by_name[at]),
                "nodes": [],
                "work": [],
            }
            order = -int(own_totals[at]), int(nodes["table"][first[at]]), process.index, at
            graphs.append(_Graph(order, entry, records[listed[own]], by_name[at][:MOST_NAMES]))
        self._include(graphs, len(ranked))

    def merge(self, other: GraphTotals) -> None:
        self._include(other._graphs, other.count)

    def _include(self, graphs: list[_Graph], count: int) -> None:
        self._graphs = sorted([*self._graphs, *graphs], key=lambda each: each.order)[:MOST_GRAPHS]
        self.count += count
        self._nodes_held += sum(len(each.nodes) for each in graphs)
        if self._nodes_held <= self._nodes_allowed:
            return
        # A graph is listed only with all heavier graphs. So a node that is not among the heaviest
        # of those graphs can never be listed, and is dropped.
        heaviest = np.empty(0, np.int64)
        for graph in self._graphs:
            times = graph.nodes["total_ns"]
            heaviest = np.sort(np.append(heaviest, times), kind="stable")[-MOST_NODES:]
            graph.nodes = graph.nodes[times >= heaviest[0]]
        self._nodes_held = sum(len(each.nodes) for each in self._graphs)
        self._nodes_allowed = max(self._nodes_allowed, 2 * self._nodes_held)

    def entries(self, names: WorkNames) -> list[Graph]:
        """Return the graphs, the most own time first, with as many nodes as the limits allow."""
        entries = [graph.entry for graph in self._graphs]
        nodes = np.concatenate([np.empty(0, _NODE), *(graph.nodes for graph in self._graphs)])
        owner = np.repeat(np.arange(len(entries)), [len(graph.nodes) for graph in self._graphs])
        order = np.lexsort((nodes["number"], nodes["process"], nodes["table"], -nodes["total_ns"]))
        order = order[:MOST_NODES]
        for at, node in zip(owner[order].tolist(), nodes[order].tolist(), strict=True):
            node_id, name, count, total_ns, own_ns, median_ns, own_median_ns = node[3:]
            entries[at]["nodes"].append(
                {
                    "node_id": node_id or None,
                    "name": names[name],
                    "count": count,
                    "total_ns": total_ns,
                    "own_ns": own_ns,
                    "median_ns": median_ns,
                    "own_median_ns": own_median_ns,
                }
            )
        room = MOST_NODES
        for entry, graph in zip(entries, self._graphs, strict=True):
            entry["work"] = [
                GraphWork(name=names[name], nodes=nodes, count=count, total_ns=total, own_ns=own)
                for name, nodes, count, total, own in graph.work[:room].tolist()
            ]
            room -= len(entry["work"])
        return entries


def _slowest(graph: Array, start: Array, end: Array, count: int) -> tuple[Array, Array]:
    """Return the start and the length of each graph's longest replay; of equals, the first."""
    longest, first = np.zeros(count, np.int64), np.full(count, NEVER)
    np.maximum.at(longest, graph, end - start)
    is_longest = end - start == longest[graph]
    np.minimum.at(first, graph[is_longest], start[is_longest])
    return first, longest


def _totals_by_name(nodes: Array, graph_of_node: Array) -> dict[int, Array]:
    """Return, for each graph, the sums over all its nodes of one name, the most own time first."""
    numbers, first = group(graph_of_node, nodes["name"])
    totals = np.empty(len(first), _WORK)
    totals["name"], totals["nodes"] = nodes["name"][first], np.bincount(numbers)
    for key in ("count", "total_ns", "own_ns"):
        totals[key] = sums(numbers, nodes[key], len(first))
    ranked = np.argsort(-totals["own_ns"], kind="stable")
    return {graph: totals[ranked[rows]] for graph, rows in split(graph_of_node[first[ranked]])}


def _medians(work: ReplayedWork) -> tuple[Array, Array]:
    """Return each node's median duration, and its median own time."""
    count, rows = len(work.nodes["id"]), len(work.node)
    by_node = count_values(lambda block: (work.node[block], work.duration[block]), rows, count)
    (medians,) = by_node.quantiles(count, (0.5,))
    if not len(work.late):
        return medians, medians
    # Only the nodes that ever waited are counted again.
    waited = np.bincount(work.node[work.late], minlength=count) > 0

    def own_times(block: slice) -> tuple[Array, Array]:
        node, own = work.node[block], work.duration[block].copy()
        first, stop = np.searchsorted(work.late, [block.start, block.stop])
        own[work.late[first:stop] - block.start] -= work.wait[first:stop]
        chosen = np.flatnonzero(waited.take(node))
        return node[chosen], own[chosen]

    (own_medians,) = count_values(own_times, rows, count).quantiles(count, (0.5,))
    return medians, np.where(waited, own_medians, medians)
