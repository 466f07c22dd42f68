"""Reads the sections and functions of a cubin, which is an ELF file.

Its tables are read in bulk with numpy, since a library's cubin has thousands of functions.
"""

from __future__ import annotations

import struct
import zlib
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpufl.model.arrays import Array
from gpufl.model.names.demangling import decode

INSTRUCTION_BYTES = 16  # This holds from Volta on, which is the first GPU that the passes run on.

_HEADER = struct.Struct("<6s2xB31xQI8xHH")
IDENTITY = b"\x7fELF\x02\x01"  # A 64-bit, little-endian ELF file starts like this.
SECTION = np.dtype(
    {
        "names": ["name", "type", "flags", "address", "offset", "size", "link", "info"],
        "formats": ["<u4", "<u4", "<u8", "<u8", "<u8", "<u8", "<u4", "<u4"],
        "itemsize": 64,
    }
)
SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<u8", "<u8"],
    }
)
_REL = [("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4")]
_RELOCATIONS = {9: np.dtype(_REL), 4: np.dtype([*_REL, ("addend", "<i8")])}  # by section type
_SYMTAB, _SYMTAB_SHNDX = 2, 18
_FUNC = 2
_XINDEX = 0xFFFF  # This stands for a section's number that does not fit, and is stored elsewhere.
_EXIT, _CALL_RELATIVE = 0x94D, 0x944  # An instruction's low 12 bits are its opcode.
_LOCAL_ACCESSES = [0x183, 0x187]  # Every form of LDL and of STL has these low 9 bits.


class DamagedCubinError(Exception):
    """Its message is a clause that says what is wrong, such as "it is cut short"."""


class Function(NamedTuple):
    """Offsets count from the section's start, since device functions can follow a kernel."""

    symbol: str
    symbol_index: int
    section: int
    start: int
    end: int


class Cubin:
    def __init__(self, image: bytes) -> None:
        self.image = image
        if len(image) < _HEADER.size or not image.startswith(IDENTITY):
            raise DamagedCubinError("it has no ELF header")
        _, abi_version, table_at, flags, count, names_index = _HEADER.unpack_from(image)
        self.sm: int = (flags >> 8 if abi_version >= 8 else flags) & 0xFF
        first = self._array(table_at, 1, SECTION)[0]
        self._sections = self._array(table_at, count or int(first["size"]), SECTION)
        self._names = self.section(int(first["link"]) if names_index == _XINDEX else names_index)

    def _array(self, offset: int, count: int, dtype: np.dtype[Any]) -> Array:
        if offset + count * dtype.itemsize > len(self.image):
            raise DamagedCubinError("it is cut short")
        return np.frombuffer(self.image, dtype, count, offset)

    def _rows(self, section: int, dtype: np.dtype[Any]) -> Array:
        if section >= len(self._sections):
            raise DamagedCubinError("a section is missing")
        header = self._sections[section]
        return self._array(int(header["offset"]), int(header["size"]) // dtype.itemsize, dtype)

    def _of_type(self, kind: int) -> list[int]:
        return list(np.flatnonzero(self._sections["type"] == kind).tolist())

    def section(self, index: int) -> bytes:
        return self._rows(index, np.dtype("u1")).tobytes()

    def section_name(self, index: int) -> str:
        return decode(_text_at(self._names, int(self._sections["name"][index])))

    @cached_property
    def line_section(self) -> int | None:
        """The index of the section that holds the line table, if there is one."""
        return self._section_named(b".debug_line")

    def _section_named(self, name: bytes) -> int | None:
        """Return the index of the section with this name, unless it is absent or empty."""
        # The name may also be the tail of a longer one, such as .rela.debug_line.
        at = -1
        for _ in range(16):
            if (at := self._names.find(name + b"\0", at + 1)) < 0:
                break
            named = (self._sections["name"] == at) & (self._sections["size"] > 0)
            if named.any():
                return int(named.argmax())
        return None

    @cached_property
    def _symbols(self) -> tuple[Array, Array, bytes]:
        """The symbol table, each symbol's section, and the string table with their names."""
        if not (tables := self._of_type(_SYMTAB)):
            raise DamagedCubinError("it has no symbols")
        symbols = self._rows(tables[0], SYMBOL)
        sections = symbols["section"].astype(np.int64)
        for table in self._of_type(_SYMTAB_SHNDX)[:1]:
            if len(wide := self._rows(table, np.dtype("<u4"))) == len(symbols):
                sections = np.where(sections == _XINDEX, wide, sections)
        return symbols, sections, self.section(int(self._sections["link"][tables[0]]))

    @cached_property
    def functions(self) -> dict[str, Function]:
        symbols, sections, names = self._symbols
        defined = (symbols["info"] & 0xF == _FUNC) & (sections > 0)
        indices = np.flatnonzero(defined & (sections < len(self._sections)))
        columns = [indices, sections[indices], self._sections["size"][sections[indices]]]
        columns += [symbols[key][indices] for key in ("name", "value", "size")]
        functions: dict[str, Function] = {}
        # In a damaged cubin, names can overlap and so add up to far more than the file's size.
        room = 2 * len(self.image)
        for index, section, limit, name_at, start, size in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            name = decode(_text_at(names, name_at))
            room -= len(name)
            if room < 0 or not start <= limit <= len(self.image):
                raise DamagedCubinError("its symbols do not fit in it")
            end = min(start + size, limit) if size else limit
            functions.setdefault(name, Function(name, index, section, start, end))
        return functions

    @cached_property
    def functions_by_section(self) -> dict[int, list[Function]]:
        """Each section's functions, in the order of their code."""
        grouped = defaultdict(list)
        for function in sorted(self.functions.values(), key=lambda each: each.start):
            grouped[function.section].append(function)
        return dict(grouped)

    def code_id(self, symbol: str) -> int | None:
        """Return the CRC-32 of the function's section, by which the recorder knows its build."""
        section = self._section_named(f".text.{symbol}".encode())
        return None if section is None else zlib.crc32(self.section(section))

    def relocations(self, target: int) -> dict[int, tuple[int, int]]:
        """Return the section and offset that each address stored in section `target` refers to."""
        symbols, sections, _ = self._symbols
        found: dict[int, tuple[int, int]] = {}
        for kind, dtype in _RELOCATIONS.items():
            chosen = (self._sections["type"] == kind) & (self._sections["info"] == target)
            for table in np.flatnonzero(chosen)[:1].tolist():
                rows = self._rows(table, dtype)
                rows = rows[rows["symbol"] < len(symbols)]
                offsets = symbols["value"][rows["symbol"]].astype(np.int64)
                if "addend" in (dtype.names or ()):
                    offsets += rows["addend"]
                places = zip(sections[rows["symbol"]].tolist(), offsets.tolist(), strict=True)
                found.update(zip(rows["offset"].tolist(), places, strict=True))
        return found

    def words(self, section: int) -> Array:
        """Return a section's instructions, each as its low and its high 64 bits."""
        return self._rows(section, np.dtype(("<u8", 2)))

    def exits(self, function: Function) -> Array:
        """Return the offsets of the EXIT instructions, from the function's start."""
        indices = np.flatnonzero(self.words(function.section)[:, 0] & np.uint64(0xFFF) == _EXIT)
        return indices * INSTRUCTION_BYTES - function.start

    def calls(self, section: int) -> dict[int, list[int]]:
        """Return the offsets of a section's CALL.REL instructions, by the offset that they call."""
        low = self.words(section)[:, 0].astype(np.int64)
        indices = np.flatnonzero(low & 0xFFF == _CALL_RELATIVE)
        calls = defaultdict(list)
        for index, word in zip(indices.tolist(), low[indices].tolist(), strict=True):
            # The distance counts 4-byte units from the next instruction. Hopper moved its low byte.
            distance = (word >> 34 << 8 | word >> 16 & 0xFF) if self.sm >= 90 else word >> 34
            offset = index * INSTRUCTION_BYTES
            calls[offset + INSTRUCTION_BYTES + 4 * distance].append(offset)
        return calls

    def local_accesses(self, function: Function) -> Array:
        """Return the offsets that may hold an LDL or an STL, from the function's start."""
        operations = self.words(function.section)[:, 0] & np.uint64(0x1FF)
        indices = np.flatnonzero(np.isin(operations, _LOCAL_ACCESSES))
        return indices * INSTRUCTION_BYTES - function.start


def _text_at(table: bytes, start: int) -> bytes:
    if (end := table.find(b"\0", start)) < 0:
        raise DamagedCubinError("a name lies outside it")
    return table[start:end]
