"""The tables of lines, of the call tree and of modules, and those of --line and --kernel."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from gpufl.model.summary import Cost, Kernel, SourceLine
from gpufl.model.table import (
    DURATION,
    ID,
    NAME,
    NUMBER,
    SHARE,
    TEXT,
    Cell,
    Column,
    Kind,
    Place,
    Table,
)
from gpufl.model.verdict import counted
from gpufl.model.wording import clip, duration, ratio, share
from gpufl.sections.section import Report
from gpufl.sections.stacks.call_tree import LEAST_SHARE
from gpufl.sections.stacks.modules import folded
from gpufl.sections.stacks.types import CallSite, ChargedLine, Keys, LineReport, Module, TreeLine

_Row = TypeVar("_Row")

# A line with this share of the time says too little alone, so its library lines are shown too,
# down to the second share.
_OPENED_SHARE, _LEAST_BENEATH = 0.2, 0.01
_MOST_BENEATH = 8
_LONGEST_LABEL = 400
_CHIEF_KERNEL_WIDTH = 20  # With this, the column fits in the 120 characters of a file or a pipe.


def _step_cell(step: tuple[int, str]) -> Cell:
    depth, text = step[0], clip(step[1], _LONGEST_LABEL)
    return Cell(text, short=text, depth=depth)


_STEP = Kind("path", _step_cell)


def label(line: SourceLine) -> str:
    """Return a line as --line takes it."""
    return f"{line['short_file']}:{line['line']}"


def line_command(command: str, line: SourceLine) -> str:
    """Return the command that shows a line, given the one that shows the report."""
    option = "--line=" if label(line).startswith("-") else "--line "
    return clip(f"{command} {option}{shlex.quote(label(line))}", 1000)


def first_line(summary: Keys) -> SourceLine | None:
    """Return the line to look at first."""
    return next(iter(summary["call_sites"] or ()), None)


def gpu_ns(summary: Keys) -> int:
    """Return the time of all selected work, of which these tables give shares."""
    costs = (*(summary["call_sites"] or ()), summary["outside_call_sites"])
    return sum(each["gpu_ns"] for each in costs if each)


def _source_column(lines: Iterable[SourceLine]) -> Column:
    texts = (each["text"] or (each["function"] and f"in {each['function']}") for each in lines)
    return Column("Source", NAME, (text.expandtabs(1) or None for text in texts))


def _time_columns(times: Sequence[int], backward: Sequence[int], whole: int) -> list[Column]:
    shares = (
        ratio(part, ns) if any(backward) else None for part, ns in zip(backward, times, strict=True)
    )
    return [
        Column("GPU time", DURATION, times, short="Time"),
        Column("Share", SHARE, (ratio(ns, whole) for ns in times)),
        Column("Backward", _ROUGH_PERCENT, shares, short="Bwd", optional=True),
    ]


_ROUGH_PERCENT: Kind[float] = Kind("figure", lambda value: Cell(f"{value:.0%}", value))


def _cost_columns(costs: Sequence[Cost], whole: int) -> list[Column]:
    return [
        *_time_columns([e["gpu_ns"] for e in costs], [e["backward_ns"] for e in costs], whole),
        Column("Launches", NUMBER, (each["launches"] for each in costs), optional=True),
        Column("Syncs", NUMBER, (each["syncs"] or None for each in costs), optional=True),
    ]


def _heaviest(rows: Sequence[_Row], times: Sequence[int], top: int) -> tuple[list[_Row], int]:
    """Return the `top` rows of a tree with the most time, in their order, and how many are left."""
    kept = sorted(sorted(range(len(rows)), key=lambda at: -times[at])[: top or None])
    return [rows[at] for at in kept], len(rows) - len(kept)


def _opened(site: CallSite, whole: int, top: int) -> Sequence[ChargedLine]:
    if site["gpu_ns"] < _OPENED_SHARE * whole:
        return ()
    large = [each for each in site["library_lines"] if each["gpu_ns"] >= _LEAST_BENEATH * whole]
    return large[:_MOST_BENEATH] if top else site["library_lines"]


def call_sites_table(report: Report[Keys]) -> Table:
    summary, whole = report.summary, gpu_ns(report.summary)
    sites = summary["call_sites"] or []
    every: list[tuple[int, ChargedLine]] = []
    for site in sites:
        every += [(1, site), *((2, each) for each in _opened(site, whole, report.top))]
    rows, left_out = _heaviest(every, [line["gpu_ns"] for _, line in every], report.top)
    lines, is_opened = [line for _, line in rows], any(depth > 1 for depth, _ in rows)
    kernels = [each["kernel"] for each in lines]
    chief = report.name_column("Chief kernel", kernels, elastic=True, optional=True)
    chief.comfortable = _CHIEF_KERNEL_WIDTH
    columns = [
        Column("Line", _STEP, ((depth, label(line)) for depth, line in rows), elastic=False)
        if is_opened
        else Column("Line", NAME, map(label, lines), elastic=False),
        *_cost_columns(lines, whole),
        _source_column(lines),
        chief,
    ]
    notes = ["An indented line is a library's, and is part of the line above it."] * is_opened
    if (outside := summary["outside_call_sites"]) and (ns := outside["gpu_ns"]):
        notes.append(f"{duration(ns)} of GPU time ({share(ns, whole)}) has no line.")
    first = first_line(summary)
    return Table(
        f"Your lines: {duration(whole)} of GPU time",
        columns,
        left_out,
        next_step=first and f"Look closer with `{line_command(report.command, first)}`",
        notes=notes,
        place=Place.FIRST_SCREEN,
        brief=True,
    )


def tree_table(report: Report[Keys], title: str, tree: Sequence[TreeLine], place: Place) -> Table:
    rows, left_out = _heaviest(tree, [each["gpu_ns"] for each in tree], report.top)
    columns = [
        Column("Line", _STEP, ((each["depth"], label(each)) for each in rows), elastic=False),
        *_cost_columns(rows, gpu_ns(report.summary)),
        _source_column(rows),
    ]
    note = f"Chains of calls are folded, and branches under {LEAST_SHARE:.1%} are left out."
    return Table(title, columns, left_out, notes=[note], place=place)


def modules_table(report: Report[Keys], modules: Sequence[Module], place: Place) -> Table:
    every = folded(modules)
    rows, left_out = _heaviest(every, [each.cost["gpu_ns"] for each in every], report.top)
    times, backward = ([each.cost[name] for each in rows] for name in ("gpu_ns", "backward_ns"))
    counts = (len(each.members) if len(each.members) > 1 else None for each in rows)
    columns = [
        Column("Module", _STEP, ((each.depth, each.label) for each in rows), elastic=False),
        Column("Type", NAME, (each.members[0]["type"] for each in rows)),
        *_time_columns(times, backward, gpu_ns(report.summary)),
        Column("Count", NUMBER, counts, optional=True),
        Column("Launches", NUMBER, (each.cost["launches"] for each in rows), optional=True),
    ]
    return Table("Modules, with those inside them", columns, left_out, place=place)


def line_tables(report: Report[Keys], line: LineReport) -> Iterator[Table]:
    """Yield what --line shows."""
    whole, place = gpu_ns(report.summary), Place.ALERT
    columns = [
        Column("Line", NAME, [label(line)], elastic=False),
        *_cost_columns([line], whole),
        Column("Function", NAME, [line["function"] or None]),
    ]
    notes = [line["note"]] if line["note"] else []
    title = f"Line {clip(line['file'], _LONGEST_LABEL)}:{line['line']}, with all that it calls"
    yield Table(title, columns, notes=notes, place=place)
    yield _source_table(line, whole)

    stack, outer = line["stack"][-report.top :], line["stack"][: -report.top]
    columns = [Column("Line", NAME, map(label, stack), elastic=False), _source_column(stack)]
    if len(stack) > 1:
        title = "The stack with the most time, from the outside in"
        yield Table(title, columns, len(outer), place=place)
    callers, left_out = report.first(line["callers"])
    columns = [
        Column("Line", NAME, map(label, callers), elastic=False),
        *_cost_columns(callers, whole),
        _source_column(callers),
    ]
    yield Table("Callers", columns, left_out, place=place)
    yield tree_table(report, "Callees", line["callees"], place)
    yield modules_table(report, line["modules"], place)

    for title, name, detail, every in (
        ("Operators", "Operator", "Inputs", line["operators"]),
        ("Compiled operations", "Operation", "Note", line["compiled"]),
    ):
        operations, left_out = report.first(every)
        columns = [
            Column(name, NAME, (each["name"] for each in operations)),
            *_cost_columns(operations, whole),
            Column(detail, NAME, (each["detail"] or None for each in operations)),
        ]
        yield Table(title, columns, left_out, place=place)
    kernels, left_out = report.first(line["kernels"])
    columns = [
        report.name_column("Kernel", [each["name"] for each in kernels]),
        *_time_columns([e["gpu_ns"] for e in kernels], [e["backward_ns"] for e in kernels], whole),
        Column("Launches", NUMBER, (each["launches"] for each in kernels)),
    ]
    yield Table("Kernels, copies and fills", columns, left_out, place=place)


def _source_table(line: LineReport, whole: int) -> Table:
    source = line["source"]
    texts = [(each["text"] or "").expandtabs(4).rstrip() for each in source]
    margin = min((len(text) - len(text.lstrip(" ")) for text in texts if text), default=0)
    columns = [
        Column("", TEXT, (">" if each["line"] == line["line"] else "" for each in source)),
        Column("Line", ID, (each["line"] for each in source)),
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
        Column("Line", NAME, map(label, lines), elastic=False),
        Column("Library line", NAME, (each and label(each) for each in inner), elastic=False),
        *_time_columns(times, backward, kernel["own_ns"] or 0),
        Column("Launches", NUMBER, (each["launches"] for each in lines)),
        _source_column(each["library_line"] or each for each in lines),
        Column("Compiled from", NAME, (each["compiled"] for each in lines)),
    ]
    total = f"{duration(kernel['own_ns'])} in {counted(kernel['launches'] or 0, 'launch')}"
    return Table(f"Lines that launched {report.short(kernel['name'])}: {total}", columns, left_out)
