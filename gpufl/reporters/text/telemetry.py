"""Xids and telemetry in the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from gpufl.model.verdict import counted
from gpufl.reporters import telemetry
from gpufl.reporters.text.overview import wrapped
from gpufl.reporters.text.table import SEE_ALL, Report, Table, for_terminal

_XIDS_SHOWN = 3
_LABEL = 16


def xids(report: Report) -> Iterator[Text]:
    every = report.summary["xids"] or []
    shown = every[: _XIDS_SHOWN if report.top else None]
    for xid in shown:
        yield Text("")
        yield from wrapped(telemetry.xid_title(xid), report.width, style="bold red")
        for label, text in telemetry.xid_facts(report.summary, xid, report.name):
            first, *rest = wrapped(text, report.width, " " * _LABEL)
            yield Text(f"  {label:<{_LABEL - 2}}{first.plain[_LABEL:]}")
            yield from rest
    if more := len(every) - len(shown):
        yield Text(f"and {counted(more, 'further Xid')}: {SEE_ALL}", "dim")


def series(report: Report) -> Iterator[Table]:
    yield for_terminal(telemetry.table(report.summary, report.top), needed=4)
