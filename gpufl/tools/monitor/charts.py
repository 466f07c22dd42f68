"""Draw the recent values of one GPU's series as bar charts, for the live view."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from gpufl.device.identity import Gpu
from gpufl.device.sampler import Reading, limits
from gpufl.model.series import GPM, GROUPS, SERIES
from gpufl.tools.monitor.formatting import (
    escape,
    format_value,
    gpu_label,
    is_throttled,
    series_title,
    throttle_reasons,
)
from gpufl.tools.monitor.terminal import Line

# A cell is filled in eighths. The key says whether the terminal takes only ASCII.
_EIGHTHS = {False: " ▁▂▃▄▅▆▇█", True: " ...:::##"}
_GAP = 255  # This level stands for a tick that has no value.
_MOST_ROWS = 12
_KEPT_TICKS = 500  # No chart is this wide.
# A link's chart is scaled to its peak, but to at least this, so idle traffic does not fill it.
_LEAST_RATE = 2**30

# The main series are the first to get a tall chart.
_MAIN = ("utilization", *GPM, "memory_used", "power", "temperature")
_NEXT = ("sm_clock", "throttle_reasons", *GROUPS["pcie"], *GROUPS["nvlink"])
_ORDER = tuple(dict.fromkeys((*_MAIN, *_NEXT, *SERIES)))
# While one of these series is on, its companion is shown in its caption and gets no chart.
_COMPANIONS = {"memory_used": ("memory_free", "free"), "power": ("power_limit", "limit")}
_COLOURS = {"%": "green", "MiB": "blue", "W": "magenta", "C": "yellow", "mask": "red"}
_GUTTER = 2
_LEAST_CHART_WIDTH, _MOST_COLUMNS = 38, 4
_CAPTION_WIDTH = 21  # A one-line chart has a caption of this width on its left.


def bars(
    values: Sequence[float | None], top: float, width: int, height: int, ascii_only: bool
) -> list[str]:
    """Return a chart's rows, from the top. Zero draws as `_`, and a missing value as a blank."""
    most = 8 * height
    scale = most / top
    # With a byte for each level, str.translate() draws a whole row in one call.
    levels = bytes(
        [
            _GAP if value is None else most if value >= top else int(value * scale + 0.5)
            for value in values[-width:]
        ]
    )
    text = levels.rjust(width, bytes([_GAP])).decode("latin-1")
    return [text.translate(_glyphs(row, ascii_only)) for row in reversed(range(height))]


@functools.cache
def _glyphs(row: int, ascii_only: bool) -> str:
    """Return the character for each level in this row. Row 0 is the bottom one."""
    glyphs = [_EIGHTHS[ascii_only][min(max(level - 8 * row, 0), 8)] for level in range(_GAP)]
    return "".join([" " if row else "_", *glyphs[1:], " "])


class History:
    """The recent values of each series of one GPU."""

    def __init__(self, gpu: Gpu) -> None:
        self.limits = limits(gpu)
        self.latest = Reading(gpu, 0, {})
        self.values: dict[str, list[float | None]] = {name: [] for name in SERIES}
        self.last_xid: int | None = None

    def add(self, reading: Reading) -> None:
        self.latest = reading
        charted = dict(reading.values)
        if (mask := charted.get("throttle_reasons")) is not None:
            charted["throttle_reasons"] = is_throttled(mask)
        # A series that is off gets gaps, so that all charts keep one time axis.
        for name, values in self.values.items():
            values.append(charted.get(name))
            if len(values) > 2 * _KEPT_TICKS:
                del values[:_KEPT_TICKS]

    def peak(self, name: str, ticks: int) -> float:
        return max(filter(None, self.values[name][-ticks:]), default=0)

    def top(self, name: str, ticks: int) -> float:
        """Return the value at the top of a chart that shows so many ticks."""
        unit = SERIES[name].unit
        if unit in ("%", "C"):
            return 100
        known = {
            "memory_used": self.limits.memory_total_mib,
            "memory_free": self.limits.memory_total_mib,
            "power": self.latest.values.get("power_limit"),
            "sm_clock": self.limits.max_sm_clock_mhz,
            "memory_clock": self.limits.max_memory_clock_mhz,
        }.get(name)
        return known or max(self.peak(name, ticks), _LEAST_RATE if unit == "B/s" else 1)


class Panel:
    """One GPU's charts in a grid: as many tall ones as fit, and one line for each of the rest."""

    def __init__(
        self, history: History, series: Sequence[str], width: int, ascii_only: bool
    ) -> None:
        self._history, self._width, self._ascii_only = history, width, ascii_only
        self._series = [name for name in series if name not in history.latest.absent]
        in_captions = [_COMPANIONS[name][0] for name in self._series if name in _COMPANIONS]
        self._charted = [
            name for name in _ORDER if name in self._series and name not in in_captions
        ]
        fitting = (width + _GUTTER) // (_LEAST_CHART_WIDTH + _GUTTER)
        self._columns = max(min(fitting, _MOST_COLUMNS, len(self._charted)), 1)

    def _rows(self, names: Sequence[str]) -> int:
        return math.ceil(len(names) / self._columns)

    @property
    def least_height(self) -> int:
        """The fewest lines that show every series."""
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
        lines = [self._heading()]
        if tall:
            each, spare = divmod(room - self._rows(flat), self._rows(tall))
            for row, (names, width) in enumerate(self._grid(tall)):
                rows = min(each - 1 + (row < spare), _MOST_ROWS)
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

    def _heading(self) -> Line:
        reading, dash = self._history.latest, "-" if self._ascii_only else "─"
        name = escape(reading.gpu.name or "", self._ascii_only)
        line = [(f"{dash * 2} ", "dim"), (f"GPU {gpu_label(reading.gpu)} ", "bold")]
        mask = reading.values.get("throttle_reasons")
        trouble = [(f"{reading.error} ", "red")] if reading.error else []
        if reasons := ", ".join(throttle_reasons(mask)):
            trouble.append((f"({reasons}) ", "yellow" if is_throttled(mask) else "dim"))
        left = self._width - sum(len(text) for text, _ in line + trouble)
        if name and cell_len(name) < left:
            line.append((f"{name} ", ""))
            left -= cell_len(name) + 1
        return [*line, *trouble, (dash * left, "dim")]

    def _value(self, name: str) -> str:
        return format_value(name, self._history.latest.values.get(name))

    def _bars(self, name: str, width: int, rows: int) -> list[Line]:
        values, top = self._history.values[name], self._history.top(name, width)
        colour = _COLOURS.get(SERIES[name].unit, "cyan")
        if name == "throttle_reasons" and not self._history.peak(name, width):
            colour = "dim"
        return [[(row, colour)] for row in bars(values, top, width, rows, self._ascii_only)]

    def _tall(self, name: str, width: int, rows: int) -> list[Line]:
        title, value, aside = f"{series_title(name)} ", self._value(name), ""
        companion, word = _COMPANIONS.get(name, ("", ""))
        if companion in self._series:
            aside = f"{word} {self._value(companion)}"
        elif name not in ("throttle_reasons", "energy"):
            peak = self._history.peak(name, width)
            aside = f"peak {format_value(name, peak)}" if peak else ""
        left = width - len(title + value)
        aside = aside if len(aside) < left else ""
        caption = [(title, ""), (value, "bold"), (aside.rjust(left), "dim")]
        return [caption, *self._bars(name, width, rows)]

    def _flat(self, name: str, width: int) -> Line:
        title = series_title(name)
        value = f" {self._value(name)}".rjust(min(_CAPTION_WIDTH, width) - len(title))
        left = width - len(title + value) - 1
        chart = self._bars(name, left, 1)[0] if left > 0 else []
        return [(title, ""), (value, "bold"), (" ", ""), *chart]


def _side_by_side(cells: Sequence[Sequence[Line]]) -> list[Line]:
    gutter = (" " * _GUTTER, "")
    return [
        [span for part in parts for span in (gutter, *part)][1:]
        for parts in zip(*cells, strict=True)
    ]
