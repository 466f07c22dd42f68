"""The tables of devices, hosts, ranks and processes. Each has at most `top` rows; 0 means all."""

from __future__ import annotations

from collections.abc import Callable

from gpufl.reporters.old_table import Table, per_second, ratio, tabulate
from gpufl.reporters.outline import Outline
from gpufl.reporters.phrases import ended_plainly, start_in_words
from gpufl.reporters.picks import (
    ACTIVITIES,
    Entry,
    copies_and_fills,
    longest_gaps,
    ranks_by_urgency,
)
from gpufl.reporters.table_notes import rank_notes, transfer_notes
from gpufl.reporters.time_remarks import idle_remark, setup_remark
from gpufl.sections.processes.endings import in_words


def _of_span(name: str) -> Callable[[Entry], float | None]:
    return lambda device: ratio(device[f"{name}_ns"], device["span_ns"])


def time(outline: Outline, top: int, title: str = "Where the time went") -> Table:
    devices = outline.summary["time"] or []
    table = tabulate(
        title,
        sorted(devices, key=lambda device: device["rank"] or 0),
        top,
        ("Device", "text", outline.device),
        ("Span", "duration", "span_ns"),
        *((name.title(), "percent", _of_span(name)) for name in ACTIVITIES),
        ("Awaiting launches", "percent", _of_span("launch_wait")),
    )
    mean = "" if len(devices) == 1 else ", on average"
    if idle := idle_remark(devices):
        table.notes.append(f"Idle time: {idle}{mean}.")
    if setup := setup_remark(devices):
        table.notes.append(f"The span is {setup}{mean}.")
    return table


def gaps(outline: Outline, top: int) -> Table:
    return tabulate(
        "Longest idle gaps",
        longest_gaps(outline.summary, top),
        0,
        ("Next work", "name", lambda gap: outline.short(gap["after"])),
        ("Idle", "duration", "duration_ns"),
        ("At", "instant", lambda gap: gap["start_ns"] - outline.summary["origin_ns"]),
        ("Device", "text", outline.device),
        ("Host was in", "name", "host"),
        ("Range", "name", "range"),
    )


def transfers(outline: Outline, top: int) -> Table:
    table = tabulate(
        "Copies and fills",
        copies_and_fills(outline.summary),
        top,
        ("Kind", "name", "kind"),
        ("Count", "number", "count"),
        ("Bytes", "size", "bytes"),
        ("Time", "duration", "total_ns"),
        ("Rate", "bandwidth", lambda each: per_second(each["bytes"], each["total_ns"])),
    )
    table.notes = transfer_notes(outline.summary)
    return table


def host_calls(outline: Outline, top: int) -> Table:
    return tabulate(
        "Host calls",
        outline.summary["host_calls"],
        top,
        ("Call", "name", "name"),
        ("Kind", "text", "kind"),
        ("Count", "number", "count"),
        ("Time", "duration", "total_ns"),
    )


def ranks(outline: Outline, top: int) -> Table:
    every = ranks_by_urgency(outline.summary)
    table = tabulate(
        "Ranks",
        every if len(every) > 1 else [],
        top,
        ("Rank", "id", "rank"),
        ("Host", "name", lambda rank: ", ".join(rank["hosts"]) or None),
        ("Launches", "number", "launches"),
        ("Kernel time", "duration", "own_ns"),
        ("Waited in collectives", "duration", "waited_ns"),
        ("Came last", "number", "last_to_arrive"),
        ("End", "text", "end"),
    )
    table.notes = rank_notes(outline.summary)
    return table


def doubt(kernel: Entry) -> str | None:
    """Why an entry of `unfinished` may not be the kernel that hangs."""
    if kernel["queued_behind"] is None:
        return "a suspect for the fault"
    if kernel["may_have_finished"]:
        return "may have finished"
    return None if kernel["graph_id"] is None else "or later in its graph"


def unfinished(outline: Outline, top: int) -> Table:
    return tabulate(
        "Launched and not finished",
        outline.summary["unfinished"],
        top,
        ("Kernel", "name", lambda each: outline.short(each["name"])),
        ("Note", "text", doubt),
        ("Rank", "id", "rank"),
        ("Process", "id", "pid"),
        ("Device", "id", "device"),
        ("Stream", "id", "stream"),
        ("Queued behind", "number", "queued_behind"),
    )


def uncounted(outline: Outline, top: int) -> Table:
    return tabulate(
        "Ran without full SASS counts",
        outline.summary["sass_uncounted"],
        top,
        ("Kernel", "name", lambda each: outline.short(each["name"])),
        ("Launches", "number", "launches"),
        ("Why", "text", lambda each: each["reason"].replace("_", " ")),
    )


def _end(process: Entry) -> str:
    if ended_plainly(process):
        return "clean"
    return f"{process['end']}: {in_words(process['ended_by'])}"


def processes(outline: Outline, top: int) -> Table:
    return tabulate(
        "Processes",
        outline.summary["processes"],
        top,
        ("Process", "id", "pid"),
        ("Rank", "id", "rank"),
        ("Passes", "text", lambda each: " + ".join(each["passes"])),
        ("Start", "text", start_in_words),
        ("End", "text", _end),
        ("Dropped", "number", "dropped"),
        ("Driver", "text", "driver_version"),
        ("CUPTI", "text", "cupti_version"),
    )
