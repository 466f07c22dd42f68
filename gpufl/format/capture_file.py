"""One process's capture file: its chunks, and what they add up to. See docs/format.md."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpufl.format.chunks import CHUNK_HEAD, MAX_CHUNK_BYTES, PREAMBLE
from gpufl.format.decoding.layout import TableLayout
from gpufl.model.blocks import in_threads
from gpufl.model.process import ProcessMetadata
from gpufl.model.rows import Rows

_LEAST_READ, _MOST_READ = 64 << 10, 16 << 20
_READ_BY_A_THREAD = 2 << 20


class Extent(NamedTuple):
    """What was read of a file, so that the same can be read again."""

    path: Path
    parts: dict[int, str]
    start: int
    end: int
    checksum: int


@dataclass(eq=False)
class CaptureFile:
    name: str
    metadata: ProcessMetadata
    layouts: dict[str, TableLayout]
    strings: list[bytes] = field(default_factory=list, repr=False)
    row_counts: dict[str, int] = field(default_factory=dict)
    tables: dict[str, Rows] = field(default_factory=dict, repr=False)  # those that are in memory
    extent: Extent | None = None  # set if some tables were left on the disk
    first_ns: int | None = None  # the earliest start of any row
    first_work_ns: int | None = None  # the same, of the work on the GPU
    devices: set[int] = field(default_factory=set)  # the ordinals that its rows name
    header_digest: bytes = b""  # Copies of one file have the same.
    note_count: int = 0
    closed: bool = False
    has_held_rows: bool = False  # its newest rows were copied out of CUPTI during a hang
    unreadable_bytes: int = 0  # at the end of the main file
    damage: list[str] = field(default_factory=list)  # a sentence for each other loss
    discarded: int = 0  # rows in the parts that --keep-last deleted
    discarded_host_rows: int = 0  # the calls and ranges among them

    @property
    def used_uuids(self) -> dict[int, str]:
        """Of the devices that its rows name, where they are known."""
        known = {each["device"]: each.get("uuid") for each in self.metadata.devices}
        return {device: uuid for device in sorted(self.devices) if (uuid := known.get(device))}

    def has_rows(self, table: str) -> bool:
        return bool(self.row_counts.get(table))


class ChunkReader:
    """Gives each chunk's table and payload, up to the first that is torn or damaged."""

    def __init__(
        self, source: int | bytes, start: int = PREAMBLE.size, end: int | None = None
    ) -> None:
        """`source` is a descriptor, or all of a file."""
        self._source = source
        # These two leave out the latest chunk, if the caller broke off at it.
        self.at, self.checksum = start, 0
        # What is appended from now on is left alone, so a fast writer cannot hold a reader.
        size = os.fstat(source).st_size if isinstance(source, int) else len(source)
        self._end = size if end is None else end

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
        if not isinstance(source := self._source, int):
            return memoryview(source)[self.at :]
        # Reads grow with what has proved sound. numpy's memory comes in huge pages.
        size = min(max(needed, _LEAST_READ, min(self.at, _MOST_READ)), self.unread_bytes)
        buffer, firsts = np.empty(size, np.uint8).data, range(0, size, _READ_BY_A_THREAD)

        def read(at: int) -> int:
            """Where the data ends, if that is within this piece."""
            piece = buffer[at : at + _READ_BY_A_THREAD]
            count = os.preadv(source, [piece], self.at + at)
            return size if count == len(piece) else at + count

        return buffer[: min(in_threads(read, firsts, len(firsts)))]


def whole_chunks(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The chunks of a file that is in memory."""
    return ((table, bytes(payload)) for table, payload in ChunkReader(data))
