"""A table as plain data, and its lines at a given width."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from rich.cells import cell_len, set_cell_size

from gpufl.model.names.printed_names import short_names_in
from gpufl.model.names.short_names import cut, fit_names, short_names
from gpufl.model.wording import printable
from gpufl.reporters import old_table as cells

Entry = dict[str, Any]
Fit = Callable[[str, int], str]  # cuts a text to a width
SEE_ALL = "see `gpufl report --top 0`"

_GUTTER = "  "
_NARROWEST = 16  # of a column whose text may be cut
_NAME_WIDTHS = (38, 80)
_BESIDE_NAMES = 61  # what the kernel table's figures take


@dataclass(frozen=True)
class Column:
    heading: str
    text: bool = False  # aligned left
    elastic: bool = False  # cut to fit
    optional: bool = False  # dropped, the last first, where cutting is not enough


@dataclass
class Table:
    """Every cell is printable. A column with nothing but "-" or "" is not shown."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    left_out: int = 0
    lead: str | None = None  # a line under the title
    notes: list[str] = field(default_factory=list)


def for_terminal(shared: cells.Table, needed: int) -> Table:
    """Of a table that all formats show. Columns past the `needed` ones go if there is no room."""
    columns = [
        Column(each.heading, not each.is_figure, each.kind == "name", optional=at >= needed)
        for at, each in enumerate(shared.columns)
    ]
    rows = [list(map(cells.Column.word, shared.columns, row)) for row in shared.rows]
    return Table(shared.title, columns, rows, shared.left_out, notes=shared.notes)


class KernelLabels:
    """What kernels are called. Labels stay distinct when cut, so that --kernel can take them."""

    def __init__(self, at_width: Callable[[int], dict[str, str]], width: int) -> None:
        self._at_width = cache(at_width)
        self.labels = self._at_width(width)  # by full name
        self._names = {label: name for name, label in self.labels.items()}

    def cut(self, text: str, width: int) -> str:
        """Cuts the text of any cell."""
        name = self._names.get(text) if len(text) > width else None
        return cut(text, width) if name is None else self._at_width(width)[name]


class Report:
    """A summary, and how much of it to show."""

    def __init__(self, summary: Entry, top: int, width: int) -> None:
        self.summary, self.top, self.width = summary, top, width
        # One width for all tables, so that a kernel is called the same in each.
        self._name_width = min(max(width - _BESIDE_NAMES, _NAME_WIDTHS[0]), _NAME_WIDTHS[1])
        shorts = {name: printable(short) for name, short in short_names_in(summary).items()}
        self.kernels = KernelLabels(partial(fit_names, shorts), min(self._name_width, width - 26))
        self.several_processes = len({each["process"] for each in summary["time"] or ()}) > 1

    def name(self, name: str) -> str:
        """Returns what a kernel, a copy or a fill is called."""
        label = self.kernels.labels.get(name)
        return label or printable(short_names([name], self._name_width)[name])

    def process(self, index: int) -> str:
        process = self.summary["processes"][index]
        return f"process {process['pid']}" if process["rank"] is None else f"rank {process['rank']}"

    def device(self, entry: Entry) -> str:
        owner = f"{self.process(entry['process'])}, " if self.several_processes else ""
        return f"{owner}GPU {entry['device']}"

    def first(self, items: Sequence[Any]) -> tuple[Sequence[Any], int]:
        """Those to show, and how many that leaves."""
        shown = items[: self.top or None]
        return shown, len(items) - len(shown)


def one_line(text: str, width: int) -> str:
    return text if cell_len(text) <= width else f"{set_cell_size(text, max(width - 3, 0))}..."


def lay_out(table: Table, width: int, fit: Fit = cut) -> tuple[list[str], list[str]]:
    """The headings' line and each row's; and the headings of the columns that did not fit."""
    widths = {
        at: max(cell_len(column.heading), *(cell_len(row[at]) for row in table.rows))
        for at, column in enumerate(table.columns)
        if any(row[at] not in ("-", "") for row in table.rows) or not at
    }

    def excess(sizes: dict[int, int]) -> int:
        return sum(sizes.values()) + len(_GUTTER) * (len(sizes) - 1) - width

    # Text is cut a little before an optional column goes, and the rest of the way only after.
    elastic = {at for at in widths if table.columns[at].elastic}
    roomy = {
        at: min(size, 2 * _NARROWEST) if at in elastic else size for at, size in widths.items()
    }
    dropped = []
    for at in sorted(widths, reverse=True):
        if table.columns[at].optional and excess(roomy) > 0:
            dropped.append(table.columns[at].heading)
            del widths[at], roomy[at]
    widths = {at: min(size, width) for at, size in widths.items()}
    # Kernels' names were fitted beforehand, so they are cut last. Figures never are.
    texts = {at for at in widths if table.columns[at].text}
    for cuttable, least in ((elastic, _NARROWEST), (texts, _NARROWEST // 2)):
        while excess(widths) > 0 and (
            spare := [at for at in widths if at in cuttable and widths[at] > least]
        ):
            widths[max(spare, key=widths.__getitem__)] -= 1

    rows = ([column.heading for column in table.columns], *table.rows)
    lines = [_GUTTER.join(_cells(row, table.columns, widths, fit)).rstrip() for row in rows]
    return lines, dropped[::-1]


def _cells(
    row: Sequence[str], columns: Sequence[Column], widths: dict[int, int], fit: Fit
) -> Iterator[str]:
    for at, width in widths.items():
        text = one_line(fit(row[at], width), width)
        padding = " " * (width - cell_len(text))
        yield text + padding if columns[at].text else padding + text
