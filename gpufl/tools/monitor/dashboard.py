"""The live view's main page, which divides the terminal among GPUs, charts, processes and Xids."""

from __future__ import annotations

import textwrap
from collections import deque
from collections.abc import Sequence

from gpufl.device.identity import Gpu
from gpufl.device.processes import GpuProcess
from gpufl.device.sampler import Tick
from gpufl.device.xids import Xid
from gpufl.reporters.text.layout import one_line
from gpufl.tools.monitor.charts import History, Panel, bars
from gpufl.tools.monitor.formatting import describe_xid, is_throttled, throttle_reasons
from gpufl.tools.monitor.tables import STATE_WIDTH, gpu_table, process_table
from gpufl.tools.monitor.terminal import Line, scrolled

_KEPT_XIDS = 20
_HISTORY_WIDTHS = (10, 60)
_BESIDE_HISTORY = 110  # The other columns of the GPU table take at most this width.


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
