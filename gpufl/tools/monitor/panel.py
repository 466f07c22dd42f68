"""One GPU's charts, in as many lines as there is room for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from gpufl.model.series import GPM, GROUPS, SERIES
from gpufl.tools.monitor import words
from gpufl.tools.monitor.charts import MOST_ROWS, bars
from gpufl.tools.monitor.history import History
from gpufl.tools.monitor.screen import Line

_MAIN = ("utilization", *GPM, "memory_used", "power", "temperature")  # first to get a tall chart
_NEXT = ("sm_clock", "throttle_reasons", *GROUPS["pcie"], *GROUPS["nvlink"])
_ORDER = tuple(dict.fromkeys((*_MAIN, *_NEXT, *SERIES)))
# These are told in the title of another chart, when that is on.
_COMPANIONS = {"memory_used": ("memory_free", "free"), "power": ("power_limit", "limit")}
_COLOURS = {"%": "green", "MiB": "blue", "W": "magenta", "C": "yellow", "mask": "red"}
_GUTTER = 2
_LEAST_CELL, _MOST_COLUMNS = 38, 4
_CAPTION = 21  # what stands left of a chart of one line


class Panel:
    def __init__(
        self, history: History, series: Sequence[str], width: int, ascii_only: bool
    ) -> None:
        self._history, self._width, self._ascii_only = history, width, ascii_only
        self._series = [name for name in series if name not in history.latest.absent]
        told = [_COMPANIONS[name][0] for name in self._series if name in _COMPANIONS]
        self._charted = [name for name in _ORDER if name in self._series and name not in told]
        fitting = (width + _GUTTER) // (_LEAST_CELL + _GUTTER)
        self._columns = max(min(fitting, _MOST_COLUMNS, len(self._charted)), 1)

    def _rows(self, names: Sequence[str]) -> int:
        return math.ceil(len(names) / self._columns)

    @property
    def least_height(self) -> int:
        """That shows every series."""
        return 1 + self._rows(self._charted)

    def lines(self, height: int) -> list[Line]:
        room, every = height - 1, self._charted
        main_rows = self._rows([name for name in every if name in _MAIN])
        if 5 * self._rows(every) <= room:
            tall = every
        elif main_rows + self._rows(every) <= room:
            tall = every[: main_rows * self._columns]
        else:
            tall = []
        flat = every[len(tall) :]
        lines = [self._rule()]
        if tall:
            each, spare = divmod(room - self._rows(flat), self._rows(tall))
            for row, (names, width) in enumerate(self._grid(tall)):
                rows = min(each - 1 + (row < spare), MOST_ROWS)
                lines += _side_by_side([self._tall(name, width, rows) for name in names])
        for names, width in self._grid(flat):
            lines += _side_by_side([[self._flat(name, width)] for name in names])
        if len(lines) > height > 2:
            hidden = len(every) - (height - 2) * self._columns
            lines[height - 1] = [(f"{hidden} more series need a larger window", "dim")]
        return lines[:height]

    def _grid(self, names: Sequence[str]) -> Iterator[tuple[Sequence[str], int]]:
        width = max((self._width + _GUTTER) // self._columns - _GUTTER, 1)
        for at in range(0, len(names), self._columns):
            yield names[at : at + self._columns], width

    def _rule(self) -> Line:
        reading, dash = self._history.latest, "-" if self._ascii_only else "─"
        name = words.foreign(reading.gpu.name or "", self._ascii_only)
        line = [(f"{dash * 2} ", "dim"), (f"GPU {words.label(reading.gpu)} ", "bold")]
        mask = reading.values.get("throttle_reasons")
        trouble = [(f"{reading.error} ", "red")] if reading.error else []
        if reasons := ", ".join(words.reasons(mask)):
            trouble.append((f"({reasons}) ", "yellow" if words.is_slowed(mask) else "dim"))
        left = self._width - sum(len(text) for text, _ in line + trouble)
        if name and cell_len(name) < left:
            line.append((f"{name} ", ""))
            left -= cell_len(name) + 1
        return [*line, *trouble, (dash * left, "dim")]

    def _value(self, name: str) -> str:
        return words.value(name, self._history.latest.values.get(name))

    def _bars(self, name: str, width: int, rows: int) -> list[Line]:
        values, top = self._history.values[name], self._history.top(name, width)
        colour = _COLOURS.get(SERIES[name].unit, "cyan")
        if name == "throttle_reasons" and not self._history.peak(name, width):
            colour = "dim"
        return [[(row, colour)] for row in bars(values, top, width, rows, self._ascii_only)]

    def _tall(self, name: str, width: int, rows: int) -> list[Line]:
        title, value, aside = f"{words.title(name)} ", self._value(name), ""
        companion, word = _COMPANIONS.get(name, ("", ""))
        if companion in self._series:
            aside = f"{word} {self._value(companion)}"
        elif name not in ("throttle_reasons", "energy"):
            peak = self._history.peak(name, width)
            aside = f"peak {words.value(name, peak)}" if peak else ""
        left = width - len(title + value)
        aside = aside if len(aside) < left else ""
        caption = [(title, ""), (value, "bold"), (aside.rjust(left), "dim")]
        return [caption, *self._bars(name, width, rows)]

    def _flat(self, name: str, width: int) -> Line:
        title = words.title(name)
        value = f" {self._value(name)}".rjust(min(_CAPTION, width) - len(title))
        left = width - len(title + value) - 1
        chart = self._bars(name, left, 1)[0] if left > 0 else []
        return [(title, ""), (value, "bold"), (" ", ""), *chart]


def _side_by_side(cells: Sequence[Sequence[Line]]) -> list[Line]:
    gutter = (" " * _GUTTER, "")
    return [
        [span for part in parts for span in (gutter, *part)][1:]
        for parts in zip(*cells, strict=True)
    ]
