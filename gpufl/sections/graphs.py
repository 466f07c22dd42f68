"""The GPU time of each CUDA graph, by replay, by node and by kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np

from gpufl.engine.intervals import NEVER
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.sorting import sorted_by_key, whole_key_blocks
from gpufl.engine.value_counts import ValueCounts, count_values
from gpufl.engine.work import WorkNames
from gpufl.model.arrays import Array, group, split, sums
from gpufl.model.blocks import GrowingColumns, blocks, in_threads
from gpufl.model.names.families import is_whole_replay
from gpufl.model.summary import Core
from gpufl.model.table import (
    DURATION,
    ID,
    NUMBER,
    SHARE,
    TEXT,
    Column,
    PeriodLink,
    Table,
    first_rows,
)
from gpufl.model.wording import ratio
from gpufl.sections.section import Context, Report, Section


class Replay(TypedDict):
    start_ns: int
    duration_ns: int


class Node(TypedDict):
    node_id: int | None
    name: str
    count: int
    total_ns: int
    own_ns: int
    median_ns: int
    own_median_ns: int


class GraphWork(TypedDict):
    """The sum over all the nodes of a graph that run one kernel, or one kind of copy."""

    name: str
    nodes: int
    count: int
    total_ns: int
    own_ns: int


class Graph(TypedDict):
    process: int
    graph_id: int
    replays: int
    total_ns: int
    own_ns: int
    median_replay_ns: int
    p95_replay_ns: int
    slowest_replay: Replay
    # These four are null if only whole replays were recorded.
    node_count: int | None
    work_count: int | None
    nodes: list[Node] | None
    work: list[GraphWork] | None


class Keys(Core):
    graphs: list[Graph] | None
    graphs_left_out: int | None


class ReplayedWork(NamedTuple):
    """The finished work of a process's graphs, by node and by replay."""

    # These columns have a row for each node, in order of first appearance. The counts and times
    # cover the selected work, and `table` is an index into WORK_TABLES.
    nodes: dict[str, Array]
    replays: dict[str, Array]  # One replay may have several rows.
    # The node and the duration of each selected piece of work. If any kernel waited for an earlier
    # one of its stream, a third column has the own time.
    pieces: list[Array]


_BLOCKS_AT_ONCE = 6
_NODE_KEYS, _NODE_SUMS = (
    ("table", "graph_id", "id", "name"),
    ("count", "total_ns", "own_ns", "late"),
)
_REPLAY = {
    **dict.fromkeys(("graph_id", "correlation_id", "start", "end"), np.dtype(np.int64)),
    "selected": np.dtype(np.bool_),
}


def replayed_work(process: ProcessView) -> ReplayedWork | None:
    tables = {t: rows for t in WORK_TABLES if (rows := process.rows[t]).shared("graph_id").any()}
    if not tables:
        return None
    names = {table: WorkNames(process.whole).codes(process, table) for table in tables}
    items = [(table, block) for table, rows in tables.items() for block in blocks(len(rows))]
    most = sum(map(len, tables.values()))
    times = [np.result_type(*(rows.duration.dtype for rows in tables.values()))]
    pieces = GrowingColumns(most, np.int32, *times * (1 + process.has_waits("kernels")))
    replays = GrowingColumns(most, *_REPLAY.values())
    nodes = dict.fromkeys((*_NODE_KEYS, *_NODE_SUMS), np.empty(0, np.int64))
    for at in range(0, len(items), _BLOCKS_AT_ONCE):
        some = items[at : at + _BLOCKS_AT_ONCE]
        found = in_threads(lambda item: _of_block(process, names, *item), some, len(some))
        parts, first_node = list(filter(None, found)), len(nodes["id"])
        nodes = _joined([nodes, *(part.nodes for part in parts)])
        # An update of the graph can give a node another kernel. Known nodes keep their numbers.
        numbers, first = group(*(nodes[key] for key in _NODE_KEYS))
        totals = {key: sums(numbers, nodes[key], len(first)) for key in _NODE_SUMS}
        nodes = {key: nodes[key][first] for key in _NODE_KEYS} | totals
        for part in parts:
            pieces.add(numbers[first_node:].take(part.pieces[0]), *part.pieces[1:])
            replays.add(*(part.replays[key] for key in _REPLAY))
            first_node += len(part.nodes["id"])
    if not len(nodes["id"]):
        return None
    return ReplayedWork(nodes, dict(zip(_REPLAY, replays.finish(), strict=True)), pieces.finish())


def _joined(parts: Sequence[dict[str, Array]]) -> dict[str, Array]:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _of_block(
    process: ProcessView, names: dict[str, Array], table: str, block: slice
) -> ReplayedWork | None:
    rows, kept = process.rows[table], process.selected_mask(table)
    graph = rows.values("graph_id", block)
    usable = (graph != 0) & (rows.start[block] > 0) & (rows.duration[block] >= 0)
    if not usable.any():
        return None
    at: Array | slice = block
    if not usable.all():
        at, graph = np.flatnonzero(usable) + block.start, graph[usable]
    template, node_id, selected = rows.template[at], rows.values("graph_node_id", at), kept[at]

    launch, (start, end) = rows.values("correlation_id", at), rows.times(at)
    begins_replay = np.append(True, (launch[1:] != launch[:-1]) | (graph[1:] != graph[:-1]))
    firsts = np.flatnonzero(begins_replay)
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
        "name": names[table][template[first]],
        "count": np.bincount(node, minlength=len(first)),
        "total_ns": total_ns,
        "own_ns": total_ns - sums(node[late], waited, len(first)),
    }
    pieces, (late, waited) = [node, duration], process.nonzero_waits(table, at, whole=True)
    nodes["late"] = np.bincount(node[late], minlength=len(first))
    if process.has_waits("kernels"):
        pieces.append(own := duration.copy())
        own[late] -= waited
    return ReplayedWork(nodes, replays, pieces)


_NODE_BITS = 0xFFFFFFFF  # CUPTI keeps the graph's id in the upper half of a node's.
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


class Graphs(Section[Keys]):
    """Keeps only the graphs and nodes that may yet be among the heaviest, to bound its memory."""

    position = 50

    def __init__(self) -> None:
        self._graphs: list[_Graph] = []
        self._count = 0
        self._nodes_held, self._nodes_allowed = 0, 8 * MOST_NODES

    def add_process(self, context: Context, process: ProcessView) -> None:
        if not (work := replayed_work(process)):
            return
        nodes = work.nodes
        graph_of_node, first = group(nodes["graph_id"])
        count, ids = len(first), nodes["graph_id"][first]
        totals = sums(graph_of_node, nodes["total_ns"], count)
        own_totals = sums(graph_of_node, nodes["own_ns"], count)

        lengths, slowest_start, slowest_ns = _replay_times(process, work.replays, ids)
        sizes, (median, p95) = lengths.sizes(count), lengths.quantiles(count, (0.5, 0.95))

        records = np.empty(len(graph_of_node), _NODE)
        for key in ("table", "id", "name", "count", "total_ns", "own_ns"):
            records[key] = nodes[key]
        records["process"], records["number"] = process.index, np.arange(len(records))
        records["median_ns"], records["own_median_ns"] = _medians(work)

        ranked = np.argsort(-own_totals, kind="stable")
        ranked = ranked[sizes[ranked] > 0]
        listed = np.flatnonzero(np.isin(graph_of_node, ranked[:MOST_GRAPHS]) & (nodes["count"] > 0))
        by_name = _totals_by_name(records[listed], graph_of_node[listed])
        graphs, names = [], WorkNames(process.whole)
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
            if is_whole_replay(names[int(nodes["name"][first[at]])]):
                entry["node_count"] = entry["work_count"] = entry["nodes"] = entry["work"] = None
                graphs.append(_Graph(order, entry, np.empty(0, _NODE), np.empty(0, _WORK)))
                continue
            graphs.append(_Graph(order, entry, records[listed[own]], by_name[at][:MOST_NAMES]))
        self._include(graphs, len(ranked))

    def merge(self, later: Graphs) -> None:
        self._include(later._graphs, later._count)

    def _include(self, graphs: list[_Graph], count: int) -> None:
        self._graphs = sorted([*self._graphs, *graphs], key=lambda each: each.order)[:MOST_GRAPHS]
        self._count += count
        self._nodes_held += sum(len(each.nodes) for each in graphs)
        if self._nodes_held <= self._nodes_allowed:
            return
        # A graph is listed only with all heavier graphs. So a node that is not among the heaviest
        # of those graphs can never be listed, and is dropped.
        heaviest = np.empty(0, np.int64)
        for graph in self._graphs:
            times = graph.nodes["total_ns"]
            heaviest = np.sort(np.append(heaviest, times), kind="stable")[-MOST_NODES:]
            if len(times):
                graph.nodes = graph.nodes[times >= heaviest[0]]
        self._nodes_held = sum(len(each.nodes) for each in self._graphs)
        self._nodes_allowed = max(self._nodes_allowed, 2 * self._nodes_held)

    def summarize(self, context: Context, summary: Keys) -> None:
        """List the graphs, the most own time first, with as many nodes as the limits allow."""
        names, entries = WorkNames(context.view.whole), [graph.entry for graph in self._graphs]
        summary["graphs"], summary["graphs_left_out"] = entries, self._count - len(entries)
        nodes = np.concatenate([np.empty(0, _NODE), *(graph.nodes for graph in self._graphs)])
        owner = np.repeat(np.arange(len(entries)), [len(graph.nodes) for graph in self._graphs])
        order = np.lexsort((nodes["number"], nodes["process"], nodes["table"], -nodes["total_ns"]))
        order = order[:MOST_NODES]
        listed: list[list[Node]] = [[] for _ in entries]
        for at, node in zip(owner[order].tolist(), nodes[order].tolist(), strict=True):
            node_id, name, count, total_ns, own_ns, median_ns, own_median_ns = node[3:]
            listed[at].append(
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
        for entry, graph, own_nodes in zip(entries, self._graphs, listed, strict=True):
            if entry["node_count"] is None:
                continue
            entry["nodes"] = own_nodes
            entry["work"] = work = [
                GraphWork(name=names[name], nodes=nodes, count=count, total_ns=total, own_ns=own)
                for name, nodes, count, total, own in graph.work[:room].tolist()
            ]
            room -= len(work)

    @staticmethod
    def tables(report: Report[Keys]) -> Iterator[Table]:
        graphs, left_out = report.first(report.summary["graphs"])

        def breakdown(row: int, top: int) -> list[Table]:
            graph = graphs[row]
            node_count, work_count = graph["node_count"], graph["work_count"]
            if node_count is None or work_count is None:
                return []
            nodes = _nodes(report, graph, node_count, top)
            # Where each name has only one node, the totals would repeat the nodes.
            has_totals = work_count < node_count
            return [_work(report, graph, work_count, top), nodes] if has_totals else [nodes]

        slowest = [_slowest_replay(report, graph) for graph in graphs]
        slowest_ns = (period.duration_ns for period in slowest)
        columns = [
            Column("Graph", TEXT, (_label(report, graph) for graph in graphs)),
            Column("Nodes", NUMBER, (graph["node_count"] for graph in graphs)),
            Column("Replays", NUMBER, (graph["replays"] for graph in graphs)),
            Column("GPU time", DURATION, (graph["own_ns"] for graph in graphs)),
            Column("Median replay", DURATION, (graph["median_replay_ns"] for graph in graphs)),
            Column("p95", DURATION, (graph["p95_replay_ns"] for graph in graphs), optional=True),
            Column("Slowest", DURATION, slowest_ns, links=slowest, optional=True),
        ]
        left_out += report.summary["graphs_left_out"] or 0
        has_nodes = any(graph["node_count"] for graph in graphs)
        yield Table("Graphs", columns, left_out, breakdown=breakdown if has_nodes else None)


def _replay_times(
    process: ProcessView, replays: dict[str, Array], ids: Array
) -> tuple[ValueCounts, Array, Array]:
    """Count the lengths of the selected replays of the graphs that have these ids.

    Also return the start and the length of each graph's longest replay; of equals, the first.
    """
    launch, by_id, lengths = replays["correlation_id"], np.argsort(ids), ValueCounts()
    longest, first = np.zeros(len(ids), np.int64), np.full(len(ids), NEVER)
    keys, order = sorted_by_key(
        lambda at: (launch[at], np.arange(at.start, at.stop)), blocks(len(launch)), len(launch)
    )
    for block in whole_key_blocks(keys):
        rows = {key: column.take(order[block]) for key, column in replays.items()}
        # A replay lasts from its first node's start to its last node's end, selected or not.
        replay, example = group(rows["graph_id"], rows["correlation_id"])
        start, end = np.full(len(example), NEVER), np.zeros(len(example), np.int64)
        np.minimum.at(start, replay, rows["start"])
        np.maximum.at(end, replay, rows["end"])
        seen = np.bincount(replay[rows["selected"]], minlength=len(example)) > 0
        graph = by_id[np.searchsorted(ids[by_id], rows["graph_id"][example[seen]])]
        if process.pauses:  # The counters measure a replay's kernels one at a time.
            end -= process.idle_pauses.within(start, end)
        start, ns, earlier = start[seen], (end - start)[seen], longest.copy()
        lengths.merge(ValueCounts.of(graph, ns))
        np.maximum.at(longest, graph, ns)
        first[longest > earlier] = NEVER
        np.minimum.at(first, graph[is_longest := ns == longest[graph]], start[is_longest])
    return lengths, first, longest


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
    (node, duration, *own), waited = work.pieces, work.nodes["late"] > 0
    count, rows = len(waited), len(node)
    by_node = count_values(lambda block: (node[block], duration[block]), rows, count)
    (medians,) = by_node.quantiles(count, (0.5,))
    if not waited.any():
        return medians, medians

    def own_times(block: slice) -> tuple[Array, Array]:
        """Only the nodes that ever waited are counted again."""
        chosen = np.flatnonzero(waited.take(nodes := node[block]))
        return nodes[chosen], own[0][block][chosen]

    (own_medians,) = count_values(own_times, rows, count).quantiles(count, (0.5,))
    return medians, np.where(waited, own_medians, medians)


def _label(report: Report[Keys], graph: Graph) -> str:
    return report.of_process(graph["process"], f"Graph {graph['graph_id']}")


def _slowest_replay(report: Report[Keys], graph: Graph) -> PeriodLink:
    replay, origin = graph["slowest_replay"], report.summary["origin_ns"] or 0
    return PeriodLink(graph["process"], replay["start_ns"] - origin, replay["duration_ns"])


def _work(report: Report[Keys], graph: Graph, count: int, top: int) -> Table:
    work, _ = first_rows(graph["work"], top)
    columns = [
        report.name_column("Work", [each["name"] for each in work], elastic=True),
        Column("Nodes", NUMBER, (each["nodes"] for each in work)),
        Column("Count", NUMBER, (each["count"] for each in work)),
        Column("Time", DURATION, (each["own_ns"] for each in work)),
        Column("Share", SHARE, (ratio(each["own_ns"], graph["own_ns"]) for each in work)),
    ]
    return Table(f"Work of {_label(report, graph)}", columns, count - len(work))


def _nodes(report: Report[Keys], graph: Graph, count: int, top: int) -> Table:
    nodes, _ = first_rows(sorted(graph["nodes"] or (), key=lambda node: -node["own_ns"]), top)
    columns = [
        report.name_column("Work", [node["name"] for node in nodes], elastic=True),
        Column("Node", ID, (node["node_id"] and node["node_id"] & _NODE_BITS for node in nodes)),
        Column("Count", NUMBER, (node["count"] for node in nodes)),
        Column("Time", DURATION, (node["own_ns"] for node in nodes)),
        Column("Share", SHARE, (ratio(node["own_ns"], graph["own_ns"]) for node in nodes)),
        Column("Median", DURATION, (node["own_median_ns"] for node in nodes), optional=True),
    ]
    return Table(f"Nodes of {_label(report, graph)}", columns, count - len(nodes))
