"""The progress of `gpufl load`: one line that is redrawn on a terminal, or plain lines."""

from __future__ import annotations

import contextlib
import os
from typing import Any, TextIO

from gpufl.model.wording import printable

_REDRAW_S = 0.2
_PLAIN_EVERY_S = 10.0
_BAR_WIDTH = 20
_CLEAR_LINE = "\r\x1b[K"


def _amount(value: float, unit: str) -> str:
    return f"{value:.1f}%" if unit == "%" else f"{value / 1e9:,.2f} GB/s"


def _rate(rate: float, unit: str | None) -> str:
    return f"{rate:,.{1 if rate >= 10 else 3}f} {unit}"


def describe_check(check: dict[str, Any]) -> str:
    words, unit = " + ".join(check["series"]), check["unit"]
    if check["measured"] is not None:
        bounds = (
            f"{key.replace('_', ' ')} {_amount(check[key], unit)}"
            for key in ("at_least", "at_most")
            if check[key] is not None
        )
        words += f" {_amount(check['measured'], unit)}, wanted {' and '.join(bounds)}"
    return f"{words}. {check['note']}" if check["note"] else words


class Progress:
    """With no stream, it shows nothing."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._is_live = bool(stream and stream.isatty() and os.environ.get("TERM") != "dumb")
        self._title, self._seconds, self._next_at = "", 0.0, 0.0
        self._unit: str | None = None
        self._skips: set[tuple[str, str]] = set()

    def begin(self, cycle: int, regime: str, seconds: float, unit: str | None) -> None:
        self._title, self._seconds, self._unit = _title(cycle, regime), seconds, unit
        self._next_at = 0.0 if self._is_live else _PLAIN_EVERY_S
        if not self._is_live:
            self._line(f"{self._title} started, for {round(seconds, 2):g} s")

    def advance(self, seconds: float, rate: float | None) -> None:
        if not self._next_at <= seconds < self._seconds:
            return
        self._next_at = seconds + (_REDRAW_S if self._is_live else _PLAIN_EVERY_S)
        state = f"{seconds:.0f} of {self._seconds:.0f} s"
        if rate is not None:
            state += f", {_rate(rate, self._unit)}"
        if self._is_live:
            bar = "#" * round(_BAR_WIDTH * seconds / self._seconds)
            line = f"{self._title} [{bar:-<{_BAR_WIDTH}}] {state}"
            self._write(_CLEAR_LINE + line[: self._columns() - 1])  # a wrapped line would stay
        else:
            self._line(f"{self._title} {state}")

    def end(self, of_ranks: list[dict[str, Any]]) -> None:
        first, several = of_ranks[0], len(of_ranks) > 1
        title = _title(first["cycle"], first["regime"])
        if first["skipped"]:
            if (first["regime"], first["skipped"]) not in self._skips:
                self._skips.add((first["regime"], first["skipped"]))
                self._line(f"{title} skipped. {first['skipped']}")
            return
        words = f"{title} done in {first['seconds']:.1f} s"
        if rates := [phase["rate"] for phase in of_ranks if phase["rate"] is not None]:
            words += f", {_rate(min(rates), first['unit'])}"
            if several:
                words += f" to {_rate(max(rates), first['unit'])} for each rank"
        self._line(words)
        for rank, phase in enumerate(of_ranks):
            for check in phase["checks"] or ():
                if rank == 0 or check["result"] == "failed":
                    where = f" on rank {rank}" if several else ""
                    self._line(f"  {check['result']}{where}: {describe_check(check)}")

    def warn(self, message: str) -> None:
        self._line(f"gpufl: warning: {message}")

    def close(self) -> None:
        if self._is_live:
            self._write(_CLEAR_LINE)
        self._stream = None

    def _columns(self) -> int:
        try:
            return (self._stream and os.get_terminal_size(self._stream.fileno()).columns) or 80
        except OSError:
            return 80

    def _line(self, text: str) -> None:
        self._write(f"{_CLEAR_LINE * self._is_live}{printable(text)}\n")

    def _write(self, text: str) -> None:
        # A terminal that has gone is no reason to lose the results.
        if stream := self._stream:
            with contextlib.suppress(OSError):
                stream.write(text)
                stream.flush()


def _title(cycle: int, regime: str) -> str:
    return f"cycle {cycle}  {regime:<9}"
