"""What an export says about itself: whose rows it holds, and what they lack."""

from __future__ import annotations

import dataclasses
from typing import Any

from gpufl.engine import selection
from gpufl.engine.launches import WORK_TABLES
from gpufl.model.selection import Selection, spell_ranks
from gpufl.model.summary import Filter
from gpufl.sections.processes.accounts import measured_passes
from gpufl.sections.summary import summarize

_PROCESS_KEYS = ("pid", "rank", "host", "program", "run", "passes", "end", "dropped")
_MOST_WARNINGS = 20  # a thousand ranks can have one each, and every file repeats them


@dataclasses.dataclass
class Provenance:
    complete: bool
    warnings: list[str]
    notes: list[str]  # about the export, where nothing is wrong
    command: list[str] | None
    origin_ns: int
    filter: Filter | None
    measured: set[str]  # passes
    world_size: int | None
    processes: list[dict[str, Any]]
    devices: list[dict[int, dict[str, Any]]]  # of each process, by ordinal

    @property
    def notices(self) -> list[str]:
        warnings = [*([] if self.complete else ["The capture is incomplete."]), *self.warnings]
        return [*(f"warning: {each}" for each in warnings), *(f"note: {n}" for n in self.notes)]

    @property
    def headline(self) -> str:
        return "gpufl: notes" if self.complete else "gpufl: INCOMPLETE CAPTURE"

    def as_json(self) -> dict[str, Any]:
        keys = ("complete", "warnings", "notes", "command", "origin_ns", "filter")
        return {key: getattr(self, key) for key in keys}

    def process_name(self, index: int) -> str:
        process = self.processes[index]
        rank = "" if process["rank"] is None else f"rank {process['rank']}: "
        host = f" on {process['host']}" if process["host"] else ""
        run = f", run {process['run']}" if process["run"] else ""
        return f"{rank}{process['program'] or 'process'} (pid {process['pid']}{host}{run})"

    def device_name(self, index: int, device: int) -> str:
        note = self.devices[index].get(device)
        return f"GPU {device}" + (f" ({note['name']})" if note else "")


def describe(view: selection.SelectedCapture) -> Provenance:
    whole = view.whole
    # Of the filters, only --rank bears on the verdict: it says which ranks are wanted.
    of_ranks = selection.SelectedCapture(whole, Selection(ranks=view.selection.ranks))
    summary = summarize(of_ranks, details=False)
    processes = summary["processes"]
    selected = selection.describe(view)
    notes = [_spell_selection(selected), *selected["notes"]] if selected else []
    warnings = summary["warnings"][:_MOST_WARNINGS]
    if more := len(summary["warnings"]) - len(warnings):
        warnings.append(f"And {more:,} more, which `gpufl report` lists.")
    if view.selection.by_time and any(
        whole.table(name)["end_ns"].null_count for name in WORK_TABLES
    ):
        warnings.append("--from and --to leave out the work that has no times.")
    sizes = [run.launcher.world_size for run in whole.runs]
    sizes += [file.metadata.world_size for file in whole.files]
    return Provenance(
        complete=summary["complete"],
        warnings=warnings,
        notes=notes,
        command=whole.command,
        origin_ns=selection.origin_ns(whole),
        filter=selected,
        measured=measured_passes(whole),
        world_size=max(filter(None, sizes), default=None),
        processes=[
            {"process": index, **{key: process[key] for key in _PROCESS_KEYS}}
            for index, process in enumerate(processes)
        ],
        devices=[{note["device"]: note for note in each["devices"]} for each in processes],
    )


def _spell_selection(selected: Filter) -> str:
    flags = {
        "--from {}ns": selected["start_ns"],
        "--to {}ns": selected["end_ns"],
        "--range {!r}": selected["range"],
        "--rank {}": selected["ranks"] and spell_ranks(selected["ranks"]),
    }
    given = (flag.format(value) for flag, value in flags.items() if value is not None)
    return f"Only a part of the capture was selected: {' '.join(given)}."
