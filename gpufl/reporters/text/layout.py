"""Fits tables and sentences to the width of a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from typing import TextIO

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console
from rich.text import Text

from gpufl.model.names.short_names import cut
from gpufl.model.table import Cell, Column, KernelLink, Table
from gpufl.model.wording import QUOTED_CODE, printable

SEE_ALL = "see `gpufl report --top 0`"

_WIDTH_OFF_TERMINAL = 120
_LEAST_WIDTH = 64
_GUTTER = "  "
_NARROWEST = 16  # the width below which an elastic column is cut only as a last resort
_DEEPEST_INDENT = 8


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1


def make_console(stream: TextIO) -> Console:
    """Return a console that never reads text as markup, and leaves wrapping to its caller."""
    console = _Console(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.width = max(console.width, _LEAST_WIDTH) if stream.isatty() else _WIDTH_OFF_TERMINAL
    return console


def one_line(text: str, width: int) -> str:
    return text if cell_len(text) <= width else f"{set_cell_size(text, max(width - 3, 0))}..."


def wrapped(
    text: str, width: int, indent: str = "", style: str = "", first: str | None = None
) -> Iterator[Text]:
    """Break the text into lines. `first` takes the place of the first line's indent."""
    first = indent if first is None else first
    # Lines break neither at hyphens nor in a quoted command, so that those can be copied whole.
    wrapper = textwrap.TextWrapper(width, first, indent, break_on_hyphens=False)
    room = width - max(len(first), len(indent))
    glued = QUOTED_CODE.sub(
        lambda code: code[0].replace(" ", "\0") if len(code[0]) < room - 2 else code[0],
        printable(text),
    )
    lines = (line.replace("\0", " ") for line in wrapper.wrap(glued))
    # textwrap counts characters, of which some take two columns.
    return (Text(part, style) for line in lines for part in chop_cells(line, width))


def _first_items(items: str, width: int) -> str:
    """Return as many of the comma-separated items as fit, and at least one."""
    while cell_len(items) > width and ", " in items:
        items = items.rpartition(", ")[0]
    return items


class KernelLabels:
    """Cuts kernels' names so that they stay distinct, which lets --kernel take any of them.

    `at_width` gives the label of each full name at a width. All tables start from the labels at
    `width`, so that a kernel is called the same in each.
    """

    def __init__(self, at_width: Callable[[int], dict[str, str]], width: int) -> None:
        self._at_width, self._width = cache(at_width), width

    def label(self, name: str, otherwise: str, room: int | None = None) -> str:
        """Return the kernel's label. Work that is no kernel gets `otherwise`, cut to fit."""
        label = self._at_width(self._width).get(name) or cut(otherwise, self._width)
        if room is None or len(label) <= room:
            return label
        return self._at_width(room).get(name) or cut(otherwise, room)


class _Strip:
    """One column's heading and texts, and the width that it has been given."""

    def __init__(self, column: Column, labels: KernelLabels | None, short: bool) -> None:
        self.column, self._labels = column, labels
        self._heading = column.short if short else column.heading
        self._texts = [self._text(cell, short) for cell in column.cells]
        self.width = max(map(cell_len, (self._heading, *self._texts)))

    @property
    def comfortable_width(self) -> int:
        """The width to which the column is cut before an optional one is dropped."""
        return min(self.width, self.column.comfortable) if self.column.elastic else self.width

    def _text(self, cell: Cell, short: bool) -> str:
        if self._labels and isinstance(cell.link, KernelLink) and not (short and cell.short):
            return self._labels.label(cell.link.name, cell.text)
        indent = "  " * min(cell.depth - 1, _DEEPEST_INDENT)
        return indent + (cell.short if cell.short and (short or cell.depth) else cell.text)

    def _cut(self, cell: Cell, text: str) -> str:
        if self._labels and isinstance(cell.link, KernelLink) and text != cell.short:
            return self._labels.label(cell.link.name, cell.text, self.width)
        return (_first_items if self.column.style == "list" else self.column.cut)(text, self.width)

    def lines(self) -> Iterator[str]:
        cells = map(self._cut, self.column.cells, self._texts)
        for text in (cut(self._heading, self.width), *cells):
            fitted = one_line(text, self.width)
            padding = " " * (self.width - cell_len(fitted))
            yield padding + fitted if self.column.is_figure else fitted + padding


def lay_out(
    table: Table, width: int, labels: KernelLabels | None = None
) -> tuple[list[str], list[str]]:
    """Return the lines of the headings and the rows, and the headings of the dropped columns.

    The docstring of Column lists the steps by which a table gives way.
    """
    strips = [_Strip(column, labels, short=False) for column in table.columns]

    def too_wide(size: Callable[[_Strip], int] = lambda strip: strip.width) -> bool:
        return sum(map(size, strips)) + len(_GUTTER) * (len(strips) - 1) > width

    for strip in strips[::-1]:
        if strip.column.repeated and too_wide():
            strips.remove(strip)
    if too_wide():
        strips = [_Strip(strip.column, labels, short=True) for strip in strips]
    dropped: list[str] = []
    for strip in strips[::-1]:
        if strip.column.optional and too_wide(lambda strip: strip.comfortable_width):
            dropped.insert(0, strip.column.heading)
            strips.remove(strip)
    for strip in strips:
        strip.width = min(strip.width, width)
    elastic = [strip for strip in strips if strip.column.elastic]
    texts = [strip for strip in strips if not strip.column.is_figure]
    for cuttable, least in ((elastic, _NARROWEST), (texts, _NARROWEST // 2)):
        while too_wide() and (spare := [strip for strip in cuttable if strip.width > least]):
            max(spare, key=lambda strip: strip.width / strip.column.comfortable).width -= 1
    rows = zip(*(strip.lines() for strip in strips), strict=True)
    return [_GUTTER.join(row).rstrip() for row in rows], dropped


def table_lines(
    table: Table,
    width: int,
    labels: KernelLabels | None = None,
    ascii_only: bool = False,
    more: str = SEE_ALL,
    row_style: Callable[[tuple[Cell, ...]], str] = lambda row: "",
) -> Iterator[Text]:
    """Yield the table with its title and notes. `more` says how to see the rows left out."""
    (headings, *rows), dropped = lay_out(table, width, labels)
    yield Text(f"\n{table.title}", "bold")
    if table.lead:
        yield Text(_first_items(table.lead, width))
    if table.next_step:
        yield Text(table.next_step, "cyan")  # It is not wrapped, so that it can be copied.
    yield Text(headings, "bold")
    yield Text(("-" if ascii_only else "─") * max(map(cell_len, (headings, *rows))))
    yield Text("\n").join(map(Text, rows, map(row_style, table.rows)))
    if table.left_out:
        yield Text(f"and {table.left_out:,} more: {more}", "dim")
    if dropped:
        yield Text(one_line(f"A wider terminal also shows: {', '.join(dropped)}", width), "dim")
    for note in table.notes:
        yield from wrapped(note, width)
