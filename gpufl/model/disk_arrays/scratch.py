"""Temporary files without a name, which the system removes however the process ends."""

from __future__ import annotations

import contextlib
import mmap
import os
import resource
import shutil
import tempfile
import threading
import weakref
from functools import cache
from pathlib import Path

import numpy as np

from gpufl.errors import GpuflError
from gpufl.model.arrays import Array
from gpufl.model.wording import shown

_OPEN: weakref.WeakValueDictionary[int, ScratchFile] = weakref.WeakValueDictionary()


class ScratchFile:
    """So many zero bytes, which take room on the disk only once they are written."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder = folder
        with tempfile.TemporaryFile(dir=folder) as file:
            file.truncate(size)
            # A write through the mapping would end in SIGBUS on a full disk.
            mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self.mapped: Array = np.frombuffer(mapping, np.uint8)
        self.lock = threading.Lock()  # It is held to read some bytes, alter them and write them.
        _OPEN[self._descriptor] = self

    @property
    def unwritten_bytes(self) -> int:
        return max(len(self.mapped) - 512 * os.fstat(self._descriptor).st_blocks, 0)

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


def scratch_file(size: int) -> ScratchFile | None:
    """Return None if it cannot be made, or if the rest of the program could then run short.

    That is left half of the descriptors, and as much room on the disk as this file takes.
    """
    with contextlib.suppress(OSError):
        folder = scratch_folder()
        # Other threads may add files meanwhile, which this copy of the references allows.
        promised = sum(file.unwritten_bytes for each in _OPEN.valuerefs() if (file := each()))
        has_room = promised + 2 * size <= shutil.disk_usage(folder).free
        most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        if has_room and len(os.listdir("/proc/self/fd")) < most_descriptors:
            return ScratchFile(folder, size)
    return None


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
