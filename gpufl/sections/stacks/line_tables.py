"""The tables that --line and --kernel ask for."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.engine.host.causes import cause_cell
from gpufl.model.summary import Kernel
from gpufl.model.table import (
    DURATION,
    NAME,
    NUMBER,
    SHARE,
    TEXT,
    WORDED,
    Column,
    Place,
    Table,
)
from gpufl.model.verdict import counted
from gpufl.model.wording import clip, duration, ratio
from gpufl.sections.section import Report
from gpufl.sections.stacks.columns import (
    chief_kernel_column,
    cost_columns,
    label,
    line_column,
    source_column,
    time_columns,
)
from gpufl.sections.stacks.tables import gpu_ns, modules_table, tree_table
from gpufl.sections.stacks.types import Keys, LineReport


def line_tables(report: Report[Keys], line: LineReport) -> Iterator[Table]:
    """Yield what --line shows."""
    whole, place = gpu_ns(report.summary), Place.ALERT
    columns = [
        line_column([line]),
        *cost_columns([line], whole),
        Column("Function", NAME, [line["function"] or None]),
    ]
    notes = [line["note"]] if line["note"] else []
    title = f"Line {clip(line['file'])}:{line['line']}, with all that it calls"
    yield Table(title, columns, notes=notes, place=place)
    yield _source_table(line, whole)
    idle = line["idle"] or []
    columns = [
        Column("Host was in", TEXT, (cause_cell(each["cause"]) for each in idle)),
        Column("Idle", DURATION, (each["ns"] for each in idle)),
    ]
    yield Table("Time in which the GPU waited for this line", columns, place=place)

    stack, outer = line["stack"][-report.top :], line["stack"][: -report.top]
    columns = [line_column(stack), source_column(stack)]
    if len(stack) > 1:
        title = "The stack with the most time, from the outside in"
        yield Table(title, columns, len(outer), place=place)
    callers, left_out = report.first(line["callers"])
    columns = [
        line_column(callers),
        *cost_columns(callers, whole),
        source_column(callers),
    ]
    yield Table("Callers", columns, left_out, place=place)
    inner, left_out = report.first(line["innermost_lines"])
    columns = [
        line_column(inner),
        *cost_columns(inner, whole),
        source_column(inner),
        chief_kernel_column(report, inner),
    ]
    # Unless the tree has several levels, this would only repeat it.
    if any(each["depth"] > 1 for each in line["callees"]):
        yield Table("The innermost lines beneath it", columns, left_out, place=place)
    yield tree_table(report, "Callees", line["callees"], place)
    yield modules_table(report, line["modules"], place)

    for title, name, detail, every in (
        ("Operators", "Operator", "Inputs", line["operators"]),
        ("Compiled operations", "Operation", "Note", line["compiled"]),
    ):
        operations, left_out = report.first(every)
        columns = [
            Column(name, NAME, (each["name"] for each in operations)),
            *cost_columns(operations, whole),
            Column(detail, NAME, (each["detail"] or None for each in operations)),
        ]
        yield Table(title, columns, left_out, place=place)
    kernels, left_out = report.first(line["kernels"])
    columns = [
        report.name_column("Kernel", [each["name"] for each in kernels]),
        *time_columns([e["gpu_ns"] for e in kernels], [e["backward_ns"] for e in kernels], whole),
        Column("Launches", NUMBER, (each["launches"] for each in kernels)),
    ]
    yield Table("Kernels, copies and fills", columns, left_out, place=place)


def _source_table(line: LineReport, whole: int) -> Table:
    source = line["source"]
    texts = [(each["text"] or "").expandtabs(4).rstrip() for each in source]
    marks = {line["line"]: "> "}
    margin = min((len(text) - len(text.lstrip(" ")) for text in texts if text), default=0)
    columns = [
        Column("Line", WORDED, (f"{marks.get(e['line'], '')}{e['line']}" for e in source)),
        Column("GPU time", DURATION, (each["gpu_ns"] or None for each in source), short="Time"),
        Column("Share", SHARE, (ratio(each["gpu_ns"] or None, whole) for each in source)),
        Column("Source", NAME, (text[margin:] for text in texts)),
    ]
    return Table("Source", columns, place=Place.ALERT)


def kernel_lines_table(report: Report[Keys], kernel: Kernel) -> Table:
    """Return the lines that launched a kernel, which --kernel shows."""
    lines, left_out = report.first(kernel["call_sites"])
    inner = [each["library_line"] for each in lines]
    times, backward = [e["gpu_ns"] for e in lines], [e["backward_ns"] for e in lines]
    columns = [
        line_column(lines),
        Column("Library line", NAME, (each and label(each) for each in inner), elastic=False),
        *time_columns(times, backward, kernel["own_ns"] or 0),
        Column("Launches", NUMBER, (each["launches"] for each in lines)),
        source_column(each["library_line"] or each for each in lines),
        Column("Compiled from", NAME, (each["compiled"] for each in lines)),
    ]
    total = f"{duration(kernel['own_ns'])} in {counted(kernel['launches'] or 0, 'launch')}"
    return Table(f"Lines that launched {report.short(kernel['name'])}: {total}", columns, left_out)
