"""Writes the cells of the page's tables, and their links to kernels, lines and the timeline.

A page can hold 100,000 cells, for which a template is too slow. The methods return HTML, so
every text must be escaped here.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from html import escape

from gpufl.model.table import UNMEASURED, Cell, Column, KernelLink, LineLink, Link
from gpufl.model.wording import clip
from gpufl.reporters.html.source_data import LONGEST_PATH
from gpufl.sections.section import Report
from gpufl.sections.summary import Summary

_DEEPEST_INDENT = 24


class Cells:
    """`listed` holds the names of the kernels that have a listing on the page."""

    def __init__(self, report: Report[Summary], listed: Collection[str]) -> None:
        self._kernel_index, self._listed = report.kernel_index, listed

    def row(self, columns: Sequence[Column], cells: Sequence[Cell]) -> str:
        return "".join(map(self._cell, columns, cells))

    def link(self, link: Link | None, text: str) -> str:
        """Return the text as a link, or bare if the page lacks the link's target."""
        target = self._target(link)
        return f"<a {target}>{escape(text)}</a>" if target else escape(text)

    @staticmethod
    def meter(fraction: float, kind: str = "") -> str:
        bar = f'<i style="width:{100 * fraction:.1f}%"></i>'
        return f'<span class="meter {escape(kind)}" aria-hidden="true">{bar}</span>'

    def _target(self, link: Link | None) -> str | None:
        """Return the attributes of a link. script/main.js makes its address from the data."""
        if link is None:
            return None
        if isinstance(link, KernelLink):
            if (index := self._kernel_index.get(link.name)) is None:
                return None
            return f'href="#kernels" data-go="kernel" data-kernel="{index}"'
        if isinstance(link, LineLink):
            if link.kernel not in self._listed:
                return None
            return (
                f'href="#source" data-go="source" data-kernel="{self._kernel_index[link.kernel]}" '
                f'data-file="{escape(clip(link.file, LONGEST_PATH))}" data-line="{link.line:d}"'
            )
        return (
            f'href="#timeline" data-go="time" data-process="{link.process:d}" '
            f'data-start="{link.start_ns:d}" data-duration="{link.duration_ns:d}"'
        )

    def _cell(self, column: Column, cell: Cell) -> str:
        if cell.depth:
            depth = f'style="--depth:{min(cell.depth - 1, _DEEPEST_INDENT)}"'
            name = escape(cell.short or "")
            return f'<td class="name step" {depth} data-depth="{cell.depth}">{name}</td>'
        style: str = "figure" if column.is_figure else column.style
        style += " none" if cell == UNMEASURED else ""
        value = "" if cell.value is None else f' data-value="{cell.value}"'
        bar = self.meter(cell.value) if column.style == "share" and cell.value is not None else ""
        text = self.link(cell.link, clip(cell.text)) if cell.link else escape(clip(cell.text))
        return f'<td class="{style}" data-label="{escape(column.heading)}"{value}>{bar}{text}</td>'
