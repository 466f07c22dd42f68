"""Reads the build id and the symbol table of an executable or a shared library.

addr2line cannot stand in for this. Where a function has no symbol, it names the one before it.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from gpufl.model.arrays import Array
from gpufl.source.cubin import IDENTITY, SECTION, SYMBOL

_HEADER = struct.Struct("<6s34xQ12xHH")
_NOTE = struct.Struct("<III")
_SYMTAB, _NOTES, _DYNSYM = 2, 7, 11  # These are types of sections.
_FUNC, _BUILD_ID = 2, 3
_MOST_TABLE_BYTES = 256 << 20
_MOST_SYMBOL_BYTES = 16 << 10


class ObjectFile:
    """Raises ValueError if the file is damaged, and OSError if it cannot be read."""

    def __init__(self, stream: BinaryIO) -> None:
        self._descriptor = stream.fileno()
        identity, table_at, count, names = _HEADER.unpack(self._read(0, _HEADER.size))
        if identity != IDENTITY or names >= count:
            raise ValueError("it has no table of sections")
        self._sections = np.frombuffer(self._read(table_at, count * SECTION.itemsize), SECTION)
        self._section_names = self._section(names)

    def _read(self, offset: int, size: int) -> bytes:
        if size > _MOST_TABLE_BYTES or offset + size > os.fstat(self._descriptor).st_size:
            raise ValueError("it is cut short or too large")
        return os.pread(self._descriptor, size, offset).ljust(size, b"\0")

    def _section(self, index: int) -> bytes:
        return self._read(int(self._sections["offset"][index]), int(self._sections["size"][index]))

    def _of_type(self, kind: int) -> list[int]:
        return list(np.flatnonzero(self._sections["type"] == kind).tolist())

    @property
    def build_id(self) -> str:
        """The id in hex, or an empty string if the linker wrote none."""
        for notes in map(self._section, self._of_type(_NOTES)):
            at = 0
            while at + _NOTE.size <= len(notes):
                name_bytes, value_bytes, kind = _NOTE.unpack_from(notes, at)
                name_at = at + _NOTE.size
                value_at = name_at + (name_bytes + 3 & ~3)
                if kind == _BUILD_ID and notes[name_at:value_at] == b"GNU\0":
                    return notes[value_at : value_at + value_bytes].hex()
                at = value_at + (value_bytes + 3 & ~3)
        return ""

    @property
    def has_debug_information(self) -> bool:
        """Whether it has DWARF, or names a file that does."""
        return any(each in self._section_names for each in (b"debug_info\0", b".gnu_debuglink\0"))

    def symbols_at(self, addresses: Iterable[int]) -> dict[int, bytes]:
        """Return the symbol of each address that lies within a function that has one."""
        if not (tables := self._of_type(_SYMTAB) or self._of_type(_DYNSYM)):
            return {}
        if (names := int(self._sections["link"][tables[0]])) >= len(self._sections):
            raise ValueError("its symbols have no names")
        names_at = int(self._sections["offset"][names])
        symbols = np.frombuffer(self._section(tables[0]), SYMBOL)
        functions: Array = symbols[(symbols["info"] & 15 == _FUNC) & (symbols["size"] > 0)]
        functions = functions[np.argsort(functions["value"], kind="stable")]
        starts, found = functions["value"].astype(np.int64), {}
        for address in addresses:
            at = int(starts.searchsorted(address, side="right")) - 1
            if at >= 0 and address - int(starts[at]) < int(functions["size"][at]):
                offset = names_at + int(functions["name"][at])
                text = os.pread(self._descriptor, _MOST_SYMBOL_BYTES, offset)
                found[address] = text.partition(b"\0")[0]
        return found
