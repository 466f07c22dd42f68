"""What an export says about itself: which processes' rows it holds, and what they lack."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypedDict

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.selection import SelectedCapture, describe, origin_ns, view_of
from gpufl.model.process import Device
from gpufl.model.selection import Selection, spell_ranks
from gpufl.model.summary import Filter, Process
from gpufl.sections.processes.accounts import measured_passes
from gpufl.sections.summary import summarize

_MOST_WARNINGS = 20  # A thousand ranks can have one each, and every file repeats them.


class ExportedProcess(TypedDict):
    process: int
    pid: int
    rank: int | None
    host: str | None
    program: str | None
    run: int
    passes: list[str]
    end: str
    dropped: int


class Metadata(TypedDict):
    """What a Chrome trace and a Parquet file hold under the key `gpufl`."""

    complete: bool | None
    warnings: list[str]
    notes: list[str]
    command: list[str] | None
    origin_ns: int
    filter: Filter | None


@dataclass
class Provenance:
    complete: bool | None
    warnings: list[str]
    notes: list[str]  # These explain the export, and mean that nothing is wrong.
    command: list[str] | None
    origin_ns: int
    filter: Filter | None
    measured_passes: set[str]
    world_size: int | None
    processes: list[ExportedProcess]
    devices: list[dict[int, Device]]  # Each process's devices, by ordinal.

    @property
    def notices(self) -> list[str]:
        """The warnings and notes, as standard error and a trace show them."""
        incomplete = ["The capture is incomplete."] if self.complete is False else []
        warnings = (f"warning: {each}" for each in (*incomplete, *self.warnings))
        return [*warnings, *(f"note: {each}" for each in self.notes)]

    @property
    def headline(self) -> str:
        """The name of the track on which a trace shows the notices."""
        return "gpufl: INCOMPLETE CAPTURE" if self.complete is False else "gpufl: notes"

    def metadata(self) -> Metadata:
        return {
            "complete": self.complete,
            "warnings": self.warnings,
            "notes": self.notes,
            "command": self.command,
            "origin_ns": self.origin_ns,
            "filter": self.filter,
        }

    def process_name(self, index: int) -> str:
        process = self.processes[index]
        rank = "" if process["rank"] is None else f"rank {process['rank']}: "
        host = f" on {process['host']}" if process["host"] else ""
        run = f", run {process['run']}" if process["run"] else ""
        return f"{rank}{process['program'] or 'process'} (pid {process['pid']}{host}{run})"

    def device_name(self, index: int, ordinal: int) -> str:
        device = self.devices[index].get(ordinal)
        return f"GPU {ordinal}" + (f" ({device['name']})" if device else "")


def describe_export(view: SelectedCapture) -> Provenance:
    whole = view.whole
    # Of the filters, only --rank bears on the verdict: it says which ranks are wanted.
    of_ranks = SelectedCapture(whole, Selection(ranks=view.selection.ranks))
    summary = summarize(of_ranks, details=False)
    processes, selected = summary["processes"], describe(view)
    warnings = summary["warnings"][:_MOST_WARNINGS]
    if more := len(summary["warnings"]) - len(warnings):
        warnings.append(f"And {more:,} more, which `gpufl report` lists.")
    work = (each.rows[name] for each in view_of(whole).each_process() for name in WORK_TABLES)
    if view.selection.by_time and any(len(rows.untimed) for rows in work):
        warnings.append("--from and --to leave out the work that has no times.")
    sizes = [run.launcher.world_size for run in whole.runs]
    sizes += [file.metadata.world_size for file in whole.files]
    return Provenance(
        complete=summary["complete"],
        warnings=warnings,
        notes=[_spell_filter(selected), *selected["notes"]] if selected else [],
        command=whole.command,
        origin_ns=origin_ns(whole),
        filter=selected,
        measured_passes=measured_passes(whole),
        world_size=max(filter(None, sizes), default=None),
        processes=[_exported(index, process) for index, process in enumerate(processes)],
        devices=[{device["device"]: device for device in each["devices"]} for each in processes],
    )


def _exported(index: int, process: Process) -> ExportedProcess:
    return {
        "process": index,
        "pid": process["pid"],
        "rank": process["rank"],
        "host": process["host"],
        "program": process["program"],
        "run": process["run"],
        "passes": process["passes"],
        "end": process["end"],
        "dropped": process["dropped"],
    }


def _spell_filter(selected: Filter) -> str:
    flags = {
        "--from {}ns": selected["start_ns"],
        "--to {}ns": selected["end_ns"],
        "--range {!r}": selected["range"],
        "--rank {}": selected["ranks"] and spell_ranks(selected["ranks"]),
    }
    given = (flag.format(value) for flag, value in flags.items() if value is not None)
    return f"Only a part of the capture was selected: {' '.join(given)}."
