"""What recording and every report need to know of each stored cubin, read without numpy.

Unpacking a job's cubins takes longer than the rest of a short report. The launcher does it while
the job runs, to find their source files, and its closing summary finds the outlines ready.
"""

from __future__ import annotations

import functools
import re
import struct
from pathlib import Path
from typing import NamedTuple

from gpufl.format.cubins import matches_name, read_cubin
from gpufl.source.line_header import CompiledFile, files_in

_ELF_HEADER = struct.Struct("<40xQ12xHH")
_SECTION_HEADER = struct.Struct("<I20xQQI20x")
_LINE_SECTION = b".debug_line\0"
_CODE_SECTION = re.compile(rb"\0\.text\.([^\0]+)")
_EXTENDED_INDEX = 0xFFFF


class Outline(NamedTuple):
    is_whole: bool
    has_lines: bool
    files: list[CompiledFile]
    symbol_hashes: frozenset[int]  # A library's symbols themselves take megabytes.

    def has_section_of(self, symbol: str) -> bool:
        return hash(symbol.encode()) in self.symbol_hashes


def outline_of(cubin: Path) -> Outline:
    """Raise OSError, CaptureFormatError or one of DECODING_ERRORS if the file is of no use."""
    status = cubin.stat()
    return _outline(cubin.absolute(), (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(1024)
def _outline(cubin: Path, version: tuple[int, ...]) -> Outline:
    image = read_cubin(cubin)
    names, table = _names_and_line_table(image)
    hashes = frozenset(map(hash, _CODE_SECTION.findall(names)))
    return Outline(matches_name(cubin, image), bool(table), files_in(table), hashes)


def _names_and_line_table(image: bytes) -> tuple[bytes, bytes]:
    def read(offset: int, size: int) -> bytes:
        if offset + size > len(image):
            raise ValueError
        return image[offset : offset + size]

    headers_at, count, names_index = _ELF_HEADER.unpack(read(0, _ELF_HEADER.size))
    # The first section's header holds the numbers that are too large for the file's.
    _, _, large_count, large_index = _SECTION_HEADER.unpack(read(headers_at, _SECTION_HEADER.size))
    headers = read(headers_at, (count or large_count) * _SECTION_HEADER.size)
    names_index = large_index if names_index == _EXTENDED_INDEX else names_index
    names = read(*_SECTION_HEADER.unpack_from(headers, names_index * _SECTION_HEADER.size)[1:3])
    if _LINE_SECTION in names:
        for name_at, offset, size, _ in _SECTION_HEADER.iter_unpack(headers):
            if size and names.startswith(_LINE_SECTION, name_at):
                return names, read(offset, size)
    return names, b""
