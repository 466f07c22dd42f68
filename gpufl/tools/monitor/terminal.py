"""Control the terminal for the live view: set its modes, read keys, and redraw changed lines.

rich's Live is not used, since it would render and send the whole screen at each tick.
"""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import sys
import termios
import tty
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from gpufl.tools.output import write_unbuffered
from gpufl.tools.signals import handling

# A line consists of pieces of printable text, each with the name of its style.
Line = list[tuple[str, str]]

_EMPHASES = {"bold": 1, "dim": 2, "reverse": 7}
_COLOURS = {"red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}
# The view uses the alternate screen, hides the cursor, and turns off wrapping at the margin.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l"
_SIGNALS = (signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)
_KEY = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]?|\x1bO.|.", re.DOTALL)
_KEY_NAMES = {
    **dict.fromkeys(("\x1b[A", "\x1bOA"), "up"),
    **dict.fromkeys(("\x1b[B", "\x1bOB"), "down"),
    **dict.fromkeys(("\x1bOQ", "\x1b[12~"), "f2"),
    **dict.fromkeys("\r\n", "enter"),
    "\x1b": "escape",
    "\t": "tab",
}
_STDIN = 0


def scrolled(lines: list[Line], cursor: int, height: int) -> list[Line]:
    """Return as many lines as fit, centred on the cursor."""
    first = max(min(cursor - height // 2, len(lines) - height), 0)
    return lines[first : first + max(height, 0)]


class Terminal:
    """Takes over the terminal at the first draw, and leaves it alone while in the background."""

    def __init__(self) -> None:
        self._styles = _EMPHASES if os.environ.get("NO_COLOR") else _EMPHASES | _COLOURS
        self._has_keys = os.isatty(_STDIN)
        self._is_taken = False
        self._modes: list[Any] | None = None
        self._shown: list[Line | None] = []
        self._size = (0, 0)
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Terminal:
        # These signals come as bytes on a pipe, so that they are handled between two frames.
        self._signals, sender = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for end in (self._signals, sender):
            self._undo.callback(os.close, end)
        before = signal.set_wakeup_fd(sender, warn_on_full_buffer=False)
        self._undo.callback(signal.set_wakeup_fd, before)
        self._undo.enter_context(handling(_SIGNALS, lambda number: None))
        self._undo.callback(self._give_back)
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def _take(self) -> None:
        if self._has_keys:
            self._modes = self._modes or termios.tcgetattr(_STDIN)
            tty.setcbreak(_STDIN, termios.TCSANOW)
        self._is_taken, self._size = True, (0, 0)
        write_unbuffered(_ENTER)

    def _give_back(self) -> None:
        modes, was_taken = self._modes, self._is_taken
        self._modes, self._is_taken = None, False
        with contextlib.suppress(OSError, termios.error):  # After a hangup it is gone.
            if modes and _is_in_foreground():
                termios.tcsetattr(_STDIN, termios.TCSANOW, modes)
            if was_taken:
                write_unbuffered(_LEAVE)

    def size(self) -> tuple[int, int]:
        """Return the columns and lines. A serial line or a container's terminal may report 0."""
        columns, lines = os.get_terminal_size(sys.stdout.fileno())
        return columns or 80, lines or 24

    def draw(self, lines: Sequence[Line], size: tuple[int, int]) -> None:
        if not _is_in_foreground():
            return
        if not self._is_taken:
            self._take()
        width, height = size
        if size != self._size:
            self._size, self._shown = size, [None] * height
        text = ""
        for row in range(height):
            line = lines[row] if row < len(lines) else []
            if line != self._shown[row]:
                self._shown[row] = line
                text += f"\x1b[{row + 1}H{self._painted(line, width)}"
        write_unbuffered(text)

    def _painted(self, line: Line, left: int) -> str:
        pieces = []
        for text, style in line:
            if (length := cell_len(text)) > left:
                text, length = set_cell_size(text, left), left
            code = self._styles.get(style)
            pieces.append(f"\x1b[{code}m{text}\x1b[m" if code else text)
            if not (left := left - length):
                return "".join(pieces)  # Erasing the rest of a full line would erase its last cell.
        return "".join(pieces) + "\x1b[K"

    def keys(self, limit_s: float) -> list[str] | None:
        """Wait for keys. Return None at the limit, and no keys if a signal calls for a redraw."""
        listens = self._has_keys and self._is_taken
        ready = select.select([self._signals, *[_STDIN] * listens], [], [], limit_s)[0]
        if self._signals in ready:
            self._handle_signals(os.read(self._signals, 4096))
            return []
        if not ready:
            return None
        if not (typed := os.read(_STDIN, 4096)):
            return ["q"]  # The terminal is gone, so the view must end.
        return [_KEY_NAMES.get(key, key) for key in _KEY.findall(typed.decode("latin-1"))]

    def _handle_signals(self, numbers: bytes) -> None:
        self._size = (0, 0)  # Redraw all, since a terminal that shrank and grew has lost text.
        if signal.SIGTSTP in numbers:
            self._give_back()
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
        elif signal.SIGCONT in numbers:  # During SIGSTOP, the shell has restored its own modes.
            self._is_taken = False


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stdout.fileno()) == os.getpgrp()
    except OSError:  # This is not the controlling terminal, so job control does not apply.
        return True
