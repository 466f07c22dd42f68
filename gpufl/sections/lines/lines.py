"""The lines of every kernel, for the summary. Needs no nvdisasm."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from gpufl.format.directory import StoredCapture
from gpufl.model.verdict import Verdict, some_names
from gpufl.sections.lines.counts import Code, Counts, Tally, cubins_with_data, read_counts
from gpufl.sections.lines.images import Found, by_checksum, damaged, open_cubin, open_cubins
from gpufl.source.attribution import SectionLines
from gpufl.source.cubin import Cubin, DamagedCubinError
from gpufl.source.line_table import Frame, LineTable
from gpufl.source.source_files import SourceFiles

_PROBLEMS_TOLD = 3


def lines_by_kernel(stored: StoredCapture, verdict: Verdict) -> dict[str, list[dict[str, Any]]]:
    """The lines that have data, most samples first. A kernel with no line table is absent."""
    crcs = [crc for crc in cubins_with_data(stored) if _may_have_lines(open_cubin(stored, crc))]
    counts = read_counts(stored, crcs=crcs) if crcs else {}
    tallies: dict[str, dict[Frame, Tally]] = defaultdict(lambda: defaultdict(Tally))
    problems: dict[str, list[str]] = defaultdict(list)
    groups = (group for codes in by_checksum(counts) for group in open_cubins(stored, codes))
    for cubin, codes in groups:
        if isinstance(cubin, str):
            problems[cubin] += (code.name for code in codes)
        elif cubin and cubin.line_section is not None:
            try:
                table = LineTable(cubin)
                for code in codes:
                    for frame, tally in _by_line(cubin, table, code, counts[code]).items():
                        tallies[code.name][frame].add(tally)
            except DamagedCubinError as error:
                problems[damaged(codes[0].crc, error)] += (code.name for code in codes)
    for problem, names in list(problems.items())[:_PROBLEMS_TOLD]:
        verdict.cautions.append(f"Source lines may be missing for {some_names(names)}. {problem}")
    files = SourceFiles(stored)
    return {name: _ranked(by_frame, files) for name, by_frame in tallies.items()}


def _may_have_lines(found: Found) -> bool:
    return found.line_section is not None if isinstance(found, Cubin) else found is not None


def _by_line(cubin: Cubin, table: LineTable, code: Code, counts: Counts) -> dict[Frame, Tally]:
    if not (function := cubin.functions.get(code.symbol)):
        return {}
    lines = SectionLines(cubin, table, function.section)
    frames = list(dict.fromkeys([None, *lines.owners]))
    numbers = {frame: number for number, frame in enumerate(frames)}
    counts = counts.drained_at(cubin.exits(function))
    offsets = counts.offsets
    groups = np.array([numbers[owner] for owner in lines.owners])
    groups = groups[lines.rows_at(offsets + function.start)]
    groups[(offsets < 0) | (offsets >= function.end - function.start)] = 0
    tallies = counts.tally(groups).items()
    return {frame: tally for group, tally in tallies if (frame := frames[group])}


def _ranked(tallies: dict[Frame, Tally], files: SourceFiles) -> list[dict[str, Any]]:
    sources = files.of_frames(tallies)
    # Two cubins may have been compiled from one path at different times.
    merged: dict[tuple[str, int], Tally] = defaultdict(Tally)
    texts: dict[tuple[str, int], str | None] = {}
    for (file, line), tally in tallies.items():
        text = sources[file].text(line)
        texts[file.path, line] = text if texts.get((file.path, line), text) == text else None
        merged[file.path, line].add(tally)
    lines = []
    for (path, line), tally in sorted(merged.items()):
        fields = tally.fields()
        lines.append(
            {
                "file": path,
                "line": line,
                "samples": fields["samples"],
                "stall": next(iter(fields["stalls"] or ()), None),
                "inst_executed": fields["inst_executed"],
                "thread_inst_executed": fields["thread_inst_executed"],
                "text": texts[path, line],
            }
        )
    return sorted(lines, key=lambda each: (-(each["samples"] or 0), -(each["inst_executed"] or 0)))
