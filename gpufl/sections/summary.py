"""The list of sections, and how they are fed a capture to make the JSON report together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from gpufl.device.arch_file import Arch
from gpufl.engine.activity import ActivityReader
from gpufl.engine.gaps import HostActivity
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import SelectedCapture, describe, origin_ns, view_of
from gpufl.engine.sweep import sweep
from gpufl.engine.work import by_device
from gpufl.format.directory import StoredCapture
from gpufl.model.blocks import blocks, in_threads
from gpufl.model.columns import OWN_FIELDS
from gpufl.model.finding import Finding, ranked
from gpufl.model.selection import ALL
from gpufl.model.summary import Location
from gpufl.model.verdict import Verdict
from gpufl.model.workers import in_processes
from gpufl.sections import (
    communication,
    counters,
    defects,
    graphs,
    host_calls,
    kernels,
    lines,
    memory,
    operators,
    processes,
    ranges,
    ranks,
    roofline,
    samples,
    sass,
    stacks,
    steps,
    telemetry,
    time,
    transfers,
    unfinished,
    waits,
    work,
    xids,
)
from gpufl.sections.counters.types import Keys as CounterKeys
from gpufl.sections.kernels.entries import finish_kernels
from gpufl.sections.kernels.variants import put_steady_first, unused_builds
from gpufl.sections.memory.types import Keys as MemoryKeys
from gpufl.sections.processes.accounts import describe_processes, measured_passes
from gpufl.sections.section import Context, Scope, Section
from gpufl.sections.stacks.types import Keys as StackKeys
from gpufl.sections.steps.types import Keys as StepKeys
from gpufl.sections.time import pauses

SCHEMA = 1
# A process costs as much as this many rows, even if it has none.
_ROWS_AS_SLOW_AS_A_PROCESS = 30_000
# The steady pass reduces about this many launches.
_JUDGED_LAUNCHES = 100_000
# Of a large job it takes this many processes, or one in so many if those are more.
_JUDGED_PROCESSES, _JUDGED_ONE_IN = 8, 64


class Summary(
    xids.Keys,
    unfinished.Keys,
    samples.Keys,
    sass.Keys,
    CounterKeys,
    MemoryKeys,
    StackKeys,
    StepKeys,
    pauses.Keys,
    ranges.Keys,
    roofline.Keys,
    operators.Keys,
    graphs.Keys,
    transfers.Keys,
    host_calls.Keys,
    ranks.Keys,
    telemetry.Keys,
):
    """What `gpufl report --format json` prints. docs/outputs.md describes each key."""


# Sections are summarized and checked in this order, which is also that of their warnings. A check
# may go by the gaps that earlier ones found. Their `position` orders their tables.
SECTIONS: list[type[Section[Summary]]] = [
    xids.Xids,
    lines.MissingCubins,
    processes.Processes,
    telemetry.Telemetry,
    unfinished.Unfinished,
    time.Time,
    pauses.PauseTimes,
    kernels.Kernels,
    counters.KernelCounters,
    samples.Samples,
    sass.Sass,
    steps.StepTimes,
    memory.MemoryUse,
    memory.LineMemory,
    stacks.CallSites,
    stacks.IdleLines,
    stacks.CallTree,
    stacks.Modules,
    stacks.OneLine,
    ranges.Ranges,
    roofline.Rooflines,
    counters.KernelRooflines,
    counters.KernelLimits,
    operators.Operators,
    lines.Lines,
    graphs.Graphs,
    transfers.Transfers,
    host_calls.HostCalls,
    communication.Communication,
    ranks.Ranks,
    waits.Waits,
    defects.Defects,
    work.WorkRules,
]


def summarize(
    capture: StoredCapture | SelectedCapture,
    details: bool = True,
    arch: Arch | None = None,
    line: Location | None = None,
    findings: bool = True,
) -> Summary:
    """Summarize a capture, or a selection of it. The verdict is always on the whole capture.

    Without `details`, the detailed sections and the findings are null. `line` is that of --line.
    Without `findings`, which may run nvdisasm, the warnings are still all there.
    """
    view, verdict = view_of(capture), Verdict()
    entries = describe_processes(view.whole, verdict)
    asked = whole = Context(view, details, arch, entries, measured_passes(view.whole), line)
    if view.selection:
        copies = [entry.copy() for entry in entries]
        whole = replace(asked, view=view.unfiltered, details=False, processes=copies, line=None)
    steady = replace(asked, processes=[entry.copy() for entry in entries], line=None)
    totals, whole_totals, steady_totals = _reduce_processes(asked, whole, steady)

    summary = whole_summary = _summarize(whole, whole_totals, None)
    if view.selection:
        summary = _summarize(asked, totals, whole_summary)
    for section in whole_totals.sections:
        if section.needs_pass in (None, *asked.measured):
            section.check(asked, whole_summary, verdict)
    if not asked.measured and not verdict.gaps:
        verdict.gaps.append("Nothing was captured.")
    verdict.cautions += asked.cautions
    summary["complete"], summary["warnings"] = verdict.complete, verdict.warnings

    if details and findings and asked.measured:
        judged = totals.wanted
        found: list[Finding] = []
        if steady_totals.steps:
            judged = [each for each in judged if Scope.STEADY not in each.scope]
            of_steps = _summarize_steady(steady, steady_totals, summary)
            for section in steady_totals.wanted:
                found += section.findings(steady, of_steps)
        else:
            for section in totals.wanted:
                if Scope.SELECTION not in section.scope:
                    section.summarize(asked, summary)
        found += [each for section in judged for each in section.findings(asked, summary)]
        summary["findings"] = ranked(found)
    return summary


def _summarize_steady(context: Context, totals: _Reduction, summary: Summary) -> Summary:
    """Return the summary of the steady pass, and give the report the keys that only it sets.

    The keys of the sections that take no part in it are those of the selection.
    """
    steady = summary.copy()
    steady["processes"], steady["kernels"] = context.processes, []
    for section in totals.wanted:
        if Scope.SELECTION in section.scope:
            section.summarize(context, steady)
        if isinstance(section, kernels.Kernels):
            put_steady_first(summary["kernels"], steady["kernels"])
            # The samples and counts of an autotuner's losers must not be blamed on its winner.
            context.view = context.view.without_builds(unused_builds(summary["kernels"]))
    finish_kernels(steady, summary, context)
    before: dict[str, object] = dict(steady)
    for section in totals.wanted:
        if Scope.SELECTION not in section.scope:
            section.summarize(context, steady)
    own = {key: value for key, value in steady.items() if value is not before[key]}
    cast(dict[str, object], summary).update(own)
    return steady


def _summarize(context: Context, totals: _Reduction, whole: Summary | None) -> Summary:
    """Let each section set its keys. `whole` is the unfiltered summary, if this one is filtered."""
    view = context.view
    summary = cast(Summary, dict.fromkeys(Summary.__annotations__))
    summary["schema"], summary["filter"] = SCHEMA, describe(view)
    summary["command"] = view.whole.command and list(view.whole.command)
    summary["processes"], summary["kernels"] = context.processes, []
    is_timed = any(file.first_ns is not None for file in view.whole.files)
    if context.details and "kernel" in context.measured and is_timed:
        summary["origin_ns"] = origin_ns(view.whole)
    for section in totals.wanted:
        if Scope.SELECTION in section.scope:
            section.summarize(context, summary)
    finish_kernels(summary, whole or summary, context)
    return summary


class _Reduction:
    """An instance of each section, which is fed some processes, with one in memory at a time."""

    def __init__(self, context: Context, scope: Scope = Scope.BOTH) -> None:
        self.sections = [kind() for kind in SECTIONS if kind.scope & scope]
        self.wanted = [
            section
            for section in self.sections
            if (context.details or not section.detailed)
            and section.needs_pass in (None, *context.measured)
        ]
        self.working_ns = self.kernels_ns = self.steps = self.steps_ns = 0
        # The pieces of work in the processes that have steps, and in those that have none.
        self.with_steps = self.without_steps = 0
        self.lacks_steady_sections = False  # Whether a process was not fed to those.

    def merge(self, later: _Reduction) -> None:
        for own, more in zip(self.wanted, later.wanted, strict=True):
            own.merge(more)
        self.working_ns += later.working_ns
        self.kernels_ns += later.kernels_ns
        self.steps += later.steps
        self.steps_ns += later.steps_ns
        self.with_steps += later.with_steps
        self.without_steps += later.without_steps
        self.lacks_steady_sections |= later.lacks_steady_sections

    def add(self, context: Context, process: ProcessView, scope: Scope = Scope.BOTH) -> None:
        """Feed the process to the sections that have any part of this scope."""
        sections = [each for each in self.wanted if each.scope & scope]
        if judged := process.judged:
            self.steps += int(judged.sample.sum())
            self.steps_ns += int(judged.steps.durations[judged.sample].sum())

        def add_on_thread(light: bool) -> None:
            for section in sections:
                if section.light == light:
                    section.add_process(context, process)
            if context.details and not light:
                self._add_devices(context, process, sections)

        # Both threads need the waits and the masks, and must not both work them out.
        _ = process.stream_waits, [process.selected_mask(table) for table in WORK_TABLES]
        threads = min(len(blocks(len(process.rows["kernels"]))), 2) if context.details else 1
        in_threads(add_on_thread, (True, False), threads)

    def _add_devices(
        self, context: Context, process: ProcessView, sections: Sequence[Section[Summary]]
    ) -> None:
        host = HostActivity(process)
        for device in by_device(process):
            shared = ActivityReader(device, host)
            readers = [
                reader
                for section in sections
                for reader in section.device_readers(context, device, host)
            ]
            sweep(device, host, [shared.read, *(reader.read for reader in readers)])
            activity = shared.finish()
            self.working_ns += activity.working_ns
            self.kernels_ns += activity.times.kernels
            for reader in readers:
                reader.finish(activity)
            for section in sections:
                section.add_device(context, activity)


def _reduce_processes(
    asked: Context, whole: Context, steady: Context, with_steps: bool = True
) -> tuple[_Reduction, _Reduction, _Reduction]:
    """Return the totals for the three contexts, from one read of each file.

    Without a filter the first two contexts are one object, and so are their results.
    """
    view, with_steps = asked.view, with_steps and asked.details
    judged = _judged_processes(view)
    launches = _JUDGED_LAUNCHES // max(len(judged), 1)

    def reduce_share(indices: Sequence[int]) -> list[_Reduction]:
        own, of_steps = _Reduction(asked), _Reduction(steady, Scope.STEADY)
        parts = [own, of_steps] if asked is whole else [own, of_steps, _Reduction(whole)]
        has_steps = None
        for index in indices:
            process = view.process(index)
            if asked is not whole:
                parts[2].add(whole, process.unfiltered())
            if not view.processes[index]:
                continue
            # A process outside the sample is taken to be like the one before it.
            if with_steps and index in judged:
                pieces = sum(process.file.row_counts.get(name, 0) for name in WORK_TABLES)
                sample = process.steady_view(launches, view.selection.steps == ALL)
                if sample:
                    of_steps.add(steady, sample)
                    of_steps.with_steps += pieces
                else:
                    of_steps.without_steps += pieces
                has_steps = bool(of_steps.steps)
            elif with_steps and has_steps is None:
                has_steps = bool(process.some_steps)
            own.lacks_steady_sections |= bool(has_steps)
            own.add(asked, process, Scope.SELECTION if has_steps else Scope.BOTH)
        return parts

    _ = view.whole.names, view.whole.texts  # Otherwise each worker would make these again.
    totals = reduce_share([])
    for parts in in_processes(reduce_share, _shares(view), view.whole.workers):
        for total, part in zip(totals, parts, strict=True):
            total.merge(part)
    own, of_steps = totals[:2]
    # The loop of a small helper process says nothing about the job.
    if own.lacks_steady_sections and 4 * of_steps.with_steps <= of_steps.without_steps:
        return _reduce_processes(asked, whole, steady, with_steps=False)
    for context, total in ((asked, own), (steady, of_steps)):
        context.working_ns, context.kernels_ns = total.working_ns, total.kernels_ns
    steady.steps, steady.steps_ns = of_steps.steps, of_steps.steps_ns
    return own, own if asked is whole else totals[2], of_steps


def _judged_processes(view: SelectedCapture) -> set[int]:
    """Return the processes for the steady pass. Of many, they are a few of the larger ones."""
    files = view.whole.files
    pieces = np.array([sum(f.row_counts.get(name, 0) for name in WORK_TABLES) for f in files])
    busy = np.flatnonzero(pieces := pieces * view.processes)
    if len(busy) > _JUDGED_PROCESSES:
        busy = np.flatnonzero(16 * pieces >= pieces.max())
    return set(busy[:: min(-(-len(busy) // _JUDGED_PROCESSES), _JUDGED_ONE_IN) or 1].tolist())


def _shares(view: SelectedCapture) -> list[list[int]]:
    """Give each worker a run of neighbouring processes, with about the same work in each run."""
    rows = np.array(
        [sum(f.row_counts.get(name, 0) for name in OWN_FIELDS) for f in view.whole.files]
    )
    busy = np.flatnonzero(rows)
    # A process that is not selected costs less, since it gets no details.
    costs = (rows[busy] + _ROWS_AS_SLOW_AS_A_PROCESS) * np.where(view.processes[busy], 3, 1)
    share = (np.cumsum(costs) - costs // 2) * view.whole.workers // max(costs.sum(), 1)
    return [busy[share == number].tolist() for number in sorted(set(share.tolist()))]
