"""How every report words numbers and users' text. A value that was not measured is a dash."""

from __future__ import annotations

import os
import re

from gpufl.model.names import short_names as shortening
from gpufl.model.series import reasons_in

# A sentence quotes what the user should type or look for in backticks, and Markdown and HTML set
# that as code. Only these quotations count, since the backticks of users' own text must stay.
_FIRST_WORDS = "gpufl|nvidia-smi|dmesg|chmod|pip|touch|--source-dir|-g1?|if tensor"
QUOTED_CODE = re.compile(f"`((?:{_FIRST_WORDS})(?: [^`]+)?)`")


def printable(text: str) -> str:
    """Show control characters as escapes, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shown(path: os.PathLike[str] | str) -> str:
    """Return a path for a message, with escapes for the bytes that are not UTF-8."""
    try:
        return os.fsencode(path).decode("utf-8", "backslashreplace")
    except UnicodeError:
        return ascii(str(path))[1:-1]


def clip(text: str, limit: int = 160) -> str:
    """Return the text printable, and cut off with an ellipsis at `limit` characters."""
    shown = printable(text[: limit + 1])
    return shown if len(shown) <= limit else f"{shown[: limit - 1]}…"


def file_and_line(path: str, line: int) -> str:
    return f"{printable(path.rpartition('/')[2])}:{line}"


def short_names(names: list[str], limit: int = shortening.LIMIT) -> dict[str, str]:
    """Return a distinct, printable label of at most `limit` characters for each kernel name."""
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


def compact(count: int) -> str:
    """Return a count in about five characters, such as 9,999 or 41.9M."""
    if count < 10_000:
        return number(count)
    power = min((len(str(count)) - 1) // 3, 6)
    scaled = count / 1000**power
    return f"{scaled:.{1 if scaled < 99.95 else 0}f}{' kMGTPE'[power]}"


def ratio(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else part / whole


def per_second(amount: int | None, nanoseconds: int | None) -> float | None:
    return ratio(amount * 1e9, nanoseconds) if amount else None


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def share(part: float | None, whole: float) -> str:
    return percent(ratio(part, whole))


def instant(nanoseconds: float) -> str:
    """Return a time since the capture's origin, written as --from and --to take it."""
    return f"{nanoseconds / 1e9:.6f}s"


def flop_rate(rate: float) -> str:
    return f"{rate / 1e12:,.1f} TFLOP/s" if rate >= 1e12 else f"{rate / 1e9:,.1f} GFLOP/s"


def bandwidth(bytes_per_second: float) -> str:
    if bytes_per_second < 1e9:
        return reading(bytes_per_second, "B/s")
    return f"{bytes_per_second / 1e9:,.1f} GB/s"


def reading(value: float | None, unit: str) -> str:
    """Return a telemetry value in the unit of its series."""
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
