"""A series' recent values as bars, the newest on the right."""

from __future__ import annotations

import functools
from collections.abc import Sequence

_EIGHTHS = {False: " ▁▂▃▄▅▆▇█", True: " ...:::##"}
_GAP = 255  # the level of a tick that has no value
MOST_ROWS = 12


def bars(
    values: Sequence[float | None], top: float, width: int, height: int, ascii_only: bool
) -> list[str]:
    """The rows from the top down. Zero is a baseline, and a missing value is a blank."""
    most = 8 * height
    scale = most / top
    levels = bytes(
        [
            _GAP if value is None else most if value >= top else int(value * scale + 0.5)
            for value in values[-width:]
        ]
    )
    text = levels.rjust(width, bytes([_GAP])).decode("latin-1")
    return [text.translate(_glyphs(row, ascii_only)) for row in reversed(range(height))]


@functools.cache
def _glyphs(row: int, ascii_only: bool) -> str:
    """What each level shows in this row, counted from the bottom."""
    glyphs = [_EIGHTHS[ascii_only][min(max(level - 8 * row, 0), 8)] for level in range(_GAP)]
    return "".join([" " if row else "_", *glyphs[1:], " "])
