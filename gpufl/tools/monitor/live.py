"""The live view: draws each tick, and follows the keys between ticks."""

from __future__ import annotations

import socket
import time
from collections.abc import Sequence

from gpufl.device.identity import Gpu
from gpufl.device.processes import ProcessWatch
from gpufl.device.sampler import Sampler
from gpufl.tools.monitor import words
from gpufl.tools.monitor.menu import Menu
from gpufl.tools.monitor.output import is_ascii_only
from gpufl.tools.monitor.remembered import remember
from gpufl.tools.monitor.screen import Line, Screen
from gpufl.tools.monitor.tick import Tick
from gpufl.tools.monitor.view import View

_STEPS = {"up": -1, "k": -1, "down": 1, "j": 1, "tab": 1}
_MENU_KEYS = ("s", "f2")
_LEAST_HEIGHT_FOR_FRAME = 6


class LiveView:
    def __init__(
        self,
        gpus: Sequence[Gpu],
        sampler: Sampler,
        screen: Screen,
        interval_s: float,
        notices: Sequence[str],
    ) -> None:
        self._sampler, self._screen, self._ascii_only = sampler, screen, is_ascii_only()
        self._view = View(gpus, self._ascii_only)
        self._processes = ProcessWatch(gpus)
        self._menu: Menu | None = None
        self._notices = list(notices)  # until the next key
        host = words.foreign(socket.gethostname(), self._ascii_only)
        self._about = f"  every {interval_s:g} s  {host}"
        self._clock = ""

    def __call__(self, tick: Tick) -> None:
        self._view.add(tick)
        self._view.processes = self._processes.latest(timeout_s=0.2)
        self._clock = time.strftime("%H:%M:%S")
        self._draw()

    def wait(self, seconds: float) -> bool:
        """True if the user has quit."""
        until = time.monotonic() + seconds
        while (keys := self._screen.keys(max(until - time.monotonic(), 0))) is not None:
            for key in keys:
                if key in ("q", "Q"):
                    return True
                self._press(key)
            self._draw()
            if time.monotonic() >= until:
                break
        return False

    def _press(self, key: str) -> None:
        view = self._view
        self._notices.clear()
        if key in _MENU_KEYS or key == "escape":
            self._menu = None if self._menu or key == "escape" else Menu()
        elif self._menu and key in _STEPS:
            self._menu.move(_STEPS[key])
        elif self._menu:
            series = self._menu.choice_after(key, self._sampler.series)
            if series != self._sampler.series:
                self._sampler.choose(series)
                remember(series, self._notices.append)
        elif key in _STEPS:
            view.selected = (view.selected + _STEPS[key]) % len(view.histories)
        elif key in ("z", "enter"):
            view.zoomed = not view.zoomed
        elif key == "p":
            view.has_charts = not view.has_charts

    def _draw(self) -> None:
        size = width, height = self._screen.size()
        head: list[Line] = []
        foot: list[Line] = []
        if height >= _LEAST_HEIGHT_FOR_FRAME:
            title = "Series" if self._menu else "gpufl monitor"
            head = [[(title, "bold"), (f"  {self._clock}{self._about}", "dim")]]
            notices = self._notices[: height // _LEAST_HEIGHT_FOR_FRAME]
            foot = [[(words.foreign(each, self._ascii_only), "yellow")] for each in notices]
            foot.append(self._key_line())
        room, series = height - len(head + foot), self._sampler.series
        if self._menu:
            absent = frozenset.intersection(*(each.latest.absent for each in self._view.histories))
            body = self._menu.lines(series, absent, room)
        else:
            body = self._view.lines(series, width, room)
        self._screen.draw([*head, *body, *[[]] * (room - len(body)), *foot], size)

    def _key_line(self) -> Line:
        view = self._view
        if self._menu:
            keys = {"s": "back", "space": "on/off", "g": "GPM on/off", "d": "default", "q": "quit"}
        else:
            keys = {"q": "quit", "s": "series", "p": "processes" if view.has_charts else "charts"}
            if len(view.histories) > 1:
                keys |= {"up/down": "GPU", "z": "unzoom" if view.zoomed else "zoom"}
        return [span for key in keys for span in ((key, "bold"), (f" {keys[key]}   ", "dim"))]
