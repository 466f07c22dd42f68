"""Temporary files without a name, which the system removes however the process ends."""

from __future__ import annotations

import mmap
import os
import resource
import tempfile
import threading
import weakref
from functools import cache
from pathlib import Path

import numpy as np

from gpufl.errors import GpuflError
from gpufl.model.arrays import Array
from gpufl.model.wording import shown

_OPEN: weakref.WeakSet[ScratchFile] = weakref.WeakSet()


class ScratchFile:
    """So many zero bytes, which take room on the disk only once they are written."""

    def __init__(self, size: int) -> None:
        self._folder = scratch_folder()
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                file.truncate(size)
                # A write through the mapping would end in SIGBUS on a full disk.
                mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
                self._descriptor = os.dup(file.fileno())
        except OSError as error:
            raise self._failure(error) from None
        weakref.finalize(self, os.close, self._descriptor)
        self.mapped: Array = np.frombuffer(mapping, np.uint8)
        self.lock = threading.Lock()  # It is held to read some bytes, alter them and write them.
        _OPEN.add(self)

    def read(self, offset: int, size: int) -> bytes:
        try:
            return os.pread(self._descriptor, size, offset)
        except OSError as error:
            raise self._failure(error) from None

    def write(self, offset: int, values: Array) -> None:
        left = values.view(np.uint8).data
        try:
            while left:
                written = os.pwrite(self._descriptor, left, offset)
                left, offset = left[written:], offset + written
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> GpuflError:
        return GpuflError(
            "The rows of so large a capture are kept in temporary files, which cannot be stored in "
            f"{shown(self._folder)}: {error.strerror}. Set TMPDIR to a folder on a disk that has "
            "room for five times the capture."
        )


def can_open_more() -> bool:
    """A file takes two descriptors, and half of them are left to the rest of the program."""
    return 4 * len(_OPEN) < resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def scratch_folder() -> Path:
    """Return the first of the usual folders that is on a disk. /tmp is often kept in memory."""
    return _first_on_disk(os.environ.get("TMPDIR") or "/tmp", "/var/tmp", "~/.cache")


@cache
def _first_on_disk(*names: str) -> Path:
    import psutil  # Only a large capture needs it.

    kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}

    def is_in_memory(folder: Path) -> bool:
        mounts = (kinds[each] for each in (folder, *folder.parents) if each in kinds)
        return next(mounts, None) in ("tmpfs", "ramfs")

    folders = [Path(os.path.realpath(os.path.expanduser(name))) for name in names]
    writable = [each for each in folders if os.access(each, os.W_OK)]
    return min(writable or folders, key=is_in_memory)
