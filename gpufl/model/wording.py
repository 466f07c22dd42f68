"""Users' text and numbers, made fit for a terminal."""

from __future__ import annotations

from gpufl.model.names import short_names as shortening
from gpufl.model.series import reasons_in


def printable(text: str) -> str:
    """Shows control characters as escapes, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def short_names(names: list[str], limit: int = shortening.LIMIT) -> dict[str, str]:
    """Distinct, printable, and of `limit` characters at most."""
    shorts = shortening.described(names)
    return shortening.fit_names({name: printable(shorts[name]) for name in shorts}, limit)


def _scaled(value: float | None, units: tuple[str, ...], step: int) -> str:
    if value is None:
        return "-"
    power = 0
    while value >= step - 0.5 and power + 1 < len(units):
        value, power = value / step, power + 1
    digits = 0 if power == 0 or value >= 99.95 else 1 if value >= 9.995 else 2
    return f"{value:,.{digits}f} {units[power]}"


def duration(nanoseconds: float | None) -> str:
    return _scaled(nanoseconds, ("ns", "us", "ms", "s"), 1000)


def size(count: float | None) -> str:
    return _scaled(count, ("B", "KiB", "MiB", "GiB", "TiB"), 1024)


def number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def share(part: float | None, whole: float) -> str:
    return "-" if part is None or not whole else f"{part / whole:.1%}"


def reading(value: float | None, unit: str) -> str:
    """A telemetry value, in the unit of its series."""
    if value is None:
        return "-"
    if unit == "mask":
        return ", ".join(reasons_in(value)) or "none"
    if unit == "MiB":
        return size(value * (1 << 20))
    if unit == "B/s":
        return _scaled(value, ("B/s", "kB/s", "MB/s", "GB/s", "TB/s"), 1000)
    if unit == "mJ":
        return _scaled(value, ("mJ", "J", "kJ", "MJ", "GJ"), 1000)
    return f"{value:.1f}%" if unit == "%" else f"{value:,.0f} {unit}"
