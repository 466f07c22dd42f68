"""Follows the notes of a process's file while it is written, with the standard library alone."""

from __future__ import annotations

import contextlib
import os
import zlib
from pathlib import Path

from gpufl.errors import CaptureFormatError
from gpufl.format.chunks import CHUNK_HEAD, HEADER, MAX_CHUNK_BYTES, NOTE, PREAMBLE
from gpufl.format.folder import open_regular


class GrowingFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._at = PREAMBLE.size

    def new_json(self) -> list[bytes]:
        """Return the header and the notes that have been written since the last call."""
        found = []
        with contextlib.suppress(CaptureFormatError), open_regular(self._path) as stream:
            end = os.fstat(stream.fileno()).st_size
            stream.seek(self._at)
            while len(head := stream.read(CHUNK_HEAD.size)) == CHUNK_HEAD.size:
                crc, table, size = CHUNK_HEAD.unpack(head)
                if size > MAX_CHUNK_BYTES or self._at + len(head) + size > end:
                    break
                if table in (HEADER, NOTE):
                    if zlib.crc32(payload := stream.read(size), zlib.crc32(head[4:])) != crc:
                        break
                    found.append(payload)
                self._at = stream.seek(self._at + len(head) + size)
        return found
