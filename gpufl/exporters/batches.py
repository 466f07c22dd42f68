"""Batches of rows, so that an export holds little of its output at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpufl.model.arrays import Array


def batches(text_bytes: Array, most_rows: int, most_bytes: int) -> Iterator[slice]:
    """Limits the text too, since a name that is stored once is written in each of its rows."""
    first = 0
    while first < len(text_bytes):
        sizes = np.cumsum(text_bytes[first : first + most_rows], dtype=np.int64)
        count = max(int(np.searchsorted(sizes, most_bytes, "right")), 1)
        yield slice(first, first + count)
        first += count
