"""Reduces the timed rows of every process to totals, with one process in memory at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpufl.device.arch_file import Arch
from gpufl.engine.host_activity import HostActivity
from gpufl.engine.launches import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import SelectedCapture
from gpufl.engine.sweep import sweep
from gpufl.engine.totals import TemplateTotals, template_totals
from gpufl.engine.work import by_device
from gpufl.format.telemetry import Track
from gpufl.model.blocks import blocks, in_threads
from gpufl.model.columns import OWN_FIELDS
from gpufl.model.workers import in_processes
from gpufl.sections.graphs.totals import GraphTotals
from gpufl.sections.host_calls.totals import CallTotals
from gpufl.sections.kernels.times import ShapeTotals, Spreads
from gpufl.sections.ranges.totals import RangeTotals
from gpufl.sections.ranks import collectives
from gpufl.sections.roofline.totals import RooflineTotals
from gpufl.sections.telemetry import sample_weights
from gpufl.sections.time.breakdown import Breakdown
from gpufl.sections.time.evidence import DeviceEvidence, Evidence
from gpufl.sections.transfers import totals as timing

_ROWS_AS_SLOW_AS_A_PROCESS = 30_000

Entry = dict[str, Any]


class _Mergeable:
    def merge(self, later: _Mergeable) -> None:
        for key, own in vars(self).items():
            (own.extend if isinstance(own, list) else own.merge)(getattr(later, key))


@dataclass
class WorkTotals(_Mergeable):
    shapes: ShapeTotals = field(default_factory=ShapeTotals)
    copies: timing.Transfers = field(default_factory=timing.Transfers)
    fills: timing.Transfers = field(default_factory=timing.Transfers)

    def add(self, process: ProcessView, tallies: Mapping[str, TemplateTotals], whole: bool) -> None:
        self.shapes.add(process, tallies["kernels"])
        self.copies.add(process, "memcpys", tallies["memcpys"], whole)
        self.fills.add(process, "memsets", tallies["memsets"], whole)


@dataclass
class Reduced(_Mergeable):
    """Only `whole` and `flaws` cover what is not selected."""

    whole: WorkTotals = field(default_factory=WorkTotals)
    flaws: timing.WorkFlaws = field(default_factory=timing.WorkFlaws)
    selected: WorkTotals = field(default_factory=WorkTotals)  # empty if there is no selection
    by_process: list[tuple[int, Entry]] = field(default_factory=list)  # launches and their time
    # The details:
    spreads: Spreads = field(default_factory=Spreads)
    time: list[Entry] = field(default_factory=list)
    calls: CallTotals = field(default_factory=CallTotals)
    ranges: RangeTotals = field(default_factory=RangeTotals)
    roofline: RooflineTotals = field(default_factory=RooflineTotals)
    graphs: GraphTotals = field(default_factory=GraphTotals)
    members: list[collectives.Member] = field(default_factory=list)
    unfinished: list[Entry] = field(default_factory=list)
    weights: list[tuple[tuple[int, int], sample_weights.Weights]] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)


def reduce_processes(
    view: SelectedCapture, entries: Sequence[Entry], details: bool, arch: Arch
) -> Reduced:
    """`entries` are the summary's processes."""
    reducer, reduced = _Reducer(view, entries, details, arch), Reduced()
    _ = (
        view.whole.names,
        view.whole.texts,
    )  # made once here, or each worker would demangle the names again
    for part in in_processes(reducer.reduce, _shares(view), view.workers):
        reduced.merge(part)
    return reduced


def _shares(view: SelectedCapture) -> list[list[int]]:
    """Neighbouring processes for each worker, with about the same work in each share."""
    rows = np.array([sum(f.row_counts.get(name, 0) for name in OWN_FIELDS) for f in view.files])
    busy = np.flatnonzero(rows)
    # A process that is not selected is only counted.
    costs = (rows[busy] + _ROWS_AS_SLOW_AS_A_PROCESS) * np.where(view.processes[busy], 3, 1)
    share = (np.cumsum(costs) - costs // 2) * view.workers // max(costs.sum(), 1)
    return [busy[share == number].tolist() for number in sorted(set(share.tolist()))]


class _Reducer:
    def __init__(
        self, view: SelectedCapture, entries: Sequence[Entry], details: bool, arch: Arch
    ) -> None:
        self._view, self._entries, self._details, self._arch = view, entries, details, arch
        self._selected = int(view.processes.sum())
        self._several_ranks = len({each["rank"] for each in entries} - {None}) > 1
        self._any_ranges = any(file.has_rows("ranges") for file in view.files)
        self._any_calls = any(file.has_rows("host_calls") for file in view.files)
        self._tracks: dict[int, dict[int, Track]] = {}  # by process and device
        for track in view.tracks:
            self._tracks.setdefault(track.process, {})[track.device] = track

    def reduce(self, indices: Sequence[int]) -> Reduced:
        reduced = Reduced()
        for index in indices:
            self._add(reduced, self._view.process(index))
        return reduced

    def _add(self, reduced: Reduced, process: ProcessView) -> None:
        tallies = {name: template_totals(process, name, whole=True) for name in WORK_TABLES}
        reduced.whole.add(process, tallies, whole=True)
        reduced.flaws.add(process)
        if not self._view.processes[process.index]:
            return
        if process.is_filtered:
            tallies = {name: template_totals(process, name) for name in WORK_TABLES}
        if self._view.selection:
            reduced.selected.add(process, tallies, whole=False)
        launches, timed, total_ns, own_ns = (int(each.sum()) for each in tallies["kernels"])
        if launches:
            times = {"total_ns": total_ns, "own_ns": own_ns}
            totals = {"launches": launches, **(times if timed else dict.fromkeys(times))}
            reduced.by_process.append((process.index, totals))
        if self._details:
            # Each has steps that only one thread can do. The first needs little memory.
            jobs, count = (self._add_counts, self._add_timeline), len(blocks(launches))
            in_threads(lambda job: job(reduced, process), jobs, min(count, len(jobs)))

    def _add_counts(self, reduced: Reduced, process: ProcessView) -> None:
        reduced.spreads.add(process)
        reduced.calls.add(process)

    def _add_timeline(self, reduced: Reduced, process: ProcessView) -> None:
        entry, tracks = self._entries[process.index], self._tracks.get(process.index, {})
        reduced.graphs.add(process)
        reduced.unfinished += timing.unfinished(process, entry)
        if self._any_ranges:
            reduced.ranges.add(process)
            reduced.roofline.add(process, tracks, self._arch)
        if self._several_ranks and entry["rank"] is not None:
            reduced.members += collectives.members(process, entry["rank"])
        host = HostActivity(process)
        for device in by_device(process):
            breakdown = Breakdown(device, host, self._selected)
            evidence = DeviceEvidence(device, host, process.recorded_calls and self._any_calls)
            sweep(device, host, [breakdown.read, evidence.read])
            reduced.time += breakdown.entries(entry["rank"])
            evidence.add_to(reduced.evidence, breakdown.times, entry["rank"])
            if (track := tracks.get(device.number)) and len(track.time_ns):
                weights = sample_weights.by_work(device, track.time_ns)
                reduced.weights.append(((process.index, device.number), weights))
