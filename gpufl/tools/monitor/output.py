"""Standard output, with no buffer: what is left in one would hold up the exit on a full pipe."""

from __future__ import annotations

import locale
import os
import select
import sys


def write(text: str) -> None:
    rest = memoryview(text.encode(sys.stdout.encoding, "backslashreplace"))
    while rest:
        try:
            rest = rest[os.write(sys.stdout.fileno(), rest) :]
        except BlockingIOError:  # another program on this terminal left it so
            select.select([], [sys.stdout], [])


def is_ascii_only() -> bool:
    """Under LC_ALL=C Python still writes UTF-8, so the locale is asked too."""
    encodings = sys.stdout.encoding, locale.nl_langinfo(locale.CODESET)
    return not all(name.lower().startswith("utf") for name in encodings)
