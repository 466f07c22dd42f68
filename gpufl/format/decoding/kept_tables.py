"""Keeps the decoded tables of a job's ranks in a temporary file, from one read to the next.

Most of the time in which a small rank is decoded goes to its many chunks, and loading its tables
takes a fraction of that. If the temporary file fails, the rank is simply decoded again.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np

from gpufl.errors import GpuflError
from gpufl.format.capture_file import Slot
from gpufl.model.disk_arrays import is_long
from gpufl.model.disk_arrays.scratch import scratch_file
from gpufl.model.rows import Rows

_LARGEST_FILE, _MOST_BYTES = 16 << 20, 2 << 30  # These limits are on the capture's own files.
_GROWTH = 3  # A slot is so many times its file. What it leaves unused takes no room.
_SIZE_BYTES = 8  # A slot begins with the size of what it holds, or 0.


def make_slots(file_sizes: Mapping[Path, int]) -> dict[Path, Slot]:
    """Give a slot to each of the first files that are small."""
    small = {path: size for path, size in file_sizes.items() if size <= _LARGEST_FILE}
    totals = zip(small.items(), accumulate(small.values()), strict=True)
    sizes = {path: _GROWTH * n for (path, n), total in totals if total <= _MOST_BYTES}
    if not sizes or not (scratch := scratch_file(sum(sizes.values()))):
        return {}
    offsets = accumulate([0, *sizes.values()])
    return {path: Slot(scratch, next(offsets), size) for path, size in sizes.items()}


def store_tables(slot: Slot, tables: dict[str, Rows]) -> None:
    if any(is_long(len(rows)) for rows in tables.values()):
        return
    data = np.frombuffer(pickle.dumps(tables, pickle.HIGHEST_PROTOCOL), np.uint8)
    if _SIZE_BYTES + len(data) <= slot.size:
        with contextlib.suppress(GpuflError):
            slot.file.write(slot.offset + _SIZE_BYTES, data)
            slot.file.write(slot.offset, np.array([len(data)], "<i8"))


def load_tables(slot: Slot) -> dict[str, Rows] | None:
    """Return None if none have been stored."""
    size = int.from_bytes(slot.file.read(slot.offset, _SIZE_BYTES), "little")
    return pickle.loads(slot.file.read(slot.offset + _SIZE_BYTES, size)) if size else None
