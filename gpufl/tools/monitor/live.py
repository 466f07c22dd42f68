"""The live view: draw each tick, and follow the keyboard between ticks."""

from __future__ import annotations

import socket
import time
from collections.abc import Sequence

from gpufl.device.identity import Gpu
from gpufl.device.processes import ProcessWatch
from gpufl.device.sampler import Sampler, Tick
from gpufl.tools.monitor.dashboard import Dashboard
from gpufl.tools.monitor.formatting import escape, is_ascii_only
from gpufl.tools.monitor.series_menu import Menu, save_choice
from gpufl.tools.monitor.terminal import Line, Terminal

_STEPS = {"up": -1, "k": -1, "down": 1, "j": 1, "tab": 1}
_MENU_KEYS = ("s", "f2")
_LEAST_HEIGHT_FOR_FRAME = 6  # A lower window has no room for the title and the line of keys.


class LiveView:
    def __init__(
        self,
        gpus: Sequence[Gpu],
        sampler: Sampler,
        terminal: Terminal,
        interval_s: float,
        notices: Sequence[str],
    ) -> None:
        self._sampler, self._terminal, self._ascii_only = sampler, terminal, is_ascii_only()
        self._dashboard = Dashboard(gpus, self._ascii_only)
        self._processes = ProcessWatch(gpus)
        self._menu: Menu | None = None
        self._notices = list(notices)  # They are shown until the next key is pressed.
        host = escape(socket.gethostname(), self._ascii_only)
        self._about = f"  every {interval_s:g} s  {host}"
        self._clock = ""

    def __call__(self, tick: Tick) -> None:
        self._dashboard.add(tick)
        self._dashboard.processes = self._processes.latest(timeout_s=0.2)
        self._clock = time.strftime("%H:%M:%S")
        self._draw()

    def wait(self, seconds: float) -> bool:
        """Handle keys for so many seconds. Return True if the user has quit."""
        until = time.monotonic() + seconds
        while (keys := self._terminal.keys(max(until - time.monotonic(), 0))) is not None:
            for key in keys:
                if key in ("q", "Q"):
                    return True
                self._press(key)
            self._draw()
            if time.monotonic() >= until:
                break
        return False

    def _press(self, key: str) -> None:
        dashboard = self._dashboard
        self._notices.clear()
        if key in _MENU_KEYS or key == "escape":
            self._menu = None if self._menu or key == "escape" else Menu()
        elif self._menu and key in _STEPS:
            self._menu.move(_STEPS[key])
        elif self._menu:
            series = self._menu.choice_after(key, self._sampler.series)
            if series != self._sampler.series:
                self._sampler.choose(series)
                save_choice(series, self._notices.append)
        elif key in _STEPS:
            dashboard.selected = (dashboard.selected + _STEPS[key]) % len(dashboard.histories)
        elif key in ("z", "enter"):
            dashboard.zoomed = not dashboard.zoomed
        elif key == "p":
            dashboard.has_charts = not dashboard.has_charts

    def _draw(self) -> None:
        size = width, height = self._terminal.size()
        head: list[Line] = []
        foot: list[Line] = []
        if height >= _LEAST_HEIGHT_FOR_FRAME:
            title = "Series" if self._menu else "gpufl monitor"
            head = [[(title, "bold"), (f"  {self._clock}{self._about}", "dim")]]
            notices = self._notices[: height // _LEAST_HEIGHT_FOR_FRAME]
            foot = [[(escape(each, self._ascii_only), "yellow")] for each in notices]
            foot.append(self._key_line())
        room, series = height - len(head + foot), self._sampler.series
        if self._menu:
            absent = frozenset.intersection(
                *(each.latest.absent for each in self._dashboard.histories)
            )
            body = self._menu.lines(series, absent, room)
        else:
            body = self._dashboard.lines(series, width, room)
        self._terminal.draw([*head, *body, *[[]] * (room - len(body)), *foot], size)

    def _key_line(self) -> Line:
        dashboard = self._dashboard
        if self._menu:
            keys = {"s": "back", "space": "on/off", "g": "GPM on/off", "d": "default", "q": "quit"}
        else:
            keys = {
                "q": "quit",
                "s": "series",
                "p": "processes" if dashboard.has_charts else "charts",
            }
            if len(dashboard.histories) > 1:
                keys |= {"up/down": "GPU", "z": "unzoom" if dashboard.zoomed else "zoom"}
        return [span for key in keys for span in ((key, "bold"), (f" {keys[key]}   ", "dim"))]
