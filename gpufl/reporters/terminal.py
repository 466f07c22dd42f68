"""The report as text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TextIO

from rich.cells import cell_len
from rich.text import Text

from gpufl.reporters.text import kernel_tables, overview, rank_tables, telemetry, time_tables
from gpufl.reporters.text.layout import make_console
from gpufl.reporters.text.table import SEE_ALL, Report, Table, lay_out, one_line

_Section = Callable[[Report], Iterator[Table]]
_DETAILS: tuple[_Section, ...] = (
    rank_tables.devices,
    rank_tables.ranks,
    telemetry.series,
    time_tables.ranges,
    time_tables.roofline,
    time_tables.graphs,
    time_tables.gaps,
    kernel_tables.hot_lines,
    kernel_tables.stalls,
    kernel_tables.instructions,
    time_tables.transfers,
    time_tables.host_calls,
    kernel_tables.uncounted,
)


def write_text(summary: dict[str, Any], stream: TextIO, top: int, brief: bool = False) -> None:
    """Shows the `top` rows of each table, or all of them if it is 0.

    `brief` stops after the kernels and the ranks, so that the first screen stays in view.
    """
    console = make_console(stream)
    report = Report(summary, top, console.width)
    for line in report_lines(report, console.options.ascii_only, brief):
        console.print(line, soft_wrap=True)


def report_lines(report: Report, ascii_only: bool = False, brief: bool = False) -> Iterator[Text]:
    block, rule = "#-" if ascii_only else "█─"

    def tables(*sections: _Section) -> Iterator[Text]:
        for table in (table for section in sections for table in section(report) if table.rows):
            yield from _table(table, report, rule)

    yield from overview.heading(report)
    yield from telemetry.xids(report)
    yield from tables(kernel_tables.unfinished)
    yield from overview.time_spent(report, block)
    yield from overview.top_findings(report)
    yield from tables(kernel_tables.times)
    if brief and report.summary["time"]:
        yield from tables(rank_tables.ranks, telemetry.series)
    else:
        yield from overview.findings_in_full(report)
        yield from tables(*_DETAILS)
    yield from overview.ending(report)


def _table(table: Table, report: Report, rule: str) -> Iterator[Text]:
    width = report.width
    (headings, *rows), dropped = lay_out(table, width, report.kernels.cut)
    yield Text(f"\n{table.title}", "bold")
    if table.lead:
        yield Text(table.lead)
    yield Text(headings, "bold")
    yield Text(rule * max(map(cell_len, (headings, *rows))))
    yield Text("\n".join(rows))
    if table.left_out:
        yield Text(f"and {table.left_out:,} more: {SEE_ALL}", "dim")
    if dropped:
        yield Text(one_line(f"A wider terminal also shows: {', '.join(dropped)}", width), "dim")
    for note in table.notes:
        yield from overview.wrapped(note, width)
