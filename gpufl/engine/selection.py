"""A part of a capture, chosen by time, range and rank."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa

from gpufl.engine.arrow_columns import map_texts, once_per_capture, values
from gpufl.engine.intervals import NEVER
from gpufl.engine.launches import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.range_names import RangeNames
from gpufl.engine.totals import template_totals
from gpufl.errors import UsageError
from gpufl.format.directory import StoredCapture
from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array
from gpufl.model.columns import FIELDS, TEXT
from gpufl.model.selection import Selection, spell_ranks
from gpufl.model.summary import Filter
from gpufl.model.verdict import some_names
from gpufl.model.workers import in_processes

_TIMED_TABLES = (*WORK_TABLES, "host_calls", "ranges")
_COUNT_TABLES = ("pc_samples", "sass_counts", "sass_launches")


class SelectedCapture(StoredCapture):
    """Its tables hold the selected rows, with times clipped to the selected period.

    `files` stays whole, so that `process` means the same with and without a selection.
    """

    def __init__(self, whole: StoredCapture, selection: Selection) -> None:
        shared = (each.name for each in fields(whole) if not each.name.startswith("_"))
        super().__init__(**{name: getattr(whole, name) for name in shared})
        self.whole, self.selection = whole, selection
        ranks = None if selection.ranks is None else set(selection.ranks)
        self.processes = np.array([ranks is None or r in ranks for r in ranks_of(whole)], np.bool_)
        self.range_names = RangeNames(whole, selection.patterns())
        self._latest: ProcessView | None = None
        self._counts: dict[str, dict[str, Array]] = {}

    @cached_property
    def period(self) -> tuple[int, int]:
        """In the tables' time."""
        start, end = self.selection.start_ns, self.selection.end_ns
        return (
            0 if start is None else min(origin_ns(self) + start, NEVER),
            NEVER if end is None else min(origin_ns(self) + end, NEVER),
        )

    def process(self, index: int) -> ProcessView:
        """Only the latest is kept, so that memory does not grow with the ranks."""
        if not (process := self._latest) or process.index != index:
            process = self._latest = None
            period = self.period if self.selection.by_time else None
            process = self._latest = ProcessView(self.whole, index, period, self.range_names)
        return process

    def each_process(self) -> Iterator[ProcessView]:
        """Those of the selected ranks."""
        return map(self.process, np.flatnonzero(self.processes).tolist())

    def recorded(self, table: str) -> bool:
        """Return whether any selected process recorded "host_calls" or "ranges"."""
        return any(
            file.metadata.recorded(table) for file in compress(self.whole.files, self.processes)
        )

    def counts(self, table: str) -> dict[str, Array]:
        """Return the selected rows of a table without times, such as `pc_samples`, by column.

        Every stored field is an int64 column, with 0 for null. A text field holds indices into the
        capture's texts. `process` is added, and for a table with symbols so is `name`, which
        indexes the capture's names. These rows have no times, so a filter by time or range keeps
        all the rows of each kernel that it selects a launch of.
        """
        if table not in self._counts:
            self._counts[table] = self._select_counts(table)
        return self._counts[table]

    def _select_counts(self, table: str) -> dict[str, Array]:
        strings, has_names = self.whole, "symbol" in FIELDS[table]
        names = [*FIELDS[table], "process", *(["name"] if has_names else [])]
        parts: dict[str, list[Array]] = {name: [np.empty(0, np.int64)] for name in names}
        for index in np.flatnonzero(self.processes).tolist():
            if not (rows := self.whole.files[index].tables.get(table)):
                continue
            parts["process"].append(np.full(len(rows), index))
            for field, kind in FIELDS[table].items():
                column = rows.values(field)
                is_text = kind == TEXT and rows.has(field)
                parts[field].append(strings.texts.codes(index, column) if is_text else column)
            if has_names:
                parts["name"].append(strings.names.codes(index, rows.values("symbol")))
        columns = {
            name: np.concatenate(each, dtype=np.int64, casting="unsafe")
            for name, each in parts.items()
        }
        if has_names and self.selection.within_processes and len(columns["name"]):
            selected = np.isin(columns["name"], self._selected_name_codes)
            columns = {name: column[selected] for name, column in columns.items()}
        return columns

    @cached_property
    def _kept_of_timed(self) -> dict[str, Array]:
        parts = {name: [np.empty(0, np.bool_)] for name in _TIMED_TABLES}
        for process in self.each_process():
            for name, marks in parts.items():
                marks.append(process.selected_mask(name))
        return {name: np.concatenate(marks) for name, marks in parts.items()}

    @cached_property
    def _selected_kernels(self) -> set[str]:
        return {self.whole.names[code] for code in self._selected_name_codes}

    @cached_property
    def _selected_name_codes(self) -> list[int]:
        """The names of the kernels that have a selected launch."""

        def codes(index: int) -> list[int]:
            process = self.process(index)
            ran = template_totals(process, "kernels").counts > 0
            return list(process.codes("kernels", "symbol")[ran].tolist())

        found = in_processes(codes, np.flatnonzero(self.processes).tolist(), self.workers)
        return sorted({code for each in found for code in each})

    @cached_property
    def tracks(self) -> list[Track]:
        """Those of the selected ranks, with all their samples."""
        return [track for track in self.whole.tracks if self.processes[track.process]]

    @once_per_capture
    def kept(self, name: str) -> Array:
        """Marks the selected rows of the whole capture's table."""
        table = self.whole.table(name)
        marks: Array = self.processes[values(table, "process")]
        if self.selection.within_processes and table.num_rows:
            if name in _COUNT_TABLES:
                marks &= map_texts(table, "name", self._selected_kernels.__contains__)
            elif name in _TIMED_TABLES:
                marks[marks.copy()] = self._kept_of_timed[name]
            elif name == "telemetry" and self.selection.by_time:
                times = values(table, "time_ns")
                marks &= (times >= self.period[0]) & (times <= self.period[1])
        return marks

    def table(self, name: str) -> pa.Table:
        if not self.selection:
            return self.whole.table(name)
        if name not in self._tables:
            table = self.whole.table(name)
            if not self.kept(name).all():
                table = table.filter(pa.array(self.kept(name)))
            if self.selection.by_time and name in _TIMED_TABLES:
                for column in ("start_ns", "end_ns"):
                    clipped = pa.array(values(table, column).clip(*self.period))
                    table = table.set_column(table.column_names.index(column), column, clipped)
            self._tables[name] = table
        return self._tables[name]


def view_of(stored: StoredCapture) -> SelectedCapture:
    """Itself if it is a selection, and else a selection of all of it."""
    return stored if isinstance(stored, SelectedCapture) else SelectedCapture(stored, Selection())


def select(stored: StoredCapture, selection: Selection) -> SelectedCapture:
    """Raises UsageError if the selection holds nothing."""
    view = SelectedCapture(view_of(stored).whole, selection)
    if selection.range is not None:
        _ = view.range_names.matching  # a bad pattern is the first thing to tell the user
    if selection.ranks is not None and not view.processes.any():
        known = [rank for rank in ranks_of(stored) if rank is not None]
        raise UsageError(
            f"--rank matches no process. The capture has ranks {spell_ranks(known)}."
            if known
            else "No process of this capture has a rank. Leave --rank out."
        )
    if selection.within_processes:
        _check_some_work(view)
    return view


def _check_some_work(view: SelectedCapture) -> None:
    whole, selection = view.whole, view.selection
    if not any("kernel" in file.metadata.passes for file in whole.files):
        raise UsageError(
            "--from, --to and --range need the kernel pass: PC samples and SASS counts have no "
            "times. Capture with --pass all."
        )
    if selection.range is not None:
        if not any(file.has_rows("ranges") for file in whole.files):
            raise UsageError(
                "--range matches nothing: the capture has no ranges. Mark the code with "
                "gpufl.range() or NVTX, and capture again."
            )
        if not any(process.matching_ranges.any() for process in view.each_process()):
            rows = np.unique(view.range_names.row_of[values(whole.table("ranges"), "name")])
            names = some_names(map(view.range_names.label, rows.tolist()), 8)
            raise UsageError(f"--range matches no range. The capture has: {names}.")
        if not view_of(whole).recorded("host_calls"):
            raise UsageError(
                "--range needs the launch calls, which tie work to ranges. Capture again without "
                "--no-host-calls."
            )
    if any(each.selected_mask(name).any() for each in view.each_process() for name in WORK_TABLES):
        return
    if selection.by_time:
        work = (each.rows[name] for each in view_of(whole).each_process() for name in WORK_TABLES)
        last = max((int(rows.times()[1].max(initial=0)) for rows in work), default=0)
        raise UsageError(
            "No selected GPU work ran between --from and --to. Times count from the first event, "
            f"and the last work ends at {max(last - origin_ns(whole), 0) / 1e9:.6f}s."
        )
    raise UsageError(
        "The ranges that --range matches own no GPU work. If another thread launches it, as in "
        "PyTorch's backward(), use gpufl.range(..., all_threads=True)."
    )


def origin_ns(stored: StoredCapture) -> int:
    """Time 0 of every output: the whole capture's first work, call or range. 0 if it has none."""
    return min((file.first_ns for file in stored.files if file.first_ns is not None), default=0)


def ranks_of(stored: StoredCapture) -> list[int | None]:
    return [file.metadata.rank for file in stored.files]


def describe(view: SelectedCapture) -> Filter | None:
    """The summary's `filter`."""
    selection = view.selection
    if not selection:
        return None
    patterns = (each if isinstance(each, str) else each.pattern for each in selection.patterns())
    notes, present = [], set(ranks_of(view))
    if absent := set(selection.ranks or ()) - present:
        notes.append(f"Asked for and not in the capture: rank {spell_ranks(absent)}.")
    if selection.within_processes and any(len(view.counts(t)["name"]) for t in _COUNT_TABLES):
        notes.append(
            "PC samples and SASS counts have no times: those of the selected kernels cover all "
            "their launches, selected or not."
        )
    return {
        "start_ns": selection.start_ns,
        "end_ns": selection.end_ns,
        "range": None if selection.range is None else "|".join(patterns),
        "ranks": None if selection.ranks is None else sorted(set(selection.ranks) - absent),
        "notes": notes,
    }
