"""What text and Markdown say of a listing's lines and instructions, beside their measures."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

from gpufl.model.wording import printable

Measured = dict[str, Any]  # a line or an instruction

WAITS_TOLD = 2
_TELLING_EXCESS = 1.5
_EXCESSES = {
    "sectors_mem_global": "sectors (uncoalesced)",
    "l1tex_pipe_lsu_wavefronts_mem_shared": "wavefronts (bank conflicts)",
}


def location(measured: Measured) -> str:
    return f"{printable(posixpath.basename(measured['file']))}:{measured['line']}"


def excesses(measured: Measured) -> Iterator[str]:
    metrics = measured.get("metrics") or {}
    for metric, what in _EXCESSES.items():
        actual, ideal = metrics.get(metric, 0), metrics.get(f"{metric}_ideal")
        if ideal and actual >= _TELLING_EXCESS * ideal:
            yield f"{actual / ideal:.1f}x the ideal {what}"


def inlined_at(instruction: Measured) -> Iterator[str]:
    frames, own = instruction["frames"], {key: instruction[key] for key in ("file", "line")}
    if own in frames and (callers := frames[frames.index(own) + 1 :]):
        yield f"inlined at {', '.join(map(location, callers))}"


def awaited(instruction: Measured, by_offset: dict[int, Measured]) -> list[Measured]:
    """What it waits for, if that is its leading stall."""
    leading = next(iter(instruction["stalls"] or ()), "")
    offsets = instruction.get("waits_for", ()) if leading.endswith("_scoreboard") else ()
    return [by_offset[offset] for offset in offsets]


def waits(instructions: Sequence[Measured]) -> Iterator[str]:
    """Names the awaited instructions, if there are any."""
    told = []
    for each in instructions[:WAITS_TOLD]:
        name = next((word for word in each["sass"].split() if not word.startswith("@")), "")
        where = f" ({location(each)})" if each["line"] else ""
        told.append(f"{name} at {each['offset']:04x}{where}")
    more = f" and {len(instructions) - len(told):,} more" if len(instructions) > len(told) else ""
    if told:
        yield f"waits for {', '.join(told)}{more}"
