"""The tables of ranges, graphs, gaps, transfers and host calls."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.wording import duration, number, printable, share, size
from gpufl.reporters import roofline as shared_roofline
from gpufl.reporters.picks import (
    copies_and_fills,
    heaviest_nodes,
    heaviest_ranges,
    longest_gaps,
    with_outside_ranges,
    work_ns,
)
from gpufl.reporters.table_notes import range_notes, transfer_notes
from gpufl.reporters.text.table import Column, Entry, Report, Table, for_terminal

_GAPS_SHOWN = 5
_GRAPHS_OPENED, _NODES_SHOWN = 3, 5
_DEEPEST_INDENT = 8
_DOMINANT_GAP = 0.25


def _rate(amount: int | None, nanoseconds: int | None, unit: str) -> str:
    if not amount or not nanoseconds:
        return "-"
    giga = amount / nanoseconds
    return f"{giga / 1000:,.2f} T{unit}/s" if giga >= 1000 else f"{giga:.1f} G{unit}/s"


def ranges(report: Report) -> Iterator[Table]:
    summary = report.summary
    if not (tree := summary["ranges"]):
        return
    whole, kept = work_ns(summary), heaviest_ranges(tree, report.top)
    rows = [_range_row(each, whole) for each in with_outside_ranges(summary, kept)]
    columns = (
        Column("Range", text=True, elastic=True),
        *map(Column, ("Count", "GPU time", "Share", "Host time")),
        *(Column(heading, optional=True) for heading in ("Kernels", "Arithmetic", "Bandwidth")),
    )
    title = "Ranges, with the work launched inside them"
    yield Table(title, columns, rows, len(tree) - len(kept), notes=list(range_notes(summary)))


def _range_row(each: Entry, whole: int) -> tuple[str, ...]:
    indent = "  " * min(len(each["path"]) - 1, _DEEPEST_INDENT)
    return (
        indent + (printable(each["path"][-1]) or '""'),
        number(each["count"]),
        duration(each["own_ns"]),
        share(each["own_ns"], whole),
        duration(each["host_ns"]),
        number(each["launches"]),
        _rate(each["flops"], each["own_ns"], "FLOP"),
        _rate(each["bytes"], each["own_ns"], "B"),
    )


def roofline(report: Report) -> Iterator[Table]:
    yield for_terminal(shared_roofline.table(report.summary, report.top), needed=6)


def graphs(report: Report) -> Iterator[Table]:
    shown, more = report.first(report.summary["graphs"] or [])

    def label(graph: Entry) -> str:
        owner = f"{report.process(graph['process'])}, " if report.several_processes else ""
        return f"{owner}graph {graph['graph_id']}"

    rows = [
        (
            label(graph),
            number(graph["node_count"]),
            number(graph["replays"]),
            *(duration(graph[key]) for key in ("own_ns", "median_replay_ns", "p95_replay_ns")),
        )
        for graph in shown
    ]
    columns = map(Column, ("Nodes", "Replays", "GPU time", "Median replay"))
    more += report.summary["graphs_left_out"] or 0
    yield Table(
        "Graphs", (Column("Graph", text=True), *columns, Column("p95", optional=True)), rows, more
    )
    for graph in shown[: _GRAPHS_OPENED if report.top else None]:
        most = min(report.top, _NODES_SHOWN) or None
        work, nodes = graph["work"][:most], heaviest_nodes(graph)[:most]
        # Where each name has one node, the totals would only repeat the nodes.
        if graph["work_count"] < graph["node_count"]:
            yield Table(
                f"Work of {label(graph)}",
                (
                    Column("Work", text=True, elastic=True),
                    *map(Column, ("Nodes", "Count", "Time", "Share")),
                ),
                [_work_row(report, each, graph["own_ns"]) for each in work],
                graph["work_count"] - len(work),
            )
        yield Table(
            f"Nodes of {label(graph)}",
            (
                Column("Work", text=True, elastic=True),
                *map(Column, ("Node", "Count", "Time", "Share")),
                Column("Median", optional=True),
            ),
            [_node_row(report, node, graph["own_ns"]) for node in nodes],
            graph["node_count"] - len(nodes),
        )


def _work_row(report: Report, work: Entry, whole: int) -> tuple[str, ...]:
    return (
        report.name(work["name"]),
        number(work["nodes"]),
        number(work["count"]),
        duration(work["own_ns"]),
        share(work["own_ns"], whole),
    )


def _node_row(report: Report, node: Entry, whole: int) -> tuple[str, ...]:
    return (
        report.name(node["name"]),
        # CUPTI keeps the graph's id in the upper half.
        "-" if node["node_id"] is None else str(node["node_id"] & 0xFFFFFFFF),
        number(node["count"]),
        duration(node["own_ns"]),
        share(node["own_ns"], whole),
        duration(node["own_median_ns"]),
    )


def gaps(report: Report) -> Iterator[Table]:
    summary = report.summary
    devices = summary["time"] or []
    found = longest_gaps(summary, min(report.top, _GAPS_SHOWN))
    rows = [
        (
            duration(gap["duration_ns"]),
            f"{(gap['start_ns'] - summary['origin_ns']) / 1e9:.6f}s",
            report.device(gap) if len(devices) > 1 else "",
            printable(gap["host"] or ("-" if gap["launch_wait_ns"] is None else "other code")),
            printable(gap["range"] or "-"),
            report.name(gap["after"]),
        )
        for gap in found
    ]
    columns = (
        *map(Column, ("Idle", "At")),
        Column("Device", text=True),
        *(Column(heading, text=True, elastic=True) for heading in ("Host was in", "Range")),
        Column("Next work", text=True, elastic=True, optional=len(devices) > 1),
    )
    notes = []
    if found and found[0]["duration_ns"] > _DOMINANT_GAP * found[0]["span_ns"]:
        end_ns = found[0]["start_ns"] + found[0]["duration_ns"] - summary["origin_ns"]
        notes.append(f"If the longest is start-up, --from {end_ns / 1e9:.6f}s leaves it out.")
    yield Table("Longest gaps", columns, rows, notes=notes)


def transfers(report: Report) -> Iterator[Table]:
    rows = [
        (
            printable(each["kind"]),
            number(each["count"]),
            size(each["bytes"]),
            duration(each["total_ns"]),
        )
        for each in copies_and_fills(report.summary)
    ]
    columns = (Column("Kind", text=True, elastic=True), *map(Column, ("Count", "Bytes", "Time")))
    yield Table("Copies and fills", columns, rows, notes=transfer_notes(report.summary))


def host_calls(report: Report) -> Iterator[Table]:
    shown, more = report.first(report.summary["host_calls"] or [])
    rows = [
        (
            printable(call["name"]),
            number(call["count"]),
            duration(call["total_ns"]),
            duration(call["total_ns"] / call["count"]),
        )
        for call in shown
    ]
    columns = (Column("Call", text=True, elastic=True), *map(Column, ("Count", "Time", "Mean")))
    yield Table("Host time in launches, copies and waits", columns, rows, more)
