"""A kernel's instructions and source lines, each with what was measured there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpufl.format.directory import StoredCapture
from gpufl.format.folder import USE_ORIGINAL
from gpufl.model.names.demangling import demangle_all
from gpufl.model.verdict import counted, some_names
from gpufl.sections.lines.counts import Code, Counts, Tally, read_counts
from gpufl.sections.lines.program import Program, read_programs
from gpufl.source.line_header import CompiledFile
from gpufl.source.line_table import Frame, Frames
from gpufl.source.scoreboards import can_cause
from gpufl.source.source_files import SourceFile, SourceFiles

Listing = dict[str, Any]

_CONTEXT_LINES = 3
_FILE_PROBLEMS_TOLD = 2


def listings(
    stored: StoredCapture, names: Sequence[str], disassemble: bool = True
) -> list[Listing]:
    """One for each name and cubin that has data, in the order of `names`, then by samples.

    Without `disassemble`, nvdisasm is not run, and only instructions that have data are listed.
    """
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    counts = read_counts(stored, names=places)
    programs, files = read_programs(stored, counts, disassemble), SourceFiles(stored)
    found = [_listing(code, counts[code], programs[code], files) for code in counts]
    return sorted(found, key=lambda each: (places[each["name"]], -(each["samples"] or 0)))


def _listing(code: Code, counts: Counts, program: Program, files: SourceFiles) -> Listing:
    counts = counts.drained_at(program.exits)
    measured, nothing = counts.tally(counts.offsets), counts.nothing()
    offsets = sorted({*measured, *(at for at in program.code if at < program.padding)})
    strays = {at for at in measured if program.size is not None and not 0 <= at < program.size}
    places = _places(program, [offset for offset in offsets if offset not in strays])
    whole, by_line, instructions = counts.nothing(), defaultdict[Frame, Tally](Tally), []
    for offset in offsets:
        tally = measured.get(offset, nothing)
        frames, owner = places.get(offset, ((), None))
        sass, label = program.code.get(offset, (None, None))
        whole.add(tally)
        if owner:
            by_line[owner].add(tally)
        instructions.append(
            {
                "offset": offset,
                "sass": sass,
                "label": label,
                "frames": [{"file": file.path, "line": line} for file, line in frames],
                "file": owner and owner.file.path,
                "line": owner and owner.line,
                **tally.fields(),
                "waits_for": _waits_for(program, offset, tally),
            }
        )
    annotated, problems = _files(by_line, nothing, files)
    notes = [*program.notes, *problems, *_remarks(program, len(strays))]
    return {
        "name": code.name,
        "symbol": code.symbol,
        "cubin_crc": code.crc,
        **whole.fields(),
        "note": " ".join(notes) or None,
        "instructions": instructions,
        "files": annotated,
    }


def _places(program: Program, offsets: list[int]) -> dict[int, tuple[Frames, Frame | None]]:
    if (lines := program.lines) is None:
        return {}
    rows = lines.rows_at(np.array(offsets, np.int64) + program.start).tolist()
    return {
        offset: (lines.frames[row], lines.owners[row])
        for offset, row in zip(offsets, rows, strict=True)
    }


def _waits_for(program: Program, offset: int, tally: Tally) -> list[int]:
    """The instructions that the commoner of its two scoreboard stalls can be due to."""
    stalls = tally.stalls or {}
    stall = max("long_scoreboard", "short_scoreboard", key=lambda name: stalls.get(name, 0))
    found = program.waits.get(offset, ()) if stall in stalls else ()
    return [each for each in found if can_cause(program.code[each].sass, stall)]


def _remarks(program: Program, strays: int) -> Iterable[str]:
    if strays:
        yield (
            f"{counted(strays, 'offset')} with data fell outside the function, so the stored cubin "
            f"may not be the one that ran. {USE_ORIGINAL}"
        )
    if program.callees:
        names = demangle_all([symbol.encode() for symbol in program.callees])
        yield (
            "It calls functions that were compiled separately, which are listed under their own "
            f"names: {some_names(names)}."
        )


def _files(
    by_line: dict[Frame, Tally], nothing: Tally, files: SourceFiles
) -> tuple[list[dict[str, Any]], list[str]]:
    """The files, hottest first, and what is wrong with them."""
    by_file: dict[CompiledFile, dict[int, Tally]] = defaultdict(dict)
    for (file, line), tally in sorted(by_line.items()):
        by_file[file][line] = tally
    sources = files.of_frames(by_line)
    lines = {file: _lines(tallies, nothing, sources[file]) for file, tallies in by_file.items()}
    weights = {
        file: [-sum(line[key] or 0 for line in lines[file]) for key in ("samples", "inst_executed")]
        for file in lines
    }
    ranked = sorted(lines, key=weights.__getitem__)
    problems = [problem for file in ranked if (problem := sources[file].problem)]
    if (more := len(problems) - _FILE_PROBLEMS_TOLD) > 0:
        problems[-more:] = [f"The text of {counted(more, 'more file')} is missing."]
    return [{"file": file.path, "lines": lines[file]} for file in ranked], problems


def _lines(tallies: dict[int, Tally], nothing: Tally, source: SourceFile) -> list[dict[str, Any]]:
    near = {line + step for line in tallies for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    shown = {*tallies, *(line for line in near if 0 < line <= len(source.lines))}
    return [
        {"line": line, "text": source.text(line), **tallies.get(line, nothing).fields()}
        for line in sorted(shown)
    ]
