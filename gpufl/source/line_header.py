"""Reads the headers of a cubin's DWARF line table, which name the files that were compiled.

Recording needs those names, so this module does without numpy. line_table.py decodes the rows.
"""

from __future__ import annotations

import posixpath
import re
import struct
from typing import NamedTuple

from gpufl.model.names.demangling import decode

# Decoding a damaged table can raise any of these.
DECODING_ERRORS = (IndexError, ValueError, ZeroDivisionError, struct.error)

_MAX_PATH_BYTES = 4096
_OCTAL_ESCAPE = re.compile(rb"\\([23][0-7][0-7])")  # nvcc spells bytes past ASCII like this.


class CompiledFile(NamedTuple):
    """A source file as the compiler saw it. A size or time that it did not note is 0."""

    path: str
    size: int
    mtime_s: int


class UnknownVersionError(ValueError):
    """The line table has a DWARF version that is not supported, which is the argument."""


class Reader:
    """Reads DWARF's encodings from `data`, and moves `at` past each."""

    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at = data, at

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def fixed(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values

    def number(self, signed: bool = False) -> int:
        """Read a LEB128 number."""
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) if signed and byte & 0x40 else value
        raise ValueError

    def path(self) -> str:
        start, self.at = self.at, self.data.index(0, self.at, self.at + _MAX_PATH_BYTES) + 1
        raw = self.data[start : self.at - 1]
        return decode(_OCTAL_ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), raw))


class Unit:
    """The header of one compilation's table. A linked cubin has several."""

    def __init__(self, data: bytes, start: int) -> None:
        reader = Reader(data, start)
        length, version, _, self.step = reader.fixed("<IHIB")
        if not 2 <= version <= 4:
            raise UnknownVersionError(version)
        self.end = min(start + 4 + length, len(data))
        reader.at += 2 if version == 4 else 1
        self.line_base, self.line_range, self.first_special = reader.fixed("<bBB")
        self.operands = [0, *reader.fixed(f"{self.first_special - 1}B")]
        folders = ["", *iter(reader.path, "")]
        self.files: dict[int, CompiledFile] = {}
        for number, name in enumerate(iter(reader.path, ""), 1):
            folder, mtime_s, size = reader.number(), reader.number(), reader.number()
            path = posixpath.normpath(posixpath.join(folders[folder], name))
            self.files[number] = CompiledFile(path, size, mtime_s)


def unit_starts(table: bytes) -> list[int]:
    """Return the offset of each unit's header in the line table."""
    starts, at = [], 0
    while length := int.from_bytes(table[at : at + 4], "little"):
        starts.append(at)
        at += 4 + length
    return starts


def files_in(table: bytes) -> list[CompiledFile]:
    """Return the source files that a line table names."""
    return [file for start in unit_starts(table) for file in Unit(table, start).files.values()]
