"""The live view's main page, which divides the terminal among GPUs, charts, processes and Xids."""

from __future__ import annotations

import functools
import math
import textwrap
from collections import deque
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from gpufl.device.identity import Gpu
from gpufl.device.processes import GpuProcess
from gpufl.device.sampler import Reading, Tick, limits
from gpufl.device.xids import Xid
from gpufl.model.series import GPM, GROUPS, SERIES
from gpufl.reporters.text.layout import one_line
from gpufl.tools.monitor.formatting import (
    describe_xid,
    escape,
    format_value,
    gpu_label,
    is_throttled,
    series_title,
    throttle_reasons,
)
from gpufl.tools.monitor.tables import STATE_WIDTH, gpu_table, process_table
from gpufl.tools.monitor.terminal import Line, scrolled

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

_KEPT_XIDS = 20
_HISTORY_WIDTHS = (10, 60)
_BESIDE_HISTORY = 110  # The other columns of the GPU table take at most this width.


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


class Dashboard:
    def __init__(self, gpus: Sequence[Gpu], ascii_only: bool) -> None:
        self._gpus, self._ascii_only = gpus, ascii_only
        self.histories = list(map(History, gpus))
        self._xids: deque[Xid] = deque(maxlen=_KEPT_XIDS)
        self.processes: Sequence[GpuProcess] = ()
        self.selected = 0
        self.zoomed = False  # If so, only the selected GPU has charts, even where all would fit.
        self.has_charts = True

    def add(self, tick: Tick) -> None:
        self._xids.extend(tick.xids)
        for history, reading in zip(self.histories, tick.readings, strict=True):
            history.add(reading)
            if codes := tick.xid_codes(reading.gpu):
                history.last_xid = codes[-1]

    def lines(self, series: Sequence[str], width: int, height: int) -> list[Line]:
        table = self._gpu_lines(width, min(height, max(height // 2 + 1, 9)))
        room = height - len(table)
        xids = self._xid_lines(width, min(max(room // (6 if self.has_charts else 2), 1), room))
        room -= len(xids)
        panels = self._panel_lines(series, width, room) if self.has_charts else []
        return [*table, *panels, *self._process_lines(width, room - len(panels)), *xids]

    def _gpu_lines(self, width: int, height: int) -> list[Line]:
        least, most = _HISTORY_WIDTHS
        ticks = min(max(width - _BESIDE_HISTORY, least), most)
        charts = [
            bars(each.values["utilization"], 100, ticks, 1, self._ascii_only)[0]
            if each.latest.values.get("utilization") is not None
            else ""
            for each in self.histories
        ]
        states, styles = zip(*map(_state, self.histories), strict=True)
        readings = [each.latest for each in self.histories]
        limits = [each.limits for each in self.histories]
        headings, *rows = gpu_table(
            readings, limits, states, max(width - 2, 1), self._ascii_only, charts
        )
        marked = self.selected if len(rows) > 1 else None
        lines = [
            [("> " if at == marked else "  ", "bold"), (row, styles[at])]
            for at, row in enumerate(rows)
        ]
        if height < 2:
            return scrolled(lines, self.selected, height)
        return [[(f"  {headings}", "bold")], *scrolled(lines, self.selected, height - 1)]

    def _xid_lines(self, width: int, room: int) -> list[Line]:
        """Return the newest Xids, wrapped if there is room and otherwise cut to one line each."""
        texts = [describe_xid(xid, self._gpus) for xid in self._xids][-room:] if room else []
        lines = [part for text in texts for part in textwrap.wrap(text, width)]
        if len(lines) > room:
            lines = [one_line(text, width) for text in texts]
        return [[(line, "red")] for line in lines]

    def _panel_lines(self, series: Sequence[str], width: int, room: int) -> list[Line]:
        panels = [Panel(each, series, width, self._ascii_only) for each in self.histories]
        wanted = 1 + len(self.processes)
        least = max(panel.least_height for panel in panels)
        if self.zoomed or len(panels) * least + min(wanted, 2) > room:
            panels = [panels[self.selected]]
        # The processes get a quarter of the room, or less if that lets every series be shown.
        spare = room - len(panels) * least
        room -= min(wanted, max(min(spare, max(room // 4, 3)), 2))
        each = room // len(panels)
        return [line for panel in panels for line in panel.lines(each)] if each > 1 else []

    def _process_lines(self, width: int, room: int) -> list[Line]:
        if not self.processes:
            return [[("The driver lists no process.", "dim")]] if room > 0 else []
        if room < 2:
            return []
        # Where some must be left out, those of the selected GPU stay.
        listed, chosen = self.processes, self._gpus[self.selected]
        if len(listed) >= room:
            listed = sorted(listed, key=lambda each: each.gpu is not chosen)[: room - 1]
        headings, *rows = process_table(listed, width, self._ascii_only)
        more = f" ({len(rows)} of {len(self.processes)})" * (len(rows) < len(self.processes))
        return [[(headings, "bold"), (more, "dim")], *([(row, "")] for row in rows)]


def _state(history: History) -> tuple[str, str]:
    """Return a GPU's gravest problem, if any, and the style of its line."""
    reading = history.latest
    mask = reading.values.get("throttle_reasons")
    if reading.error:
        state, style = one_line(reading.error, 2 * STATE_WIDTH), "red"
    elif history.last_xid is not None and not is_throttled(mask):
        state, style = f"had Xid {history.last_xid}", "red"
    else:
        state, style = next(iter(throttle_reasons(mask)), ""), "yellow" * is_throttled(mask)
    return state.ljust(STATE_WIDTH), style
