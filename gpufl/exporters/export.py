"""What a format is asked to export, what the export says about itself, and its plan of files."""

from __future__ import annotations

import contextlib
import gzip
import pkgutil
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypedDict

import msgspec

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.selection import SelectedCapture, describe, origin_ns, view_of
from gpufl.engine.timeline.outline import outlines_of
from gpufl.exporters.formats import Format
from gpufl.model.selection import Selection, spell_ranks
from gpufl.model.summary import Filter
from gpufl.sections.processes.accounts import measured_passes
from gpufl.sections.summary import summarize

Writer = Callable[[BinaryIO], None]

_LONGEST_FIRST_LINE = 1 << 20
_MOST_WARNINGS = 20  # A thousand ranks can have one each, and every file repeats them.


@dataclass
class Plan:
    files: dict[str, Writer]  # by name
    # Given a directory and the names about to be written there, this returns the other files of
    # the export that they replace. Those get deleted, so a file counts only if it both has a name
    # that gpufl gives and begins or ends as gpufl writes it.
    outdated: Callable[[Path, Collection[str]], list[Path]] = lambda folder, written: []
    # This writes all files in one go, given their streams in order, if that is quicker.
    together: Callable[..., None] | None = None


class ExportedProcess(TypedDict):
    """A process's index, and the keys of its entry in the summary that an export repeats."""

    process: int
    pid: int
    rank: int | None
    host: str | None
    program: str | None
    run: int
    passes: list[str]
    end: str
    dropped: int | None


class Metadata(TypedDict):
    """What a Chrome trace and a Parquet file hold under the key `gpufl`."""

    complete: bool | None
    warnings: list[str]
    notes: list[str]
    command: list[str] | None
    origin_ns: int
    filter: Filter | None


class Export:
    """A selection to export, and what its rows lack. A format's plan adds its own notices."""

    def __init__(self, view: SelectedCapture, table: str | None, per_rank: bool) -> None:
        self.view, self.table, self.per_rank = view, table, per_rank
        whole = view.whole
        # Of the filters, only --rank bears on the verdict: it says which ranks are wanted.
        of_ranks = SelectedCapture(whole, Selection(ranks=view.selection.ranks))
        summary = summarize(of_ranks, details=False)
        self.complete, self.origin_ns = summary["complete"], origin_ns(whole)
        self.measured_passes = measured_passes(whole)
        self.processes = [
            msgspec.convert({"process": index, **process}, ExportedProcess)
            for index, process in enumerate(summary["processes"])
        ]
        # These are each process's devices, by ordinal.
        self.devices = [{d["device"]: d for d in each["devices"]} for each in summary["processes"]]
        sizes = [run.launcher.world_size for run in whole.runs]
        sizes += [file.metadata.world_size for file in whole.files]
        self.world_size = max(filter(None, sizes), default=None)

        self._filter = selected = describe(view)
        # Notes explain the export, and mean that nothing is wrong.
        self.notes = [_spell_filter(selected), *selected["notes"]] if selected else []
        self.warnings = summary["warnings"][:_MOST_WARNINGS]
        if more := len(summary["warnings"]) - len(self.warnings):
            self.warnings.append(f"And {more:,} more, which `gpufl report` lists.")
        work = (each.rows[name] for each in view_of(whole).each_process() for name in WORK_TABLES)
        if view.selection.by_time and any(len(rows.untimed) for rows in work):
            self.warnings.append("--from and --to leave out the work that has no times.")

    def plan(self, form: Format) -> Plan:
        self.outlines = outlines_of(self.view) if form.is_trace else {}
        self.view.whole.workers = 1  # Arrow starts threads, so nothing may fork from here on.
        planner: Callable[[Export], Plan] = pkgutil.resolve_name(form.planner)
        return planner(self)

    def was_recorded(self, table: str) -> bool:
        """Return whether the capture has a table that an option records, or was set to."""
        files = self.view.whole.files
        option = "stacks" if table == "frames" else table
        return any(file.metadata.recorded(option) or file.has_rows(table) for file in files)

    def warn_of_no_times(self, subject: str) -> None:
        """Say that a trace or a flame graph is empty, and why if that is known."""
        why = (
            ": only the kernel pass has times, and this capture has nothing of it. Capture with "
            "--pass kernel or --pass all"
        )
        self.warnings.append(f"{subject} is empty{why * ('kernel' not in self.measured_passes)}.")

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
            "command": self.view.whole.command,
            "origin_ns": self.origin_ns,
            "filter": self._filter,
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


def _spell_filter(selected: Filter) -> str:
    flags = {
        "--from {}ns": selected["start_ns"],
        "--to {}ns": selected["end_ns"],
        "--range {!r}": selected["range"],
        "--steps {}": selected["steps"],
        "--rank {}": selected["ranks"] and spell_ranks(selected["ranks"]),
    }
    given = (flag.format(value) for flag, value in flags.items() if value is not None)
    return f"Only a part of the capture was selected: {' '.join(given)}."


def plain_files(paths: Iterable[Path]) -> list[Path]:
    """Return the regular files among the paths. gpufl never writes links, so they are left out."""
    # If the directory cannot be read, writing in it fails too, and that error says why.
    with contextlib.suppress(OSError):
        return sorted(path for path in paths if path.is_file() and not path.is_symlink())
    return []


def first_line(path: Path) -> bytes:
    """Return the first line of a plain or gzipped file, or nothing if it cannot be read."""
    with (
        contextlib.suppress(OSError, EOFError, zlib.error),
        gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file,
    ):
        return file.readline(_LONGEST_FIRST_LINE)
    return b""
