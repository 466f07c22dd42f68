"""A comparison as text."""

from __future__ import annotations

from functools import partial
from typing import TextIO

from rich.text import Text

from gpufl.model.table import Cell
from gpufl.model.wording import short_names
from gpufl.reporters.text.layout import KernelLabels, make_console, table_lines
from gpufl.tools.diff.outline import MORE, DiffOutline, Entry

_BESIDE_NAMES = 80  # what the figures of the widest table take
_NAME_WIDTHS = (24, 80)
_COLOURS = {"slower": "red", "faster": "green", "same": "dim"}


def write_diff_text(diff: Entry, stream: TextIO, top: int) -> None:
    """Shows the `top` rows of each table, or all of them if it is 0."""
    console = make_console(stream)
    name_width = min(max(console.width - _BESIDE_NAMES, _NAME_WIDTHS[0]), _NAME_WIDTHS[1])
    outline = DiffOutline(diff, top, name_width)
    if verdict := outline.verdict():
        style = "bold green" if diff["gate"]["result"] == "passed" else "bold red"
        console.print(Text.assemble((verdict[0], style), f". {verdict[1]}"), soft_wrap=True)
    for warning in outline.warnings():
        console.print(Text(f"  ! {warning}", "yellow"), soft_wrap=True)
    for label, fact in outline.facts():
        console.print(Text(f"{label:<13}{fact}"), soft_wrap=True)
    names = [kernel["name"] for kernel in diff["kernels"]]
    kernels = KernelLabels(partial(short_names, names), name_width)
    ascii_only = console.options.ascii_only
    for table in outline.tables():
        for line in table_lines(table, console.width, kernels, ascii_only, MORE, _colour):
            console.print(line, soft_wrap=True)


def _colour(row: tuple[Cell, ...]) -> str:
    return _COLOURS.get(row[1].text, "")
