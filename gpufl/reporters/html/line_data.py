"""Packs the annotated source for script/line_pane.js: each line's costs, and the text near it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from gpufl.engine.stacks.tree import Stacks
from gpufl.model.arrays import Array, run_starts, sums
from gpufl.model.owners import Owner
from gpufl.model.wording import clip
from gpufl.reporters.html.packing import pack, scaled
from gpufl.reporters.html.source_data import LONGEST_PATH
from gpufl.sections.stacks.costs import GPU_NS, SYNCS, Costs, summed
from gpufl.sections.stacks.naming import LineNames
from gpufl.sections.stacks.types import IdleLine
from gpufl.source.source_files import SourceFile

_MOST_LINES = 5000
_LONGEST_TEXT = 500
# A page gets passed around, so it shows no more of a file than it takes to read the costly lines.
_CONTEXT = 3
_STATEMENT = re.compile(rb"\s*\w")  # This is no comment, nor the bracket that ends a signature.
_HEADING = re.compile(rb"\s*(?:async|def|class|for|while)\s")
_FARTHEST_HEADING = 400


def annotated_files(
    costs: Costs, names: LineNames, idle_lines: Sequence[IdleLine]
) -> Callable[[float], str]:
    """Return a function that packs the files, with the limit on lines multiplied by its argument.

    A line's cost is that of all stacks that pass through it. Its own time is what `call_sites`
    charges it with.
    """
    stacks, number = costs.stacks, costs.line_number
    frames = _outermost(stacks, number)
    beneath = np.stack([stacks.inclusive(column)[frames] for column in costs.own.T], axis=1)
    count = int(number.max()) + 1
    totals = summed(number[frames], beneath, count)
    own_ns = sums(number.take(stacks.user_line), costs.own[:, GPU_NS], count)
    frame_of = np.zeros(count, np.int64)
    frame_of[number[frames]] = frames
    idle = {(each["file"], each["line"]): each["idle_ns"] for each in idle_lines}
    places = zip(stacks.file[frame_of].tolist(), stacks.line[frame_of].tolist(), strict=True)
    idle_ns = np.array([idle.get((stacks.texts[file], line), 0) for file, line in places])
    # The lines that the report's tables link to come first.
    order = np.lexsort((-totals[:, SYNCS], -totals[:, GPU_NS], -np.maximum(own_ns, idle_ns)))
    order = order[totals[order].any(axis=1) | (idle_ns[order] > 0)]

    def packed(scale: float) -> str:
        by_file: dict[str, dict[int, list[object]]] = defaultdict(dict)
        owners = {}
        shown = order[: scaled(_MOST_LINES, scale)].tolist()
        for at in shown:
            frame = stacks[frame_of[at]]
            owners[frame.file] = Owner(stacks.owner[frame_of[at]]).name.lower()
            figures = [*totals[at].tolist(), int(idle_ns[at]), int(own_ns[at])]
            by_file[frame.file][frame.line] = [clip(frame.name), *figures]
        files = [
            {
                "path": clip(path, LONGEST_PATH),
                "name": clip(names.short_files[path], 80),
                "owner": owners[path],
                "problem": source.problem and clip(source.problem, 1000),
                "rows": [
                    [line, _text(source, line), *lines.get(line, ())]
                    for line in _lines_to_show(source, lines)
                ],
            }
            for path, lines in by_file.items()
            for source in [names.sources.get(path)]
        ]
        return pack({"files": files, "leftOut": len(order) - len(shown)})

    return packed


def _outermost(stacks: Stacks, number: Array) -> Array:
    """Return the lines of source that no caller repeats, so that recursion counts once."""
    # In depth-first order, the frames beneath a frame are those from it up to its end.
    size = stacks.inclusive(np.ones(len(stacks), np.int64))
    siblings = np.argsort(stacks.parent[1:], kind="stable") + 1
    before = np.cumsum(size[siblings]) - size[siblings]
    firsts = run_starts(stacks.parent[siblings])
    start = np.zeros(len(stacks), np.int64)
    start[siblings] = 1 + before - np.repeat(before[firsts], np.diff(firsts, append=len(before)))
    for above in stacks.jumps():
        start += start.take(above)

    # Each line gets a stretch of its own, so one running maximum serves them all.
    start += number.astype(np.int64) * len(stacks)
    frames = np.flatnonzero((stacks.owner != Owner.NOBODY) & (stacks.line > 0))
    frames = frames[np.argsort(start[frames])]
    reach = np.maximum.accumulate(np.append(0, start[frames] + size[frames]))
    outermost: Array = frames[start[frames] >= reach[:-1]]
    return outermost


def _text(source: SourceFile, line: int) -> str | None:
    text = source.text(line)
    return text and clip(text.expandtabs(4), _LONGEST_TEXT)


def _lines_to_show(source: SourceFile, costly: Collection[int]) -> list[int]:
    """Return those lines, their neighbours, and the classes, functions and loops around them."""
    shown = set(costly)
    for line in costly:
        shown.update(range(max(line - _CONTEXT, 1), min(line + _CONTEXT, len(source.lines)) + 1))
        shown.update(_headings(source.lines, line))
    # A mark for a gap of one line would take as much room as the line.
    return sorted(shown | {n + 1 for n in shown if n + 2 in shown and 0 < n < len(source.lines)})


def _headings(lines: Sequence[bytes], line: int) -> Iterator[int]:
    indent = _indent(lines[line - 1]) if 0 < line <= len(lines) else 0
    for above in range(line - 1, max(line - _FARTHEST_HEADING, 0), -1):
        if not indent:
            return
        if _indent(text := lines[above - 1]) < indent and _STATEMENT.match(text):
            indent = _indent(text)
            if _HEADING.match(text):
                yield above


def _indent(text: bytes) -> int:
    return len(text) - len(text.lstrip())
