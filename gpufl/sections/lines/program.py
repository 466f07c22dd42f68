"""What a cubin says about some of its functions: their SASS, lines and waits."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from gpufl.format.cubins import FOLDER
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array
from gpufl.sections.lines.counts import Code
from gpufl.sections.lines.images import by_checksum, damaged, open_cubins
from gpufl.source import scoreboards
from gpufl.source.attribution import SectionLines
from gpufl.source.cubin import INSTRUCTION_BYTES, Cubin, DamagedCubinError, Function
from gpufl.source.line_table import LineTable
from gpufl.source.nvdisasm import Disassembler, DisassemblyError, Instruction
from gpufl.source.sass_cache import SassCache, digest

NO_LINE_TABLE = (
    "This code has no line table. To get one, compile with -lineinfo (nvcc, NVRTC), pass "
    'options=("-lineinfo",) (CuPy), or set TRITON_DISABLE_LINE_INFO=0 (Triton, torch.compile).'
)
_BY_OFFSET = "Counts are shown by offset alone."
_NOT_STORED = (
    f"The capture has no cubin with this function. Copy its {FOLDER} folder along with it, or "
    "capture again with this version of gpufl."
)
_MAX_WORKERS = 8
_CALLED = re.compile(r"\bCALL\S* `\(([^.$][^()\s]*)\)")


@dataclass
class Program:
    """One function. Offsets are from its start. What could not be had is empty, with a note."""

    start: int = 0  # in its section, which `lines` counts from
    size: int | None = None
    padding: int = 0  # where the instructions that only fill its section begin
    exits: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    lines: SectionLines | None = None
    code: dict[int, Instruction] = field(default_factory=dict)
    waits: dict[int, list[int]] = field(default_factory=dict)
    callees: list[str] = field(default_factory=list)  # symbols whose code lies elsewhere
    notes: list[str] = field(default_factory=list)


def read_programs(
    stored: StoredCapture, codes: Collection[Code], disassemble: bool
) -> dict[Code, Program]:
    reader = _Reader(stored, disassemble)
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_WORKERS))
    try:
        results = list(pool.map(reader.read, by_checksum(codes)))
    finally:
        reader.close()  # first, so that after Ctrl-C no worker tries the next nvdisasm
        pool.shutdown(cancel_futures=True)
    return {code: program for result in results for code, program in result.items()}


class _Reader:
    def __init__(self, stored: StoredCapture, disassemble: bool) -> None:
        self._stored = stored
        self._disassembler = Disassembler(stored.directories) if disassemble else None
        self._cache = SassCache(stored.directories)

    def close(self) -> None:
        if self._disassembler:
            self._disassembler.cancel()
        self._cache.trim()

    def read(self, codes: Sequence[Code]) -> dict[Code, Program]:
        """All of `codes` have one checksum."""
        programs: dict[Code, Program] = {}
        for cubin, held in open_cubins(self._stored, codes):
            problem = cubin if isinstance(cubin, str) else _NOT_STORED
            if isinstance(cubin, Cubin):
                try:
                    programs |= self._read(cubin, held)
                    continue
                except DamagedCubinError as error:
                    problem = damaged(held[0].crc, error)
            programs |= {code: Program(notes=[_BY_OFFSET, problem]) for code in held}
        return programs

    def _read(self, cubin: Cubin, codes: Sequence[Code]) -> dict[Code, Program]:
        known = cubin.functions
        functions = {code: known[code.symbol] for code in codes if code.symbol in known}
        sections, failure = self._disassemble(cubin, list(functions.values()))
        programs = {code: Program(notes=[_BY_OFFSET, _NOT_STORED]) for code in codes}
        table = LineTable(cubin)
        for code, function in functions.items():
            program = programs[code] = Program(function.start, function.end - function.start)
            program.exits = cubin.exits(function)
            if function.section in sections:
                _add_code(program, cubin, function, sections[function.section])
            elif failure:
                program.notes.append(failure)
            try:
                program.lines = SectionLines(cubin, table, function.section) or None
                program.notes += [] if program.lines else [NO_LINE_TABLE]
            except DamagedCubinError as error:
                program.notes.append(damaged(code.crc, error))
        return programs

    def _disassemble(
        self, cubin: Cubin, functions: Sequence[Function]
    ) -> tuple[dict[int, list[Instruction]], str | None]:
        """The sections that could be had, and why the others could not."""
        if not self._disassembler:
            return {}, None
        key, sections = digest(cubin.image), {}
        for section in {function.section for function in functions}:
            code = self._cache.get(key, section)
            if code is not None and len(code) == len(cubin.words(section)):
                sections[section] = code
        if missing := [function for function in functions if function.section not in sections]:
            try:
                fresh = self._disassembler.run(cubin, missing)
            except DisassemblyError as error:
                return sections, str(error)
            for section, code in fresh.items():
                self._cache.put(key, section, code)
            sections |= fresh
        return sections, None


def _add_code(program: Program, cubin: Cubin, function: Function, code: list[Instruction]) -> None:
    first, end = function.start // INSTRUCTION_BYTES, function.end // INSTRUCTION_BYTES
    # A section is padded with a branch to itself, and then NOPs.
    used = end
    while used > first and code[used - 1].sass in ("NOP", f"BRA `({code[used - 1].label})"):
        used -= 1
    program.padding = (used - first) * INSTRUCTION_BYTES
    inner = {each.start: each.symbol for each in cubin.functions_by_section[function.section]}
    for index in range(first, end):
        sass, label = code[index]
        offset = index * INSTRUCTION_BYTES
        name = inner.get(offset) if index > first else None
        program.code[offset - function.start] = Instruction(sass, label or name)
    waits = scoreboards.producers(code, cubin.words(function.section))
    program.waits = {
        (index - first) * INSTRUCTION_BYTES: [
            (each - first) * INSTRUCTION_BYTES for each in sorted(found) if first <= each < used
        ]
        for index, found in waits.items()
    }
    called = _CALLED.findall("\n".join(each.sass for each in program.code.values()))
    program.callees = [
        symbol
        for symbol in dict.fromkeys(called)
        if symbol in cubin.functions and symbol != function.symbol
    ]
