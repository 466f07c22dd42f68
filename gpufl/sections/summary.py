"""The list of sections, and the JSON report that they make together."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from gpufl.device.arch_file import Arch
from gpufl.engine.selection import SelectedCapture, describe, origin_ns, view_of
from gpufl.format.directory import StoredCapture
from gpufl.model.finding import ranked
from gpufl.model.verdict import Verdict
from gpufl.sections import (
    defects,
    graphs,
    host_calls,
    kernels,
    lines,
    processes,
    ranges,
    ranks,
    roofline,
    samples,
    sass,
    telemetry,
    time,
    transfers,
    unfinished,
    xids,
)
from gpufl.sections.kernels.entries import finish_kernels
from gpufl.sections.processes.accounts import describe_processes, measured_passes
from gpufl.sections.reduction import Reduction, reduce_processes
from gpufl.sections.section import Context, Section

SCHEMA = 1


class Summary(
    xids.Keys,
    unfinished.Keys,
    samples.Keys,
    sass.Keys,
    ranges.Keys,
    roofline.Keys,
    graphs.Keys,
    transfers.Keys,
    host_calls.Keys,
    ranks.Keys,
    telemetry.Keys,
):
    """What `gpufl report --format json` prints. docs/outputs.md describes each key."""


# Sections are summarized and checked in this order. Their `position` orders their tables.
SECTIONS: list[type[Section[Summary]]] = [
    xids.Xids,
    lines.MissingCubins,
    processes.Processes,
    unfinished.Unfinished,
    time.Time,
    kernels.Kernels,
    samples.Samples,
    sass.Sass,
    lines.Lines,
    ranges.Ranges,
    roofline.Rooflines,
    graphs.Graphs,
    transfers.Transfers,
    host_calls.HostCalls,
    ranks.Ranks,
    telemetry.Telemetry,
    defects.Defects,
]


def summarize(
    capture: StoredCapture | SelectedCapture, details: bool = True, arch: Arch | None = None
) -> Summary:
    """Summarize a capture, or a selection of it. The verdict is always on the whole capture.

    Without `details`, the detailed sections and the findings are null.
    """
    view, verdict = view_of(capture), Verdict()
    entries = describe_processes(view.whole, verdict)
    asked = whole = Context(view, details, arch, entries, measured_passes(view.whole))
    if view.selection:
        copies = [entry.copy() for entry in entries]
        whole = replace(asked, view=view.unfiltered, details=False, processes=copies)
    totals, whole_totals = reduce_processes(SECTIONS, asked, whole)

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

    if details and asked.measured:
        found = [each for section in totals.wanted for each in section.findings(asked, summary)]
        summary["findings"] = ranked(found)
    return summary


def _summarize(context: Context, totals: Reduction[Summary], whole: Summary | None) -> Summary:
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
        section.summarize(context, summary)
    finish_kernels(summary, whole or summary, context.measured)
    return summary
