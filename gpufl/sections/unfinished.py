"""GPU work that has no usable times, and the kernels at which a hung or faulted process stopped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.model.arrays import group
from gpufl.model.blocks import blocks
from gpufl.model.names.families import is_whole_replay
from gpufl.model.summary import Core, Process
from gpufl.model.table import ID, NUMBER, TEXT, Column, Place, Table
from gpufl.model.verdict import Verdict, counted, some_names
from gpufl.sections.imported import FOR_GPU_EVENTS
from gpufl.sections.section import Context, Report, Section


class UnfinishedKernel(TypedDict):
    process: int
    device: int | None
    context: int | None
    stream: int | None
    pid: int
    name: str
    graph_id: int | None
    rank: int | None
    queued_behind: int | None
    may_have_finished: bool


class Keys(Core):
    unfinished: list[UnfinishedKernel] | None


def _doubt(kernel: UnfinishedKernel) -> str | None:
    """Return why this may not be the kernel that hangs."""
    if kernel["queued_behind"] is None:
        return "a suspect for the fault"
    if kernel["may_have_finished"]:
        return "may have finished"
    is_node = kernel["graph_id"] is not None and not is_whole_replay(kernel["name"])
    return "or later in its graph" if is_node else None


class Unfinished(Section[Keys]):
    detailed, light = False, True

    def __init__(self) -> None:
        # These three count rows by table.
        self._rows: Counter[str] = Counter()
        self._backwards: Counter[str] = Counter()
        self._untimed: Counter[str] = Counter()
        self._untimed_names: dict[str, None] = {}
        self._kernels: list[UnfinishedKernel] = []

    def add_process(self, context: Context, process: ProcessView) -> None:
        for table in WORK_TABLES:
            rows = process.rows[table]
            self._rows[table] += len(rows)
            self._untimed[table] += len(rows.untimed)
            self._backwards[table] += sum(
                int(np.count_nonzero(rows.duration[block] < 0)) for block in blocks(len(rows))
            )
        kernels, names = process.rows["kernels"], process.whole.names
        if len(kernels.untimed):
            codes = process.codes("kernels", "symbol")[kernels.template[kernels.untimed]]
            self._untimed_names |= dict.fromkeys(names[code] for code in codes[group(codes)[1]])
            self._kernels += _first_of_each_stream(process, context.processes[process.index])

    def summarize(self, context: Context, summary: Keys) -> None:
        if context.details:
            summary["unfinished"] = self._kernels

    def check(self, context: Context, summary: Keys, verdict: Verdict) -> None:
        files = context.view.whole.files
        if not self._rows.total() and files and all(each.metadata.imported for each in files):
            why = FOR_GPU_EVENTS.get(files[0].metadata.imported or "", "")
            if any(each.metadata.problems for each in files):
                why = "They may be in the part that is missing."
            verdict.cautions.append(f"The trace has no GPU events. {why}".rstrip())
        elif not self._rows.total():
            verdict.gaps.append(
                "The kernel pass is empty: no kernel, memcpy or memset was recorded."
            )
        elif not self._rows["kernels"]:
            verdict.cautions.append(
                "No kernel was recorded: the capture has only memcpys and memsets."
            )
        for table in WORK_TABLES:
            noun = table.removesuffix("s")
            if backwards := self._backwards[table]:
                verdict.gaps.append(
                    f"The times of {counted(backwards, noun)} run backwards, so the totals are "
                    "wrong."
                )
            if untimed := self._untimed[table]:
                names = f": {some_names(self._untimed_names)}" if noun == "kernel" else ""
                verdict.gaps.append(
                    f"{counted(untimed, noun)} had not finished when last seen, and the times are "
                    f"missing{names}."
                )

    @staticmethod
    def tables(report: Report[Keys]) -> Iterator[Table]:
        shown, left_out = report.first(report.summary["unfinished"])
        columns = [
            report.name_column("Kernel", [each["name"] for each in shown], elastic=True),
            Column("Rank", ID, (each["rank"] for each in shown)),
            Column("Process", ID, (each["pid"] for each in shown), short="PID"),
            Column("Device", ID, (each["device"] for each in shown), short="GPU"),
            Column("Stream", ID, (each["stream"] for each in shown)),
            Column(
                "Queued behind", NUMBER, (each["queued_behind"] for each in shown), short="Queued"
            ),
            Column("Note", TEXT, map(_doubt, shown)),
        ]
        yield Table("Launched and not finished", columns, left_out, place=Place.ALERT)


def _first_of_each_stream(process: ProcessView, entry: Process) -> list[UnfinishedKernel]:
    """Return each stream's first unfinished kernel, which holds up the rest.

    A device fault also erases the times of kernels that finished, so after one each name is listed.
    During a hang, CUPTI withholds the times of all that was launched after a context's first
    unfinished work, so the kernels of other streams may have finished.
    """
    kernels, faulted = process.rows["kernels"], bool(entry["device_fault"])
    keys = ("device", "context", "stream", "correlation_id")
    rows = kernels.untimed
    rows = rows[np.lexsort([kernels.values(key, rows, null=-1) for key in reversed(keys)])]
    device, context, stream, launch = (kernels.values(key, rows, null=-1) for key in keys)
    graph = kernels.values("graph_id", rows)
    name = process.codes("kernels", "symbol")[kernels.template[rows]]
    numbers, first = group(device, context, stream, name * faulted)

    def known(value: int) -> int | None:
        return None if value < 0 else int(value)

    found: list[UnfinishedKernel] = []
    for row, count in zip(first.tolist(), np.bincount(numbers).tolist(), strict=True):
        is_later = bool(launch[row] > launch[first][context[first] == context[row]].min())
        found.append(
            {
                "process": process.index,
                "device": known(device[row]),
                "context": known(context[row]),
                "stream": known(stream[row]),
                "pid": entry["pid"],
                "name": process.whole.names[name[row]],
                "graph_id": int(graph[row]) or None,
                "rank": entry["rank"],
                "queued_behind": None if faulted else count - 1,
                "may_have_finished": faulted or (process.file.has_held_rows and is_later),
            }
        )
    return sorted(found, key=lambda kernel: kernel["may_have_finished"])
