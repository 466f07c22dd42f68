"""The report as text: a first screen of 24 lines, and then the evidence and every table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TextIO

from rich.cells import cell_len
from rich.text import Text

from gpufl.model.names.short_names import fit_names
from gpufl.model.summary import FindingEntry
from gpufl.model.table import Place, Table, first_rows
from gpufl.model.verdict import counted
from gpufl.model.wording import duration, file_and_line, percent, printable
from gpufl.reporters import overview
from gpufl.reporters.contents import Contents, breakdowns
from gpufl.reporters.text.layout import (
    SEE_ALL,
    KernelLabels,
    make_console,
    one_line,
    table_lines,
    wrapped,
)
from gpufl.sections.section import Report
from gpufl.sections.summary import Summary

# With these, three kernels still fit on a screen of 24 lines.
_WARNING_LINES = 2
_FINDINGS_FIRST = 3

# --top 0 lifts these limits.
_WARNINGS_SHOWN = 20
_NOTICES_SHOWN = 3
_ROWS_BROKEN_DOWN, _BREAKDOWN_ROWS = 3, 5

_NAME_WIDTHS = (38, 80)
_BESIDE_NAMES = 61  # the width of the kernel table's figures
_NOTICE_LABEL = 16
_BAR = 20
_COLOURS = {"compute": "green", "communication": "magenta", "copies": "cyan", "idle": "yellow"}
_VERDICT_STYLES = {True: "bold green", False: "bold red", None: "bold yellow"}


def write_text(
    summary: Summary, stream: TextIO, top: int, brief: bool = False, captures: Sequence[str] = ()
) -> None:
    """Write the `top` rows of each table, or all of them if it is 0.

    `brief` leaves out the evidence and most tables, so that the first screen stays in view.
    """
    console = make_console(stream)
    report = TextReport(summary, top, console.width, console.options.ascii_only, captures)
    for line in report.lines(brief):
        console.print(line)


class TextReport:
    def __init__(
        self,
        summary: Summary,
        top: int,
        width: int,
        ascii_only: bool = False,
        captures: Sequence[str] = (),
    ) -> None:
        self._summary, self._top, self._width, self._ascii_only = summary, top, width, ascii_only
        self._report, self._captures = Report(summary, top), captures
        shorts = {name: printable(short) for name, short in self._report.short_names.items()}
        name_width = min(max(width - _BESIDE_NAMES, _NAME_WIDTHS[0]), _NAME_WIDTHS[1])
        self._labels = KernelLabels(partial(fit_names, shorts), name_width)

    def name(self, name: str) -> str:
        """Return what a kernel, a copy or a fill is called at this width."""
        return self._labels.label(name, self._report.short(name))

    def lines(self, brief: bool = False) -> Iterator[Text]:
        contents = Contents(self._summary, self._top, self._captures)
        yield from self.heading()
        yield from self._notices(contents)
        yield from self.tables(contents.tables(Place.ALERT))
        yield from self._time_spent()
        yield from self._top_findings()
        yield from self.tables(contents.tables(Place.FIRST_SCREEN))
        rest = contents.tables(Place.BODY, Place.DETAILS)
        # Without times the first screen is nearly empty, so even the brief form shows the rest.
        if brief and self._summary["time"]:
            yield from self.tables(table for table in rest if table.brief)
        else:
            yield from self._findings_in_full()
            yield from self.tables(rest)
        yield from self.ending()

    def heading(self) -> Iterator[Text]:
        """Yield the verdict, its warnings if they are short, and what was captured."""
        summary, width = self._summary, self._width
        verdict = f"Capture {overview.verdict_in_words(summary)}"
        yield Text(verdict, _VERDICT_STYLES[summary["complete"]])
        if self._warnings_fit():
            yield from self._warnings()
        else:
            count = counted(len(summary["warnings"]), "warning")
            yield Text(one_line(f"  ! {printable(summary['warnings'][0])}", width), "yellow")
            yield Text(f"  ! {count}, in full at the end", "yellow")
        if summary["command"]:
            command = f"Command  {overview.command_line(summary)}"
            yield Text(one_line(command, width) if self._top else command)
        for card in overview.cards(summary):
            yield Text(f"GPU      {card}")
        if chosen := summary["filter"]:
            yield Text(f"Only     {overview.filter_in_words(chosen)}", "bold")
            for note in chosen["notes"]:
                yield from wrapped(note, width, " " * 9, "dim")

    def ending(self) -> Iterator[Text]:
        """Yield what the heading had no room for."""
        if self._summary["xids"] == []:
            yield Text("\nXids     none during the run")
        if not self._warnings_fit():
            yield Text("\nWarnings", "bold")
            yield from self._warnings()

    def _limit(self, most: int) -> int:
        return most if self._top else 0

    def _warnings_fit(self) -> bool:
        """Return whether the heading has room for the warnings. Without times, it always has."""
        lengths = (cell_len(printable(warning)) + 4 for warning in self._summary["warnings"])
        lines = sum(-(-length // self._width) for length in lengths)
        return lines <= _WARNING_LINES or not self._summary["time"]

    def _warnings(self) -> Iterator[Text]:
        shown, left_out = first_rows(self._summary["warnings"], self._limit(_WARNINGS_SHOWN))
        for warning in shown:
            yield Text(f"  ! {printable(warning)}", "yellow")
        if left_out:
            yield Text(f"  ! and {left_out:,} more: {SEE_ALL}", "yellow")

    def _notices(self, contents: Contents) -> Iterator[Text]:
        shown, left_out = first_rows(contents.notices, self._limit(_NOTICES_SHOWN))
        for notice in shown:
            yield Text("")
            yield from wrapped(notice.title, self._width, style="bold red")
            for label, text in notice.facts:
                first = f"  {label}".ljust(_NOTICE_LABEL)
                yield from wrapped(text, self._width, " " * _NOTICE_LABEL, first=first)
        if left_out := left_out + contents.notices_left_out:
            further = counted(left_out, f"further {contents.notices[-1].noun}")
            yield Text(f"and {further}: {SEE_ALL}", "dim")

    def tables(self, tables: Iterable[Table]) -> Iterator[Text]:
        opened, rows = self._limit(_ROWS_BROKEN_DOWN), min(self._top, _BREAKDOWN_ROWS)
        for table in tables:
            yield from table_lines(table, self._width, self._labels, self._ascii_only)
            for parts in breakdowns(table, opened, rows):
                yield from self.tables(parts)

    def _time_spent(self) -> Iterator[Text]:
        if not (spent := overview.time_spent(self._report)):
            return
        title = ", ".join(filter(None, (spent.title, spent.setup)))
        if spent.setup and len(title) > self._width:
            title = f"{spent.title},\n  {spent.setup}"
        yield Text(f"\n{title}", "bold")
        block, bar = "#" if self._ascii_only else "█", _BAR if self._width >= 80 else 0
        for name, mean_ns, share, remark in spent.activities:
            line = Text(f"  {name:<13} {duration(mean_ns):>7} {percent(share):>6}  ")
            line.append(f"{block * round(bar * share):<{bar}} ", _COLOURS[name])
            line.append(remark)
            line.rstrip()
            yield line

    def _finding_title(self, finding: FindingEntry) -> str:
        title = printable(finding["title"])
        if finding["kernel"]:
            title += f": {self.name(finding['kernel'])}"
        if place := finding["location"]:
            title += f" at {file_and_line(place['file'], place['line'])}"
        return title

    def _top_findings(self) -> Iterator[Text]:
        if (findings := self._summary["findings"]) is None:
            return
        if not findings:
            instead = overview.no_findings(self._summary).lower().rstrip(".")
            yield Text("")
            yield from wrapped(f"Findings: {instead}", self._width, style="bold")
            return
        shown, left_out = first_rows(findings, _FINDINGS_FIRST)
        which = f"the first {len(shown)} of {len(findings)}, " if left_out else ""
        yield Text(f"\nFindings: {which}by the share of time at stake", "bold")
        for finding in shown:
            line = f"  {percent(finding['share']):>6}  {self._finding_title(finding)}"
            yield Text(one_line(line, self._width))

    def _findings_in_full(self) -> Iterator[Text]:
        findings, left_out = self._report.first(self._summary["findings"])
        if findings:
            yield Text("\nEvidence, and what to try", "bold")
        for number, finding in enumerate(findings, 1):
            stake = "" if finding["share"] is None else f" ({percent(finding['share'])} at stake)"
            yield from wrapped(f"{number}. {self._finding_title(finding)}{stake}", self._width)
            yield from wrapped(finding["evidence"], self._width, "   ")
            if finding["advice"]:
                yield from wrapped(f"Try: {finding['advice']}", self._width, "   ", "cyan")
        if left_out:
            yield Text(f"and {counted(left_out, 'further finding')}: {SEE_ALL}", "dim")
