"""The live view's series menu."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gpufl.model.series import DEFAULT, GPM, SERIES
from gpufl.tools.monitor.screen import Line, scrolled

_NAMES = tuple(SERIES)
_GPM_REMARK = "GPM counters, which DCGM may share"


class Menu:
    def __init__(self) -> None:
        self._cursor = 0

    def move(self, step: int) -> None:
        self._cursor = (self._cursor + step) % len(_NAMES)

    def choice_after(self, key: str, series: Sequence[str]) -> tuple[str, ...]:
        chosen = set(series)
        if key in (" ", "enter"):
            chosen ^= {_NAMES[self._cursor]}
        elif key == "g":
            chosen = chosen | set(GPM) if chosen.isdisjoint(GPM) else chosen - set(GPM)
        elif key == "d":
            chosen = set(DEFAULT)
        return tuple(name for name in _NAMES if name in chosen)

    def lines(self, series: Sequence[str], absent: Collection[str], height: int) -> list[Line]:
        """`absent` are those that no GPU has."""
        lines: list[Line] = []
        for at, name in enumerate(_NAMES):
            here = at == self._cursor
            box = f"{'>' if here else ' '} [{'x' if name in series else ' '}]"
            remark = "not supported here" if name in absent else _GPM_REMARK * (name in GPM)
            entry = f"{box} {SERIES[name].title:<18}"
            lines.append([(entry, "reverse" * here), (f"  {name:<18}  {remark}", "dim")])
        return scrolled(lines, self._cursor, height)
