"""Reads all the process files of a capture, in forked workers where there are many."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path

from gpufl.errors import CaptureFormatError
from gpufl.format.capture_file import CaptureFile
from gpufl.format.file_reader import read_file
from gpufl.format.folder import NewerFormatError
from gpufl.model.workers import cores, in_processes

# Reading gives a file, or the reason why it cannot be read, or None for one of another launch.
Outcome = CaptureFile | str | None

# With workers, each file is read twice. That pays once all but the largest file amount to this.
_WORTH_WORKERS_BYTES = 16 << 20
_BYTES_AS_SLOW_AS_A_FILE = 512 << 10  # Even an empty file costs as much time as so many bytes.


def read_files(
    parts_by_path: Mapping[Path, Mapping[int, str]], launch: str | None, in_workers: bool
) -> tuple[dict[Path, Outcome], int]:
    """Return the outcome for each file, and how many workers should go on to analyze them."""
    hold = not (in_workers and _is_large(parts_by_path))
    workers = 1 if hold else cores()

    def read(path: Path) -> Outcome:
        try:
            return read_file(path, parts_by_path[path], launch, hold)
        except NewerFormatError:
            raise
        except CaptureFormatError as error:
            return str(error)

    found, paths = {}, list(parts_by_path)
    strings: dict[bytes, bytes] = {}
    previous = None
    for path, file in zip(paths, in_processes(read, paths, workers), strict=True):
        found[path] = file
        # Ranks have the same strings and layouts, and a thousand copies would add up.
        if isinstance(file, CaptureFile):
            file.strings = list(map(strings.setdefault, file.strings, file.strings))
            if previous and previous.layouts == file.layouts:
                file.layouts = previous.layouts
            previous = file
    return found, workers


def _is_large(parts_by_path: Mapping[Path, Mapping[int, str]]) -> bool:
    sizes = []
    for path, parts in parts_by_path.items():
        sizes.append(_BYTES_AS_SLOW_AS_A_FILE)
        for each in (path, *map(path.with_name, parts.values())):
            with contextlib.suppress(OSError):
                sizes[-1] += each.lstat().st_size
    return sum(sizes) - max(sizes, default=0) >= _WORTH_WORKERS_BYTES
