"""The report as text."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from gpufl.analysis.endings import in_words
from gpufl.analysis.samples import FEW_SAMPLES
from gpufl.analysis.verdict import counted
from gpufl.render.wording import duration, number, printable, share, short_names, size

Summary = dict[str, Any]

_WIDTH_OFF_TERMINAL = 120
_LEAST_WIDTH = 64
_PROCESSES_SHOWN = 8
_WARNINGS_SHOWN = 20


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1


def make_console(stream: TextIO) -> Console:
    """One that never reads text as markup, and never squeezes a column out."""
    console = _Console(file=stream, markup=False, emoji=False, highlight=False)
    console.width = max(console.width, _LEAST_WIDTH) if stream.isatty() else _WIDTH_OFF_TERMINAL
    return console


def write_text(summary: Summary, stream: TextIO, top: int) -> None:
    """Shows the `top` kernels of each table, or all of them if it is 0."""
    console = make_console(stream)
    for line in _heading(summary, top):
        console.print(line, soft_wrap=True)
    names = short_names([kernel["name"] for kernel in summary["kernels"]])
    for section in (_unfinished, _ranks, _time, _transfers, _stalls, _instructions, _uncounted):
        for part in section(summary, names, top):
            console.print(part)


def _heading(summary: Summary, top: int) -> Iterator[Text]:
    if summary["complete"]:
        yield Text("Capture complete", "bold green")
    else:
        yield Text("Capture INCOMPLETE", "bold red")
    warnings = summary["warnings"][: _WARNINGS_SHOWN if top else None]
    for warning in warnings:
        yield Text(f"  ! {printable(warning)}", "yellow")
    if more := len(summary["warnings"]) - len(warnings):
        yield Text(f"  ! and {more:,} more: see `gpufl report --top 0`", "yellow")
    if summary["command"]:
        yield Text(f"Command  {printable(shlex.join(summary['command']))}")
    processes = summary["processes"]
    cards = (
        f"{device['name']}, CUDA {process['driver_version']} driver, "
        f"CUPTI {process['cupti_version']}"
        for process in processes
        for device in process["devices"]
    )
    for card in dict.fromkeys(cards):
        yield Text(f"GPU      {printable(card)}")
    for process in processes[:_PROCESSES_SHOWN]:
        yield Text(f"Process  {printable(_process(process))}")
    if len(processes) > _PROCESSES_SHOWN:
        yield Text(f"         and {len(processes) - _PROCESSES_SHOWN:,} more")


def _process(process: dict[str, Any]) -> str:
    readiness = process["readiness"]
    if readiness["state"] != "ready":
        state = f"not ready ({readiness['reason']})"
    else:
        state = "armed before CUDA started" if readiness["from_first_kernel"] else "attached later"
    rank = "" if process["rank"] is None else f", rank {process['rank']}"
    passes = " + ".join(process["passes"])
    return f"{process['pid']}{rank}: {passes}; {state}; {_end(process)}"


def _end(process: dict[str, Any]) -> str:
    ending = process["ended_by"]
    if process["end"] == "clean" and not ending["signal"] and not ending["status"]:
        return "clean end"
    return f"{process['end']} end: {in_words(ending)}"


def _table(
    title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], top: int
) -> Iterator[RenderableType]:
    """A heading that starts with "<" is of a text column."""
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        if heading.startswith("<"):
            table.add_column(heading[1:], overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    shown = rows[: top or None]
    for row in shown:
        table.add_row(*map(Text, row))
    yield Text(f"\n{title}", "bold")
    yield table
    if len(rows) > len(shown):
        yield Text(f"and {len(rows) - len(shown):,} more: see `gpufl report --top 0`", "dim")


def _ranked(summary: Summary, present: str, weight: str) -> list[dict[str, Any]]:
    kernels = (kernel for kernel in summary["kernels"] if kernel[present])
    return sorted(kernels, key=lambda kernel: -(kernel[weight] or 0))


def _doubt(unfinished: Summary) -> str:
    if unfinished["queued_behind"] is None:
        return " (a suspect for the fault)"
    return "" if unfinished["graph_id"] is None else ", or later in its graph"


def _unfinished(summary: Summary, names: dict[str, str], top: int) -> Iterator[RenderableType]:
    rows = [
        (
            names[each["name"]] + _doubt(each),
            *(
                "-" if each[key] is None else str(each[key])
                for key in ("rank", "pid", "device", "stream")
            ),
            number(each["queued_behind"]),
        )
        for each in summary["unfinished"] or ()
    ]
    headings = ("<Kernel", "Rank", "Process", "Device", "Stream", "Queued behind")
    return _table("Launched and not finished", headings, rows, top)


def _ranks(summary: Summary, names: dict[str, str], top: int) -> Iterator[RenderableType]:
    rows = [
        (
            str(rank["rank"]),
            printable(", ".join(rank["hosts"])),
            number(rank["launches"]),
            duration(rank["total_ns"]),
            number(rank["samples"]),
            number(rank["dropped"]) + "+" * rank["stopped_early"],
            rank["end"],
        )
        for rank in summary["ranks"]
    ]
    headings = ("Rank", "<Host", "Launches", "Kernel time", "Samples", "Dropped", "<End")
    return _table("Ranks", headings, rows if len(rows) > 1 else [], top)


def _time(summary: Summary, names: dict[str, str], top: int) -> Iterator[RenderableType]:
    kernels = _ranked(summary, "launches", "total_ns")
    whole = sum(kernel["total_ns"] or 0 for kernel in kernels)
    launches = sum(kernel["launches"] for kernel in kernels)
    rows = [
        (
            names[kernel["name"]],
            number(kernel["launches"]),
            duration(kernel["total_ns"]),
            share(kernel["total_ns"], whole),
        )
        for kernel in kernels
    ]
    title = f"Kernel time: {duration(whole)} in {counted(launches, 'launch')}"
    return _table(title, ("<Kernel", "Launches", "Time", "Share"), rows, top)


def _transfers(summary: Summary, names: dict[str, str], top: int) -> Iterator[RenderableType]:
    kinds = [(f"memcpy {each['kind']}", each) for each in summary["memcpys"] or ()]
    rows = [
        (printable(kind), number(each["count"]), size(each["bytes"]), duration(each["total_ns"]))
        for kind, each in [*kinds, ("memset", summary["memsets"])]
        if each and each["count"]
    ]
    return _table("Copies and fills", ("<Kind", "Count", "Bytes", "Time"), rows, 0)


def _leading_stalls(kernel: dict[str, Any]) -> str:
    if kernel["samples"] < FEW_SAMPLES:
        return "too few samples"
    shares = [(stall, count / kernel["samples"]) for stall, count in kernel["stalls"].items()]
    leading = [shares[0], *(each for each in shares[1:3] if each[1] >= 0.1)]
    return ", ".join(f"{printable(stall)} {part:.0%}" for stall, part in leading)


def _stalls(summary: Summary, names: dict[str, str], top: int) -> Iterator[RenderableType]:
    if not (sampling := summary["sampling"]):
        return
    rows = [
        (names[kernel["name"]], number(kernel["samples"]), _leading_stalls(kernel))
        for kernel in _ranked(summary, "samples", "samples")
    ]
    title = (
        f"PC samples: {sampling['total']:,} ({sampling['dropped'] + sampling['lost']:,} lost, "
        f"{sampling['non_user']:,} outside user code)"
    )
    yield from _table(title, ("<Kernel", "Samples", "<Warp states"), rows, top)


def _instructions(summary: Summary, names: dict[str, str], top: int) -> Iterator[RenderableType]:
    kernels = _ranked(summary, "inst_executed", "inst_executed")
    extra = list(kernels[0]["metrics"]) if kernels else []
    rows = [
        (
            names[kernel["name"]],
            "unknown" if kernel["sass_launches"] is None else number(kernel["sass_launches"]),
            number(kernel["inst_executed"]),
            f"{kernel['thread_inst_executed'] / kernel['inst_executed']:.1f}",
        )
        for kernel in kernels
    ]
    headings = ("<Kernel", "Launches", "Warp instructions", "Threads/warp")
    yield from _table("SASS instructions executed", headings, rows, top)
    for metric in extra:
        ranked = sorted(kernels, key=lambda kernel: -kernel["metrics"][metric])
        values = [(names[kernel["name"]], number(kernel["metrics"][metric])) for kernel in ranked]
        yield from _table(f"SASS metric {printable(metric)}", ("<Kernel", "Count"), values, top)


def _uncounted(summary: Summary, names: dict[str, str], top: int) -> Iterator[RenderableType]:
    # Those that the user left out come last.
    kernels = sorted(summary["sass_uncounted"] or (), key=lambda k: k["reason"] == "not_selected")
    rows = [
        (names[kernel["name"]], number(kernel["launches"]), kernel["reason"].replace("_", " "))
        for kernel in kernels
    ]
    return _table("Ran without full SASS counts", ("<Kernel", "Launches", "<Why"), rows, top)
