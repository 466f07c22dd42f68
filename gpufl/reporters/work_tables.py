"""The tables of kernels, lines, ranges and graphs. Each has at most `top` rows; 0 means all."""

from __future__ import annotations

from collections.abc import Sequence

from gpufl.reporters.old_table import Table, per_second, place, ratio, tabulate
from gpufl.reporters.outline import Outline, leading_stall
from gpufl.reporters.phrases import waiting_in_words
from gpufl.reporters.picks import (
    Entry,
    heaviest_nodes,
    heaviest_ranges,
    own_share,
    with_outside_ranges,
    work_ns,
)
from gpufl.reporters.table_notes import kernel_notes, range_notes


def threads_per_warp(counts: Entry) -> float | None:
    return ratio(counts["thread_inst_executed"], counts["inst_executed"])


def _limiter(kernel: Entry) -> str | None:
    found = kernel["occupancy"]
    return found["limiter"].replace("_", " ") if found and found["theoretical"] < 1 else None


def _kernel_stall(kernel: Entry) -> str | None:
    return waiting_in_words(kernel) or leading_stall(kernel)


def kernels(outline: Outline, top: int, chosen: Sequence[Entry] | None = None) -> Table:
    every = outline.summary["kernels"]
    table = tabulate(
        "Kernels",
        every if chosen is None else chosen,
        top,
        ("Kernel", "name", "short_name"),
        ("Share", "share", lambda kernel: ratio(kernel["own_ns"], outline.kernel_ns)),
        ("Time", "duration", "own_ns"),
        ("Launches", "number", "launches"),
        ("Median", "duration", "own_median_ns"),
        ("p95", "duration", "own_p95_ns"),
        ("Occupancy", "percent", lambda kernel: (kernel["occupancy"] or {}).get("theoretical")),
        ("Limited by", "text", _limiter),
        ("Samples", "number", "samples"),
        ("Leading stall", "text", _kernel_stall),
        ("Instructions", "large", "inst_executed"),
        ("Threads/warp", "decimal", threads_per_warp),
    )
    table.left_out, table.notes = len(every) - len(table.rows), kernel_notes(outline.summary)
    return table


def lines(outline: Outline, top: int) -> Table:
    sampled = [
        {**line, "kernel": kernel["short_name"], "weight": line["samples"] * own_share(kernel)}
        for kernel in outline.summary["kernels"]
        for line in kernel["lines"] or ()
        if line["samples"]
    ]
    return tabulate(
        "Hottest source lines",
        sorted(sampled, key=lambda line: -line["weight"]),
        top,
        ("Line", "name", place),
        ("Kernel", "name", "kernel"),
        ("Samples", "number", "samples"),
        ("Leading stall", "text", "stall"),
        ("Source", "name", lambda line: (line["text"] or "").strip() or None),
    )


def ranges(outline: Outline, top: int) -> Table:
    summary = outline.summary
    tree = summary["ranges"] or []
    whole, kept = work_ns(summary), heaviest_ranges(tree, top)
    table = tabulate(
        "Ranges",
        with_outside_ranges(summary, kept),
        0,
        ("Range", "path", "path"),
        ("Share", "share", lambda each: ratio(each["own_ns"], whole)),
        ("GPU time", "duration", "own_ns"),
        ("Host time", "duration", "host_ns"),
        ("Count", "number", "count"),
        ("Kernels", "number", "launches"),
        ("Arithmetic", "flops", lambda each: per_second(each["flops"], each["own_ns"])),
        ("Bandwidth", "bandwidth", lambda each: per_second(each["bytes"], each["own_ns"])),
    )
    table.left_out, table.notes = len(tree) - len(kept), list(range_notes(summary))
    return table


def graphs(outline: Outline, top: int) -> Table:
    table = tabulate(
        "Graphs",
        outline.summary["graphs"],
        top,
        ("Graph", "text", outline.graph),
        ("Nodes", "number", "node_count"),
        ("Replays", "number", "replays"),
        ("GPU time", "duration", "own_ns"),
        ("Median replay", "duration", "median_replay_ns"),
        ("p95", "duration", "p95_replay_ns"),
    )
    table.left_out += outline.summary["graphs_left_out"] or 0
    return table


def graph_work(outline: Outline, graph: Entry, top: int) -> Table:
    """Return the graph's total for each kernel, and for each kind of copy."""
    table = tabulate(
        f"Work of {outline.graph(graph)}",
        graph["work"],
        top,
        ("Work", "name", lambda each: outline.short(each["name"])),
        ("Share", "share", lambda each: ratio(each["own_ns"], graph["own_ns"])),
        ("Time", "duration", "own_ns"),
        ("Nodes", "number", "nodes"),
        ("Count", "number", "count"),
    )
    table.left_out = graph["work_count"] - len(table.rows)
    return table


def nodes(outline: Outline, graph: Entry, top: int) -> Table:
    table = tabulate(
        f"Nodes of {outline.graph(graph)}",
        heaviest_nodes(graph),
        top,
        ("Work", "name", lambda node: outline.short(node["name"])),
        # CUPTI keeps the graph's id in the upper half.
        ("Node", "id", lambda node: node["node_id"] and node["node_id"] & 0xFFFFFFFF),
        ("Share", "share", lambda node: ratio(node["own_ns"], graph["own_ns"])),
        ("Time", "duration", "own_ns"),
        ("Count", "number", "count"),
        ("Median", "duration", "own_median_ns"),
    )
    table.left_out = graph["node_count"] - len(table.rows)
    return table
