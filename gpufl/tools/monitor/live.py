"""The live view: draw each tick, follow the keyboard, and keep the choice of series in a file."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from gpufl.device.identity import Gpu
from gpufl.device.processes import ProcessWatch
from gpufl.device.sampler import Sampler, Tick
from gpufl.format.writing.manifest import write_json
from gpufl.model.series import DEFAULT, GPM, GROUPS, SERIES, parse_series
from gpufl.tools.monitor.dashboard import Dashboard
from gpufl.tools.monitor.formatting import escape, is_ascii_only
from gpufl.tools.monitor.terminal import Line, Terminal, scrolled

_STEPS = {"up": -1, "k": -1, "down": 1, "j": 1, "tab": 1}
_MENU_KEYS = ("s", "f2")
_LEAST_HEIGHT_FOR_FRAME = 6  # A lower window has no room for the title and the line of keys.

_NAMES = tuple(SERIES)
_GPM_REMARK = "GPM counters, which DCGM may share"
_MOST_FILE_BYTES = 1 << 16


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


class Menu:
    """The page on which series are switched on and off."""

    def __init__(self) -> None:
        self._cursor = 0

    def move(self, step: int) -> None:
        self._cursor = (self._cursor + step) % len(_NAMES)

    def choice_after(self, key: str, series: Sequence[str]) -> tuple[str, ...]:
        """Return the series that are on after this key has been pressed."""
        chosen = set(series)
        if key in (" ", "enter"):
            chosen ^= {_NAMES[self._cursor]}
        elif key == "g":
            chosen = chosen | set(GPM) if chosen.isdisjoint(GPM) else chosen - set(GPM)
        elif key == "d":
            chosen = set(DEFAULT)
        return tuple(name for name in _NAMES if name in chosen)

    def lines(self, series: Sequence[str], absent: Collection[str], height: int) -> list[Line]:
        """Draw the menu. The series in `absent` are marked, because no GPU has them."""
        lines: list[Line] = []
        for at, name in enumerate(_NAMES):
            here = at == self._cursor
            box = f"{'>' if here else ' '} [{'x' if name in series else ' '}]"
            remark = "not supported here" if name in absent else _GPM_REMARK * (name in GPM)
            entry = f"{box} {SERIES[name].title:<18}"
            lines.append([(entry, "reverse" * here), (f"  {name:<18}  {remark}", "dim")])
        return scrolled(lines, self._cursor, height)


def _file() -> Path:
    root = os.environ.get("XDG_CONFIG_HOME", "")
    folder = root if os.path.isabs(root) else os.path.expanduser("~/.config")
    return Path(folder, "gpufl", "monitor.json")


def load_choice(notify: Callable[[str], None]) -> tuple[str, ...]:
    """Return the saved series, or the default ones. Any problem is only passed to `notify`."""
    file = _file()
    try:
        # Without O_NONBLOCK, a named pipe in its place would block the start for ever.
        with open(file, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as stream:
            names = json.loads(stream.read(_MOST_FILE_BYTES) or b"")["series"]
        if not isinstance(names, list):
            raise TypeError
        known = [name for name in names if name in SERIES or name in GROUPS]
    except (FileNotFoundError, NotADirectoryError):
        return DEFAULT
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        notify(f"Showing the default series: cannot make sense of {file}.")
        return DEFAULT
    if len(known) < len(names):
        notify(f"Ignoring unknown series in {file}.")
    return parse_series(known) if known else DEFAULT


def save_choice(series: Sequence[str], notify: Callable[[str], None]) -> None:
    file = Path(os.path.realpath(_file()))  # A symbolic link into dotfiles must stay a link.
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.is_file() or not file.exists():
            write_json(file, {"series": list(series)})
        else:  # It may be /dev/null, which must not be replaced.
            notify(f"The choice is not saved (not a regular file): {file}")
    except OSError as error:
        notify(f"The choice is not saved ({error.strerror}): {file}")
