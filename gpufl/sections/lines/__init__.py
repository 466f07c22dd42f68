"""PC samples and SASS counts, joined to instructions and to source lines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gpufl.engine.selection import SelectedCapture
from gpufl.model.summary import Core, Kernel, Line, Variant
from gpufl.model.table import NAME, NUMBER, SHARE, TEXT, Column, LineLink, Table
from gpufl.model.verdict import Verdict, some_names
from gpufl.model.wording import file_and_line, ratio
from gpufl.sections.kernels.entries import FEW_SAMPLES, own_share
from gpufl.sections.kernels.variants import builds_of, unused_builds
from gpufl.sections.lines.counts import Counts, Measured, read_counts
from gpufl.sections.lines.cubins import (
    by_checksum,
    check_cubins,
    damaged,
    open_cubins,
    survey_cubins,
)
from gpufl.sections.section import Context, Report, Section
from gpufl.source.cubin import Cubin, DamagedCubinError
from gpufl.source.line_table import Frame, LineTable, SectionLines
from gpufl.source.source_files import SourceFiles

_MOST_WARNINGS = 3

_Builds = dict[tuple[str, int], dict[Frame, Measured]]  # By a kernel's name and its code.


def lines_by_kernel(view: SelectedCapture, cautions: list[str]) -> dict[str, list[Line]]:
    """Return the lines that have data, most samples first, of each kernel with a line table.

    A sentence is added to `cautions` for each cubin that cannot be read.
    """
    return _by_kernel(_by_build(view, cautions), SourceFiles(view.whole))


def _by_kernel(builds: _Builds, files: SourceFiles) -> dict[str, list[Line]]:
    totals: dict[str, dict[Frame, Measured]] = defaultdict(lambda: defaultdict(Measured))
    for (name, _), by_frame in builds.items():
        for frame, measured in by_frame.items():
            totals[name][frame].add(measured)
    return {name: _ranked(by_frame, files) for name, by_frame in totals.items()}


def _by_build(view: SelectedCapture, cautions: list[str]) -> _Builds:
    stored, surveys = view.whole, survey_cubins(view)
    # Most samples are usually in libraries, whose cubins have no line table.
    if not (crcs := {crc for crc, survey in surveys.items() if survey.may_have_lines}):
        return {}
    counts = read_counts(view, crcs=crcs)
    totals: _Builds = defaultdict(lambda: defaultdict(Measured))
    problems: dict[str, list[str]] = defaultdict(list)
    cubins = (each for same in by_checksum(counts) for each in open_cubins(stored, same))
    for cubin, functions in cubins:
        if isinstance(cubin, str):
            problems[cubin] += (each.name for each in functions)
        elif cubin and cubin.line_section is not None:
            try:
                table = LineTable(cubin)
                for each in functions:
                    by_line = _by_line(cubin, table, each.symbol, counts[each])
                    for frame, measured in by_line.items():
                        totals[each.name, each.code_id][frame].add(measured)
            except DamagedCubinError as error:
                problems[damaged(functions[0].crc, error)] += (each.name for each in functions)
    for problem, names in list(problems.items())[:_MOST_WARNINGS]:
        cautions.append(f"Source lines may be missing for {some_names(names)}. {problem}")
    return totals


def _by_line(cubin: Cubin, table: LineTable, symbol: str, counts: Counts) -> dict[Frame, Measured]:
    if not (function := cubin.functions.get(symbol)):
        return {}
    lines = SectionLines(cubin, table, function.section)
    frames = list(dict.fromkeys([None, *lines.owners]))  # Group 0 is for what has no line.
    numbers = {frame: number for number, frame in enumerate(frames)}
    counts = counts.with_drains_at(cubin.exits(function))
    offsets = counts.offsets
    groups = np.array([numbers[owner] for owner in lines.owners])
    groups = groups[lines.rows_at(offsets + function.start)]
    groups[(offsets < 0) | (offsets >= function.end - function.start)] = 0
    totals = counts.summed(groups).items()
    return {frame: measured for group, measured in totals if (frame := frames[group])}


def _ranked(totals: dict[Frame, Measured], files: SourceFiles) -> list[Line]:
    sources = files.of_frames(totals)
    # Two cubins may come from different versions of a file. A line whose texts differ shows none.
    merged: dict[tuple[str, int], Measured] = defaultdict(Measured)
    texts: dict[tuple[str, int], str | None] = {}
    for (file, line), measured in totals.items():
        text = sources[file].text(line)
        texts[file.path, line] = text if texts.get((file.path, line), text) == text else None
        merged[file.path, line].add(measured)
    lines: list[Line] = []
    for (path, line), measured in sorted(merged.items()):
        measures = measured.as_json()
        lines.append(
            {
                "file": path,
                "line": line,
                "samples": measures["samples"],
                "stall": next(iter(measures["stalls"] or ()), None),
                "inst_executed": measures["inst_executed"],
                "thread_inst_executed": measures["thread_inst_executed"],
                "text": texts[path, line],
            }
        )
    return sorted(lines, key=lambda each: (-(each["samples"] or 0), -(each["inst_executed"] or 0)))


def _in_use(kernel: Kernel) -> Sequence[Kernel | Variant]:
    """Return the builds in use if the kernel has others too, and else the whole kernel."""
    if not kernel["lines"] and kernel["trial_launches"] == kernel["launches"] and kernel["tuned"]:
        return []  # Only an autotuner launched it, as it does to flush the cache.
    if not (unused := unused_builds([kernel])):
        return [kernel]
    used = [
        first for first, *_ in builds_of(kernel) if (kernel["name"], first["code_id"]) not in unused
    ]
    return used if any(each["lines"] for each in used) else [kernel]


class Lines(Section[Core]):
    needs_pass = None
    position = 70

    def summarize(self, context: Context, summary: Core) -> None:
        builds, files = _by_build(context.view, context.cautions), SourceFiles(context.view.whole)
        lines = _by_kernel(builds, files)
        for kernel in summary["kernels"]:
            kernel["lines"] = lines.get(kernel["name"])
            cubins = (each for each in kernel["variants"] if each["cubin_crc"] is not None)
            for cubin in cubins if len(builds_of(kernel)) > 1 else ():
                by_frame = builds.get((kernel["name"], cubin["code_id"] or 0))
                cubin["lines"] = _ranked(by_frame, files) if by_frame else None

    @staticmethod
    def tables(report: Report[Core]) -> Iterator[Table]:
        kernels = report.summary["kernels"]
        samples = sum(kernel["samples"] or 0 for kernel in kernels)

        def count(measured: Kernel | Variant | Line) -> int:
            return (measured["samples"] if samples else measured["inst_executed"]) or 0

        def weight(kernel: Kernel, measured: Kernel | Variant | Line) -> float:
            # A kernel is also sampled while it waits for the one before it, but executes nothing.
            return count(measured) * (own_share(kernel) if samples else 1)

        parts = [(kernel, part) for kernel in kernels for part in _in_use(kernel)]
        whole = sum(weight(*pair) for pair in parts)
        every = [
            (each, line) for each, part in parts for line in part["lines"] or () if count(line)
        ]
        shown, left_out = report.first(sorted(every, key=lambda pair: -weight(*pair)))
        lines = [line for _, line in shown]
        links = (LineLink(kernel["name"], line["file"], line["line"]) for kernel, line in shown)
        texts = (" ".join((line["text"] or "").split()) or None for line in lines)
        names = [kernel["name"] for kernel, _ in shown]
        columns = [
            Column("Line", NAME, (file_and_line(e["file"], e["line"]) for e in lines), links=links),
            Column("Share", SHARE, (ratio(weight(*pair), whole) for pair in shown)),
            Column("Samples", NUMBER, (line["samples"] for line in lines), repeated=True),
            Column("Leading stall", TEXT, (line["stall"] for line in lines), elastic=True),
            Column("Source", NAME, texts),
            report.name_column("Kernel", names, elastic=True, optional=True),
        ]
        notes = ["`gpufl report --kernel REGEX` shows a kernel's source and SASS."]
        if any(part is not kernel for kernel, part in parts):
            notes.insert(
                0, "Builds that are not in use, such as an autotuner's losers, are left out."
            )
        if 0 < samples < FEW_SAMPLES:
            notes.insert(0, "There are too few samples to trust this order.")
        title = f"Hot lines, by {'PC samples' if samples else 'instructions executed'}"
        yield Table(title, columns, left_out, notes=notes)


class MissingCubins(Section[Core]):
    """This is apart from Lines so that its warning comes among the first."""

    needs_pass = None

    def check(self, context: Context, summary: Core, verdict: Verdict) -> None:
        if context.details:
            check_cubins(context.view.unfiltered, verdict)
