"""A comparison as text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TextIO

from rich.cells import cell_len
from rich.text import Text

from gpufl.model.wording import short_names
from gpufl.reporters.terminal import make_console
from gpufl.reporters.text.table import Column, Fit, KernelLabels, Table, lay_out
from gpufl.tools.diff.outline import MORE, DiffOutline, Entry, Section

_BESIDE_NAMES = 80  # what the figures of the widest table take
_NAME_WIDTHS = (24, 80)
_OPTIONAL = ("Before", "After")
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
    rule = "-" if console.options.ascii_only else "─"
    for section in outline.sections():
        for line in _lines(section, console.width, rule, kernels.cut):
            console.print(line, soft_wrap=True)


def _lines(section: Section, width: int, rule: str, fit: Fit) -> Iterator[Text]:
    columns = [
        Column(heading.lstrip("<"), text=heading.startswith("<"), optional=heading in _OPTIONAL)
        for heading in section.headings
    ]
    (headings, *rows), dropped = lay_out(Table(section.title, columns, section.rows), width, fit)
    yield Text(f"\n{section.title}\n{headings}", "bold")
    yield Text(rule * max(map(cell_len, (headings, *rows))))
    for line, cells in zip(rows, section.rows, strict=True):
        yield Text(line, _COLOURS.get(cells[1], ""))
    if section.left_out:
        yield Text(f"and {section.left_out:,} more: {MORE}", "dim")
    if dropped:
        yield Text(f"A wider terminal also shows: {', '.join(dropped)}", "dim")
