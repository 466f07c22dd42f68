"""The table of CUDA graphs, and for each graph the tables of its work and its nodes."""

from __future__ import annotations

from collections.abc import Iterator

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
from gpufl.sections.graphs.types import Graph, Keys
from gpufl.sections.report import Report

_NODE_BITS = 0xFFFFFFFF  # CUPTI keeps the graph's id in the upper half of a node's.


def tables(report: Report[Keys]) -> Iterator[Table]:
    graphs, left_out = report.first(report.summary["graphs"])

    def breakdown(row: int, top: int) -> list[Table]:
        graph = graphs[row]
        nodes = _nodes(report, graph, top)
        # Where each name has only one node, the totals would repeat the nodes.
        has_totals = graph["work_count"] < graph["node_count"]
        return [_work(report, graph, top), nodes] if has_totals else [nodes]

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
    yield Table("Graphs", columns, left_out, breakdown=breakdown)


def _label(report: Report[Keys], graph: Graph) -> str:
    return report.of_process(graph["process"], f"Graph {graph['graph_id']}")


def _slowest_replay(report: Report[Keys], graph: Graph) -> PeriodLink:
    replay, origin = graph["slowest_replay"], report.summary["origin_ns"] or 0
    return PeriodLink(graph["process"], replay["start_ns"] - origin, replay["duration_ns"])


def _work(report: Report[Keys], graph: Graph, top: int) -> Table:
    work, _ = first_rows(graph["work"], top)
    columns = [
        report.name_column("Work", [each["name"] for each in work], elastic=True),
        Column("Nodes", NUMBER, (each["nodes"] for each in work)),
        Column("Count", NUMBER, (each["count"] for each in work)),
        Column("Time", DURATION, (each["own_ns"] for each in work)),
        Column("Share", SHARE, (ratio(each["own_ns"], graph["own_ns"]) for each in work)),
    ]
    return Table(f"Work of {_label(report, graph)}", columns, graph["work_count"] - len(work))


def _nodes(report: Report[Keys], graph: Graph, top: int) -> Table:
    nodes, _ = first_rows(sorted(graph["nodes"], key=lambda node: -node["own_ns"]), top)
    columns = [
        report.name_column("Work", [node["name"] for node in nodes], elastic=True),
        Column("Node", ID, (node["node_id"] and node["node_id"] & _NODE_BITS for node in nodes)),
        Column("Count", NUMBER, (node["count"] for node in nodes)),
        Column("Time", DURATION, (node["own_ns"] for node in nodes)),
        Column("Share", SHARE, (ratio(node["own_ns"], graph["own_ns"]) for node in nodes)),
        Column("Median", DURATION, (node["own_median_ns"] for node in nodes), optional=True),
    ]
    return Table(f"Nodes of {_label(report, graph)}", columns, graph["node_count"] - len(nodes))
