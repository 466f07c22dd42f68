"""The live view's menu of series, and the file that keeps the choice between runs."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from gpufl.format.writing.manifest import write_json
from gpufl.model.series import DEFAULT, GPM, GROUPS, SERIES, parse_series
from gpufl.tools.monitor.terminal import Line, scrolled

_NAMES = tuple(SERIES)
_GPM_REMARK = "GPM counters, which DCGM may share"
_MOST_BYTES = 1 << 16


class Menu:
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
            names = json.loads(stream.read(_MOST_BYTES) or b"")["series"]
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
