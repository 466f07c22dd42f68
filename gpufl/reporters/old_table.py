"""The values of a table and their wording, for the page, the notebook and Markdown alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gpufl.model.series import SERIES
from gpufl.model.wording import duration, number, printable, reading, size

LONGEST_NAME = 160
_PATH_STEPS_SHOWN = 4


def clip(text: str, limit: int = LONGEST_NAME) -> str:
    """Printable, and at most `limit` characters long."""
    shown = printable(text[: limit + 1])
    return shown if len(shown) <= limit else f"{shown[: limit - 1]}…"


def percent(fraction: float) -> str:
    return f"{fraction:.1%}"


def ratio(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else part / whole


def per_second(amount: int | None, nanoseconds: int | None) -> float | None:
    return ratio(amount * 1e9, nanoseconds) if amount else None


def place(location: dict[str, Any]) -> str:
    return f"{clip(location['file'].rsplit('/', 1)[-1], 80)}:{location['line']}"


def _path(names: Sequence[str]) -> str:
    steps = [clip(name, 80) for name in names[-_PATH_STEPS_SHOWN:]]
    return " / ".join(["…"] * (len(names) > len(steps)) + steps)


def _large(count: int) -> str:
    for unit, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if count >= unit:
            return f"{count / unit:,.1f}{suffix}"
    return number(count)


def _flops(rate: float) -> str:
    return f"{rate / 1e12:,.1f} TFLOP/s" if rate >= 1e12 else f"{rate / 1e9:,.1f} GFLOP/s"


_WORDS: dict[str, Callable[[Any], str]] = {"text": clip, "name": clip, "path": _path}
_FIGURES: dict[str, Callable[[Any], str]] = {
    "id": str,
    **{each.unit: partial(reading, unit=each.unit) for each in SERIES.values()},
    "reading": str,  # already worded, in a column of several units
    "number": number,
    "large": _large,
    "decimal": "{:.1f}".format,
    "duration": duration,
    "instant": lambda nanoseconds: f"{nanoseconds / 1e9:.6f} s",
    "size": size,
    "percent": percent,
    "share": percent,  # of a whole, which the page also draws as a bar
    "flops": _flops,
    "bandwidth": lambda rate: f"{rate / 1e9:,.1f} GB/s",
}


@dataclass
class Column:
    heading: str
    kind: str

    @property
    def is_figure(self) -> bool:
        return self.kind in _FIGURES

    def word(self, value: Any) -> str:
        return "-" if value is None else (_FIGURES.get(self.kind) or _WORDS[self.kind])(value)


@dataclass
class Table:
    title: str
    columns: list[Column]
    rows: list[list[Any]]
    left_out: int
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.rows)


def tabulate(
    title: str, items: Sequence[Any] | None, top: int, *columns: tuple[str, str, Any]
) -> Table:
    """A row for each of the first `top` items; 0 means all.

    A column is a heading, a kind, and a key or function of an item. One of nulls is dropped.
    """
    shown = (items or ())[: top or None]
    kept, values = [], []
    for heading, kind, source in columns:
        cells = [source(item) if callable(source) else item.get(source) for item in shown]
        if any(cell is not None for cell in cells):
            kept.append(Column(heading, kind))
            values.append(cells)
    rows = [list(row) for row in zip(*values, strict=True)]
    return Table(title, kept, rows, len(items or ()) - len(shown))
