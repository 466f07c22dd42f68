"""Lays out source or SASS with its measures in the margin, to fit a terminal's width."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.text import Text

from gpufl.model.wording import compact, number, printable, share
from gpufl.reporters.listings import leading_stall
from gpufl.reporters.text.layout import wrapped
from gpufl.sections.lines.types import Listing, Measures

_LEAST_CODE_WIDTH = 40
_HEAT = ((0.2, "bold red"), (0.05, "yellow"))
_UNMEASURED = Measures(
    samples=None, stalls=None, inst_executed=None, thread_inst_executed=None, metrics=None
)


class Row(NamedTuple):
    measured: Measures | None  # None for a remark or a label, whose margin stays blank
    place: str  # a line's number or an instruction's offset
    code: str
    style: str = ""
    most_lines: int = 3  # how many lines of the terminal long code may fill


class CodeTable:
    def __init__(self, listing: Listing, width: int, whole_lines: bool) -> None:
        self._listing, self._width, self._whole_lines = listing, width, whole_lines

    def weight(self, measured: Measures | None) -> int:
        """Return the row's samples, or its executions in a listing that has no samples."""
        each = measured or _UNMEASURED
        return (each["samples"] if self._listing["samples"] else each["inst_executed"]) or 0

    def wrapped(self, text: str, style: str = "") -> Iterator[Text]:
        return wrapped(text, self._width, "  ", style, first="")

    def texts(self, title: str, place_heading: str, given: Iterable[Row]) -> Iterator[Text]:
        rows = list(given)
        heading, *margins = self._margins(rows, place_heading, narrow=False)
        if self._width - len(heading) < _LEAST_CODE_WIDTH:
            heading, *margins = self._margins(rows, place_heading, narrow=True)
        yield Text()
        yield from self.wrapped(title, "bold")
        body = Text()
        body.append(heading.rstrip(), "dim")
        room, whole = max(self._width - len(heading), 8), self.weight(self._listing) or 1
        for row, margin in zip(rows, margins, strict=True):
            part = self.weight(row.measured) / whole
            style = next((style for least, style in _HEAT if part >= least), row.style)
            most = 0 if self._whole_lines and row.most_lines > 1 else row.most_lines
            for piece in _fold(printable(row.code.expandtabs(4)), room, most):
                body.append("\n").append((margin + piece).rstrip(), style or None)
                margin = " " * len(heading)
        yield body

    def _cells(self, measured: Measures | None, narrow: bool) -> dict[str, str]:
        """Return the margin's cells by heading. A 0 is left blank, so the others stand out."""
        each, count = measured or _UNMEASURED, compact if narrow else number
        weight = self.weight(each)
        cells = {"Share": share(weight, self.weight(self._listing)) if weight else ""}
        if self._listing["samples"]:
            stall = printable(leading_stall(each))
            cells["Samples"] = count(each["samples"]) if each["samples"] else ""
            cells["Stall"] = stall.replace("scoreboard", "sb")[:15] if narrow else stall[:24]
        if self._listing["inst_executed"]:
            executed = each["inst_executed"]
            cells["Exec" if narrow else "Executed"] = count(executed) if executed else ""
            threads = f"{(each['thread_inst_executed'] or 0) / executed:.1f}" if executed else ""
            cells["Thr" if narrow else "Threads"] = threads
        return cells

    def _margins(self, rows: list[Row], place_heading: str, narrow: bool) -> list[str]:
        """Return what stands left of the code: the headings, then each row's measures."""
        table = [[*self._cells(None, narrow), place_heading]]
        table += ([*self._cells(row.measured, narrow).values(), row.place] for row in rows)
        formats = [
            f"{{:{'<' if column[0] == 'Stall' else '>'}{max(map(len, column))}}}"
            for column in zip(*table, strict=True)
        ]
        template = (" " if narrow else "  ").join([*formats, ""])
        return [template.format(*cells) for cells in table]


def _fold(code: str, width: int, most_lines: int) -> list[str]:
    """Break the code into at most `most_lines` lines, or into as many as it needs if that is 0."""
    if cell_len(code) <= width:
        return [code]
    if most_lines == 1 or cell_len(code) != len(code):  # textwrap counts characters, not columns
        lines = chop_cells(code, width)
    else:
        indent = " " * min(len(code) - len(code.lstrip()) + 2, width // 3)
        lines = textwrap.wrap(code, width, subsequent_indent=indent, break_on_hyphens=False)
    if most_lines and len(lines) > most_lines:
        lines[most_lines - 1 :] = [f"{chop_cells(lines[most_lines - 1], width - 4)[0]} ..."]
    return lines or [""]
