"""The table of how each process started and ended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpufl.model.summary import Core, Process
from gpufl.model.table import ID, NUMBER, TEXT, Cell, Column, Kind, Place, Table
from gpufl.model.verdict import some_names
from gpufl.sections.processes.endings import in_words
from gpufl.sections.report import Report


def tables(report: Report[Core]) -> Iterator[Table]:
    processes = report.summary["processes"]
    shown, left_out = report.first(sorted(processes, key=_went_plainly))
    columns = [
        Column("Process", ID, (each["pid"] for each in shown)),
        Column("Rank", ID, (each["rank"] for each in shown)),
        Column("Passes", TEXT, (" + ".join(each["passes"]) for each in shown)),
        Column("Start", Kind("text", _start_cell), shown),
        Column("End", TEXT, (each["end"] for each in shown)),
        Column("Dropped", NUMBER, (each["dropped"] for each in shown), optional=True),
        Column("Driver", TEXT, (each["driver_version"] for each in shown), repeated=True),
        Column("CUPTI", TEXT, (each["cupti_version"] for each in shown), repeated=True),
    ]
    notes, brief = list(_endings(shown)), not all(map(_went_plainly, processes))
    yield Table("Processes", columns, left_out, notes=notes, place=Place.DETAILS, brief=brief)


def _ended_plainly(process: Process) -> bool:
    ending = process["ended_by"]
    return process["end"] == "clean" and not ending["signal"] and not ending["status"]


def _went_plainly(process: Process) -> bool:
    readiness = process["readiness"]
    was_armed = readiness["state"] == "ready" and bool(readiness["from_first_kernel"])
    return was_armed and _ended_plainly(process)


def _start_cell(process: Process) -> Cell:
    readiness = process["readiness"]
    if readiness["state"] != "ready":
        return TEXT.cell(f"not ready ({readiness['reason']})")
    if readiness["from_first_kernel"]:
        return Cell("armed before CUDA started", short="armed before CUDA")
    return Cell("attached later")


def _endings(processes: Sequence[Process]) -> Iterator[str]:
    """Say how the processes ended that did not simply exit, once for all that ended alike."""
    pids = defaultdict(list)
    for process in processes:
        if not _ended_plainly(process):
            pids[in_words(process["ended_by"])].append(str(process["pid"]))
    for ending, alike in pids.items():
        subject = "Process" if len(alike) == 1 else "Each of the processes"
        yield f"{subject} {some_names(alike, 8).replace(';', ',')} {ending}."
