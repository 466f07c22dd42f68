"""Keeps disassembled functions in the user's cache folder, under a hash of their cubin.

The cache only saves time, so an entry that cannot be read or written counts as absent.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import tempfile
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from gpufl.errors import CaptureFormatError
from gpufl.format.folder import open_regular
from gpufl.source.nvdisasm import Instruction, is_within

MAX_CACHE_BYTES = 256 << 20
_MAX_ENTRY_BYTES = 64 << 20
_VERSION = 1  # Raise this when what an entry holds changes.
_ENTRY_OR_DRAFT = re.compile(r"[0-9a-f]{64}-\d+\.v\d+(\.\w+)?")


def digest(image: bytes) -> str:
    """Return a cubin's key. A capture's own checksum is too short, and could be forged."""
    return hashlib.sha256(image).hexdigest()


def _private_folder(captures: Sequence[Path]) -> Path | None:
    """Return the cache folder, or None if a capture or another user could put entries in it."""
    root = os.environ.get("XDG_CACHE_HOME", "")
    folder = Path(root if os.path.isabs(root) else os.path.expanduser("~/.cache"), "gpufl", "sass")
    if not folder.is_absolute() or is_within(folder, captures):
        return None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    return folder if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None


class SassCache:
    """Holds an entry for each section of code that has been disassembled."""

    def __init__(self, captures: Sequence[Path]) -> None:
        self._captures = captures
        self._grew = False

    @cached_property
    def _folder(self) -> Path | None:
        return _private_folder(self._captures)

    def get(self, cubin_digest: str, section: int) -> list[Instruction] | None:
        if not self._folder:
            return None
        path = self._folder / _entry_name(cubin_digest, section)
        try:
            with open_regular(path) as stream:
                inflater = zlib.decompressobj()
                text = inflater.decompress(stream.read(_MAX_ENTRY_BYTES), _MAX_ENTRY_BYTES)
            name, rows = json.loads(text)
            if not inflater.eof or name != path.name:  # zlib verifies its checksum at the end.
                return None
            code = [Instruction(str(sass), label and str(label)) for sass, label in rows]
        except (CaptureFormatError, zlib.error, ValueError, TypeError, RecursionError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return code

    def put(self, cubin_digest: str, section: int, code: list[Instruction]) -> None:
        if not self._folder:
            return
        name = _entry_name(cubin_digest, section)
        self._grew = True
        with contextlib.suppress(OSError):
            descriptor, draft = tempfile.mkstemp(prefix=f"{name}.", dir=self._folder)
            try:
                with open(descriptor, "wb") as stream:
                    stream.write(zlib.compress(json.dumps([name, code]).encode(), 1))
                os.replace(draft, self._folder / name)  # A reader sees all of it or none.
            except OSError:
                os.unlink(draft)

    def trim(self) -> None:
        """Delete the entries that were used longest ago, down to the limit."""
        if not self._grew or not self._folder:
            return
        entries = []
        for path in self._folder.glob("*.v*"):
            with contextlib.suppress(OSError):
                if _ENTRY_OR_DRAFT.fullmatch(path.name):
                    status = path.lstat()
                    entries.append((status.st_mtime_ns, max(status.st_size, 4096), path))
        room = MAX_CACHE_BYTES
        for _, size, path in sorted(entries, reverse=True):
            if (room := room - size) < 0:
                with contextlib.suppress(OSError):
                    path.unlink()


def _entry_name(cubin_digest: str, section: int) -> str:
    return f"{cubin_digest}-{section}.v{_VERSION}"
