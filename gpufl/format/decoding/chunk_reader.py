"""Reads the chunks of a binary file, and checks each one's CRC. See docs/format.md."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gpufl.errors import CaptureFormatError
from gpufl.format.chunks import CHUNK_HEAD, MAX_CHUNK_BYTES, PREAMBLE
from gpufl.format.folder import USE_ORIGINAL
from gpufl.format.metadata import InvalidError
from gpufl.model.blocks import in_threads
from gpufl.model.wording import shown

_LEAST_READ_BYTES, _MOST_READ_BYTES = 64 << 10, 16 << 20
_BYTES_PER_THREAD = 2 << 20


class ChunkReader:
    """Yields each chunk's table id and payload, and stops at the first torn or damaged chunk."""

    def __init__(self, stream: BinaryIO, end: int | None = None) -> None:
        """Start at the stream's position, which is not moved."""
        self._descriptor = stream.fileno()
        # These cover the chunks that the caller has gone past, and so not one that it stopped at.
        self.at, self.checksum = stream.tell(), 0
        # Whatever is appended from now on is ignored, or a fast writer could keep a reader going.
        self._end = os.fstat(self._descriptor).st_size if end is None else end

    @property
    def unread_bytes(self) -> int:
        return max(self._end - self.at, 0)

    def __iter__(self) -> Iterator[tuple[int, memoryview]]:
        needed = CHUNK_HEAD.size
        while needed <= self.unread_bytes and len(ahead := self._read(needed)) >= needed:
            at, needed, available = 0, CHUNK_HEAD.size, len(ahead)
            while (payload := at + CHUNK_HEAD.size) <= available:
                crc, table, size = CHUNK_HEAD.unpack_from(ahead, at)
                if size > MAX_CHUNK_BYTES:
                    return
                if (stop := payload + size) > available:
                    needed = stop - at
                    break
                if zlib.crc32(ahead[at + 4 : stop]) != crc:
                    return
                yield table, ahead[payload:stop]
                self.checksum = hash((self.checksum, crc))
                self.at, at = self.at + stop - at, stop

    def _read(self, needed: int) -> memoryview:
        # Reads grow with the bytes that have proved sound, so a huge file of junk costs little.
        # The buffer is numpy's, because numpy asks the kernel for huge pages.
        size = min(
            max(needed, _LEAST_READ_BYTES, min(self.at, _MOST_READ_BYTES)), self.unread_bytes
        )
        buffer, firsts = np.empty(size, np.uint8).data, range(0, size, _BYTES_PER_THREAD)

        def read(at: int) -> int:
            """Read one piece. Return where the file ends if that is within it, or else `size`."""
            piece = buffer[at : at + _BYTES_PER_THREAD]
            count = os.preadv(self._descriptor, [piece], self.at + at)
            return size if count == len(piece) else at + count

        return buffer[: min(in_threads(read, firsts, len(firsts)))]


def read_version(stream: BinaryIO, magic: bytes) -> int:
    """Read the preamble, and return the format's version, or 0 for any other kind of file."""
    preamble = stream.read(PREAMBLE.size)
    is_whole = len(preamble) == PREAMBLE.size and preamble.startswith(magic)
    return int(PREAMBLE.unpack(preamble)[1]) if is_whole else 0


def first_chunk(stream: BinaryIO, wanted: int) -> bytes:
    """Read the chunk after the preamble. Raise InvalidError unless its table is `wanted`."""
    table, payload = next(iter(ChunkReader(stream)), (None, b""))
    if table != wanted:
        raise InvalidError("its first chunk is torn or missing")
    stream.seek(CHUNK_HEAD.size + len(payload), os.SEEK_CUR)
    return bytes(payload)


def damaged_header(path: Path, error: InvalidError) -> CaptureFormatError:
    return CaptureFormatError(
        f"{shown(path)} is damaged: its header cannot be read ({error}). {USE_ORIGINAL}"
    )


def whole_chunks(path: Path) -> list[tuple[int, bytes]]:
    with path.open("rb") as stream:
        stream.seek(PREAMBLE.size)
        return [(table, bytes(payload)) for table, payload in ChunkReader(stream)]
