"""Maps a cubin's instructions to source lines.

The line table is DWARF's .debug_line, with NVIDIA's extension for inlined calls. nvdisasm can print
it too, but takes over half a second to start, may be absent, and leaves out the files' sizes. DWARF
libraries skip the extension.

An inlined instruction has a chain of frames. The innermost one that the user can edit counts.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpufl.model.arrays import Array
from gpufl.source.cubin import Cubin, DamagedCubinError
from gpufl.source.line_header import (
    DECODING_ERRORS,
    CompiledFile,
    Reader,
    Unit,
    UnknownVersionError,
    unit_starts,
)

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
# NVIDIA's opcode. Its first operand is the caller's row in this sequence, from 1, or 0 for none.
_INLINED_AT = 0x90
_SEQUENCE_START = bytes([0, 9, _SET_ADDRESS])
_MAX_DEPTH = 256
# A function that averages more than this is damaged. CUB's sorts have about 10.
_MAX_FRAMES_PER_INSTRUCTION = 1000

# These headers wrap an instruction or two, so a line in one says nothing about the program.
_BUILT_IN = re.compile(
    r"""(^|/)(
        (sm_\d+_\w+|device_\w*functions|(math|vector|surface\w*|texture\w*)_functions)\.h(pp)?
        | cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)\.h(pp)? | __clang_cuda_\w+\.h | __nv\w+\.h
        | (crt|cooperative_groups)/.* | cooperative_groups\.h
        | triton/(experimental/gluon/)?language/.* | _inductor/runtime/triton_helpers\.py
    )$""",
    re.VERBOSE,
)
# These paths hold installed code, which users call and do not edit.
_LIBRARY = re.compile(
    r"""^/usr/(local/)?(include|lib)/(?!python) | /targets/[\w-]+-linux/include/
    | /cuda(-[\d.]+)?/include/(cccl/|cuda/|cu[\w.]+$|mma\.h) | /(site|dist)-packages/.*/include/
    | /include/(cccl|cub|thrust|cuda/std|cute|cutlass|c\+\+)/""",
    re.VERBOSE,
)


class Frame(NamedTuple):
    file: CompiledFile
    line: int


Frames = tuple[Frame, ...]  # The innermost comes first.
Row = tuple[int, Frames]  # These frames hold from this offset up to that of the next row.


class LineTable:
    """Decodes the rows of a section only when they are asked for."""

    def __init__(self, cubin: Cubin) -> None:
        self._cubin, section = cubin, cubin.line_section
        self._data = b"" if section is None else cubin.section(section)
        self._addresses = {} if section is None else cubin.relocations(section)
        self._sequences: dict[int, list[int]] = defaultdict(list)
        for at, (code_section, _) in sorted(self._addresses.items()):
            if at >= 3 and self._data[at - 3 : at] == _SEQUENCE_START:
                self._sequences[code_section].append(at - 3)
        self._unit_starts = unit_starts(self._data)
        self._units: dict[int, Unit] = {}

    def rows(self, section: int) -> list[Row]:
        """Return the section's rows in the order of their offsets, or none if it has no lines."""
        rows: dict[int, Frames] = {}
        reader = Reader(self._data, 0)
        try:
            for start in self._sequences.get(section, ()):
                # An address that the previous sequence has read already was a jump within it.
                if start >= reader.at:
                    reader.at = start
                    self._run(reader, self._unit_at(start), section, rows)
        except UnknownVersionError as error:
            raise DamagedCubinError(f"its line table has the unknown version {error}") from None
        except DECODING_ERRORS:
            raise DamagedCubinError("its line table cannot be decoded") from None
        return sorted(row for row in rows.items() if 0 <= row[0] < 1 << 32)

    def _unit_at(self, at: int) -> Unit:
        start = self._unit_starts[bisect_right(self._unit_starts, at) - 1]
        if start not in self._units:
            self._units[start] = Unit(self._data, start)
        return self._units[start]

    def _run(self, reader: Reader, unit: Unit, section: int, rows: dict[int, Frames]) -> None:
        """Run one sequence of DWARF's line program. Of the rows at an offset, the last counts."""
        address, file, line, inside = 0, 1, 1, True
        callers: Frames = ()
        emitted: list[Frames] = [()]
        room = _MAX_FRAMES_PER_INSTRUCTION * len(self._cubin.words(section))
        while reader.at < unit.end:
            opcode = reader.byte()
            if opcode >= unit.first_special:
                steps, lines = divmod(opcode - unit.first_special, unit.line_range)
                address += steps * unit.step
                line += unit.line_base + lines
            if opcode >= unit.first_special or opcode == _COPY:
                # Line 0 marks code that belongs to no single line.
                known = 0 < line < 1 << 31 and file in unit.files
                emitted.append((Frame(unit.files[file], line), *callers) if known else callers)
                if (room := room - 1 - len(callers)) < 0:
                    raise DamagedCubinError("its line table is too long for its code")
                if inside:
                    rows[address] = emitted[-1]
            elif opcode == _ADVANCE_LINE:
                line += reader.number(signed=True)
            elif opcode == _ADVANCE_PC:
                address += reader.number() * unit.step
            elif opcode == _SET_FILE:
                file = reader.number()
            elif opcode == _CONST_ADD_PC:
                address += (255 - unit.first_special) // unit.line_range * unit.step
            elif opcode == _FIXED_ADVANCE_PC:
                address += reader.fixed("<H")[0]
            elif opcode:
                for _ in range(unit.operands[opcode]):
                    reader.number()
            else:
                length = reader.number()
                end = reader.at + length
                extended = reader.byte()
                if extended == _SET_ADDRESS:
                    target, address = self._addresses.get(reader.at, (None, 0))
                    address += reader.fixed("<Q")[0]  # A REL relocation keeps its addend here.
                    inside = target == section
                elif extended == _INLINED_AT:
                    callers = emitted[reader.number()][-_MAX_DEPTH:]
                reader.at = end
                if extended == _END_SEQUENCE:
                    if inside:
                        rows.setdefault(address, ())
                    return


@lru_cache(maxsize=4096)
def _distance_from_user(path: str) -> int:
    return 2 if _BUILT_IN.search(path) else 1 if _LIBRARY.search(path) else 0


def is_installed_header(path: str) -> bool:
    return _distance_from_user(path) > 0


def own_frame(frames: Frames) -> Frame | None:
    """Return the innermost frame in the user's code, or failing that, in a library's."""
    return min(frames, key=lambda frame: _distance_from_user(frame.file.path), default=None)


class SectionLines:
    """The frames of each row of a section's line table, and the frame that owns the row."""

    def __init__(self, cubin: Cubin, table: LineTable, section: int) -> None:
        rows = table.rows(section)
        if rows:
            rows = _with_helpers(rows, cubin, section)
        self._starts = np.array([start for start, _ in rows], np.int64)
        self.frames: list[Frames] = [(), *(frames for _, frames in rows)]
        owners = {frames: own_frame(frames) for frames in set(self.frames)}
        self.owners = [owners[frames] for frames in self.frames]

    def __bool__(self) -> bool:
        return any(self.frames)

    def rows_at(self, offsets: Array) -> Array:
        """Return the index into `frames` and `owners` of each offset in the section."""
        return np.searchsorted(self._starts, offsets, side="right")


def _with_helpers(rows: list[Row], cubin: Cubin, section: int) -> list[Row]:
    """Give the compiler's helper routines, such as 64-bit division, the line that calls them.

    They follow the kernel and have no rows, so the table would charge them to its closing brace.
    A routine that is called from several lines gets no line.
    """
    starts = [start for start, _ in rows]
    helpers = [
        function
        for function in cubin.functions_by_section[section]
        if function.start
        and bisect_left(starts, function.start) == bisect_left(starts, function.end)
    ]
    if not helpers:
        return rows
    merged = dict(rows) | {helper.start: () for helper in helpers}
    starts = sorted(merged)
    calls = cubin.calls(section)
    for helper in helpers:
        sites = calls.get(helper.start, ())
        callers = [merged[starts[max(bisect_right(starts, at) - 1, 0)]] for at in sites]
        if len(owners := {own_frame(frames) for frames in callers}) == 1:
            same_chain = len(set(callers)) == 1
            merged[helper.start] = callers[0] if same_chain else tuple(filter(None, owners))
    return sorted(merged.items())
