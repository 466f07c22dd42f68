"""The report's opening lines: the verdict, where the time went, and the findings."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from gpufl.model.verdict import counted
from gpufl.model.wording import duration, printable, share
from gpufl.reporters.listing_remarks import location
from gpufl.reporters.phrases import (
    ended_plainly,
    selection_in_words,
    start_in_words,
    verdict_in_words,
)
from gpufl.reporters.text.table import SEE_ALL, Entry, Report, one_line
from gpufl.reporters.time_remarks import idle_remark, setup_remark
from gpufl.sections.processes.endings import in_words

# With these, three kernels still fit on a screen of 24 lines.
_WARNING_LINES = 2
_FINDINGS_FIRST = 3

_WARNINGS_SHOWN = 20
_PROCESSES_SHOWN = 8
_BAR = 20
_PARTS = {"compute": "green", "communication": "magenta", "copies": "cyan", "idle": "yellow"}


def wrapped(text: str, width: int, indent: str = "", style: str = "") -> Iterator[Text]:
    lines = textwrap.wrap(
        printable(text), width, initial_indent=indent, subsequent_indent=indent,
        break_on_hyphens=False,
    )  # fmt: skip
    return (Text(line, style) for line in lines)


def _warnings_fit(report: Report) -> bool:
    """Without times there is nothing more urgent to make room for."""
    lengths = (cell_len(printable(warning)) + 4 for warning in report.summary["warnings"])
    lines = sum(-(-length // report.width) for length in lengths)
    return lines <= _WARNING_LINES or not report.summary["time"]


def _warnings(report: Report) -> Iterator[Text]:
    warnings = report.summary["warnings"]
    shown = warnings[: _WARNINGS_SHOWN if report.top else None]
    for warning in shown:
        yield Text(f"  ! {printable(warning)}", "yellow")
    if more := len(warnings) - len(shown):
        yield Text(f"  ! and {more:,} more: {SEE_ALL}", "yellow")


def heading(report: Report) -> Iterator[Text]:
    summary, width = report.summary, report.width
    style = "bold green" if summary["complete"] else "bold red"
    yield Text(f"Capture {verdict_in_words(summary)}", style)
    if _warnings_fit(report):
        yield from _warnings(report)
    else:
        count = counted(len(summary["warnings"]), "warning")
        yield Text(one_line(f"  ! {printable(summary['warnings'][0])}", width), "yellow")
        yield Text(f"  ! {count}, in full at the end", "yellow")
    if summary["command"]:
        command = f"Command  {printable(shlex.join(summary['command']))}"
        yield Text(one_line(command, width) if report.top else command)
    cards = (
        f"{device['name']}, CUDA {process['driver_version']} driver, "
        f"CUPTI {process['cupti_version']}"
        for process in summary["processes"]
        for device in process["devices"]
    )
    for card in dict.fromkeys(cards):
        yield Text(f"GPU      {printable(card)}")
    if chosen := summary["filter"]:
        yield Text(f"Only     {printable(selection_in_words(chosen))}", "bold")
        for note in chosen["notes"]:
            yield from wrapped(note, width, " " * 9, "dim")


def time_spent(report: Report, block: str) -> Iterator[Text]:
    devices = report.summary["time"] or []
    if not (span := sum(device["span_ns"] for device in devices)):
        return
    count = len(devices)
    where = f"on {report.device(devices[0])}" if count == 1 else f"a GPU, the mean of {count:,}"
    title = f"Where the time went: {duration(span / count)} {where}"
    if setup := setup_remark(devices):
        title += f", {setup}" if len(f"{title}, {setup}") <= report.width else f",\n  {setup}"
    yield Text(f"\n{title}", "bold")
    for part, colour in _PARTS.items():
        spent = sum(device[f"{part}_ns"] for device in devices)
        whole = [device.get(f"{part}_total_ns", 0) for device in devices]
        if not spent and not any(whole):
            continue
        remark = ""
        if (hidden := sum(whole) - spent) > span / 1000:
            remark = f"and {duration(hidden / count)} behind other work"
        elif part == "idle":
            remark = idle_remark(devices)
        bar = _BAR if report.width >= 80 else 0
        line = Text(f"  {part:<13} {duration(spent / count):>7} {share(spent, span):>6}  ")
        line.append(f"{block * round(bar * spent / span):<{bar}} ", colour)
        line.append(remark)
        line.rstrip()
        yield line


def _title(report: Report, finding: Entry) -> str:
    title = printable(finding["title"])
    if finding["kernel"]:
        title += f": {report.name(finding['kernel'])}"
    if place := finding["location"]:
        title += f" at {location(place)}"
    return title


def top_findings(report: Report) -> Iterator[Text]:
    if (findings := report.summary["findings"]) is None:
        return
    if not findings:
        yield Text("\nFindings: nothing stands out in what was measured", "bold")
        return
    shown = findings[:_FINDINGS_FIRST]
    which = f"the first {len(shown)} of {len(findings)}, " if len(findings) > len(shown) else ""
    yield Text(f"\nFindings: {which}by the share of time at stake", "bold")
    for finding in shown:
        stake = "-" if finding["share"] is None else f"{finding['share']:.1%}"
        yield Text(one_line(f"  {stake:>6}  {_title(report, finding)}", report.width))


def findings_in_full(report: Report) -> Iterator[Text]:
    findings, more = report.first(report.summary["findings"] or [])
    if findings:
        yield Text("\nEvidence, and what to try", "bold")
    for place, finding in enumerate(findings, 1):
        stake = "" if finding["share"] is None else f" ({finding['share']:.1%} at stake)"
        yield from wrapped(f"{place}. {_title(report, finding)}{stake}", report.width)
        yield from wrapped(finding["evidence"], report.width, "   ")
        if finding["advice"]:
            yield from wrapped(f"Try: {finding['advice']}", report.width, "   ", "cyan")
    if more:
        yield Text(f"and {counted(more, 'further finding')}: {SEE_ALL}", "dim")


def ending(report: Report) -> Iterator[Text]:
    processes = report.summary["processes"]
    if processes:
        yield Text("")
    for process in processes[:_PROCESSES_SHOWN]:
        yield Text(f"Process  {printable(_process(process))}")
    if len(processes) > _PROCESSES_SHOWN:
        yield Text(f"         and {len(processes) - _PROCESSES_SHOWN:,} more")
    if report.summary["xids"] == []:
        yield Text("Xids     none during the run")
    if not _warnings_fit(report):
        yield Text("\nWarnings", "bold")
        yield from _warnings(report)


def _process(process: Entry) -> str:
    rank = "" if process["rank"] is None else f", rank {process['rank']}"
    passes = " + ".join(process["passes"])
    return f"{process['pid']}{rank}: {passes}; {start_in_words(process)}; {_end(process)}"


def _end(process: Entry) -> str:
    if ended_plainly(process):
        return "clean end"
    return f"{process['end']} end: {in_words(process['ended_by'])}"
