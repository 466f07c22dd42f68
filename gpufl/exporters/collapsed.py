"""Writes folded stacks: a line for each stack and kernel, with its GPU time in nanoseconds."""

from __future__ import annotations

import re
from collections import Counter
from functools import cache, partial
from typing import BinaryIO

from gpufl.engine.profiles.merging import Profile, ProfileSum
from gpufl.engine.work import WorkNames
from gpufl.exporters.export import Export, Plan
from gpufl.exporters.frame_labels import frame_label, from_root, kernel_short_names
from gpufl.model.wording import clip

_NO_STACK = "[no stack]"
_LONGEST_LABEL = 1000
# flamegraph.pl takes a line that ends in two numbers for one of a differential flame graph.
_BEFORE_LAST_NUMBER = re.compile(r" +(?=\d+(?:\.\d*)?$)")


def plan(export: Export) -> Plan:
    ranks = ProfileSum()
    for process in export.view.each_process():
        ranks.add(Profile.of(process))
    profile = ranks.total()
    if profile is None or not profile.work.own_ns.any():
        export.warn_of_no_times("The flame graph")
        return Plan({"stacks.folded": lambda stream: None})
    if not profile.work.frame.any():
        export.notes.append(
            f"The work has no stacks, so each kernel stands under {_NO_STACK}. "
            "`gpufl report` says why."
        )
    return Plan({"stacks.folded": partial(_write, export, profile)})


def _field(label: str) -> str:
    """Return a label that can end neither its frame nor its line. The format has no escapes."""
    return clip(label, _LONGEST_LABEL).replace(";", ",").strip() or "[unnamed]"


def _write(export: Export, profile: Profile, stream: BinaryIO) -> None:
    stacks, work = profile.stacks, profile.work
    names, shorts = WorkNames(export.view.whole), kernel_short_names(export.view.whole)

    @cache
    def leaf(code: int) -> str:
        return _BEFORE_LAST_NUMBER.sub("_", _field(shorts.get(names[code], names[code])))

    # Frames that differ only in what a label leaves out, such as an operator's shapes, become one.
    label_of = cache(lambda frame: _field(frame_label(frame)))
    numbers: dict[tuple[int, str], int] = {(0, ""): 0}
    merged = [0]
    for at, parent in enumerate(stacks.parent.tolist()[1:], 1):
        merged.append(numbers.setdefault((merged[parent], label_of(stacks[at])), len(numbers)))
    parents, labels = [parent for parent, _ in numbers], [label for _, label in numbers]

    weights = Counter[tuple[int, str]]()
    rows = zip(work.frame.tolist(), work.name.tolist(), work.own_ns.tolist(), strict=True)
    for frame, name, own_ns in rows:
        weights[merged[frame], leaf(name)] += own_ns
    # speedscope first shows the lines in their order, so those of one caller must stand together.
    lines = ((from_root(parents, at), kernel, ns) for (at, kernel), ns in weights.items() if ns)
    for frames, kernel, own_ns in sorted(lines):
        callers = ";".join(labels[at] for at in frames) or _NO_STACK
        stream.write(f"{callers};{kernel} {own_ns}\n".encode())
