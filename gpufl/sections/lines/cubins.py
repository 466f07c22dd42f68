"""Finds the stored cubin of each function, and reads its SASS, source lines and waits."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpufl.engine.selection import SelectedCapture
from gpufl.errors import CaptureFormatError
from gpufl.format.directory import StoredCapture
from gpufl.format.file_names import CUBINS
from gpufl.format.folder import USE_ORIGINAL
from gpufl.model.arrays import Array
from gpufl.model.blocks import in_threads
from gpufl.model.names.families import is_prebuilt
from gpufl.model.verdict import Verdict, counted
from gpufl.sections.lines.counts import FunctionId, functions_with_data
from gpufl.source import scoreboards
from gpufl.source.cubin import INSTRUCTION_BYTES, Cubin, DamagedCubinError, Function
from gpufl.source.line_header import DECODING_ERRORS
from gpufl.source.line_table import LineTable, SectionLines
from gpufl.source.nvdisasm import Disassembler, DisassemblyError, Instruction, SassCache, digest
from gpufl.source.outline import outline_of

# This is a cubin, or a sentence that says why it cannot be read, or None if it was not stored.
Found = Cubin | str | None

# The recorder's own caution has these words, and gives the cause, such as a full disk.
_NEVER_STORED = "cubins were not stored"


def by_checksum(functions: Iterable[FunctionId]) -> list[list[FunctionId]]:
    grouped = defaultdict(list)
    for function in functions:
        grouped[function.crc].append(function)
    return list(grouped.values())


def damaged(crc: int, error: DamagedCubinError) -> str:
    return f"Cubin {crc:08x} is damaged: {error}. {USE_ORIGINAL}"


def open_cubin(stored: StoredCapture, crc: int, function: FunctionId | None = None) -> Found:
    """Open the cubin with this checksum. If several have it, `function` tells which is meant."""
    try:
        if function is None:
            image = stored.cubin(crc)
        elif function.code_id:
            images = stored.cubins(crc, function.symbol)
            image = next((each for each in images if _has_code(each, function)), None)
        else:
            image = stored.cubin(crc, function.symbol)
        return None if image is None else Cubin(image)
    except CaptureFormatError as error:
        return str(error)
    except DamagedCubinError as error:
        return damaged(crc, error)


def _has_code(image: bytes, function: FunctionId) -> bool:
    return Cubin(image).code_id(function.symbol) == function.code_id


def open_cubins(
    stored: StoredCapture, functions: Sequence[FunctionId]
) -> Iterator[tuple[Found, list[FunctionId]]]:
    """Yield each cubin of these functions, which share a checksum, with those that it holds."""
    # Asking by symbol would read a library's cubin again for each of its kernels, so that is only
    # done where the checksum alone fails, as when several cubins have it.
    if not isinstance(found := open_cubin(stored, functions[0].crc), str):
        yield found, list(functions)
        return
    groups: dict[bytes | str | None, tuple[Found, list[FunctionId]]] = {}
    for function in functions:
        found = open_cubin(stored, function.crc, function)
        key = found.image if isinstance(found, Cubin) else found
        groups.setdefault(key, (found, []))[1].append(function)
    yield from groups.values()


class Survey(NamedTuple):
    """What every report needs to know of the cubins that have one checksum."""

    may_have_lines: bool
    missing: Set[str]  # These are the names of the kernels that have data, and are in none of them.


def survey_cubins(view: SelectedCapture) -> dict[int, Survey]:
    """Survey each checksum that has data."""
    stored = view.whole

    def survey(same: Sequence[FunctionId]) -> tuple[int, Survey]:
        crc, symbols = same[0].crc, {function.symbol for function in same}
        with contextlib.suppress(OSError, CaptureFormatError, *DECODING_ERRORS):
            # This settles the usual case, of one sound cubin that has all these kernels.
            (outline,) = map(outline_of, stored.stored_cubins.paths(crc))
            if outline.is_whole and all(map(outline.has_section_of, symbols)):
                return crc, Survey(outline.has_lines, set())
        found, absent = open_cubin(stored, crc), stored.stored_cubins.lacks(crc, symbols)
        lines = found.line_section is not None if isinstance(found, Cubin) else found is not None
        return crc, Survey(lines, {each.name for each in same if each.symbol in absent})

    groups = by_checksum(functions_with_data(view))
    return dict(in_threads(survey, groups, len(groups)))


def check_cubins(view: SelectedCapture, verdict: Verdict) -> None:
    """Warn of missing cubins. Times and counts are whole without them, so this is no gap."""
    stored = view.whole
    cautions = (each.message for file in stored.files for each in file.metadata.cautions)
    if any(_NEVER_STORED in message for message in cautions):
        return
    missing = {name for survey in survey_cubins(view).values() for name in survey.missing}
    if missing:
        verdict.cautions.append(
            f"No source lines or SASS for {counted(len(missing), 'kernel')}: {_cause(stored)}"
        )


def _cause(stored: StoredCapture) -> str:
    folders = [each / CUBINS for each in stored.directories if os.path.lexists(each / CUBINS)]
    if any(folder.is_symlink() for folder in folders):
        return f"{CUBINS}/ is a link, which is not followed. Put the folder itself there."
    if not all(os.access(folder, os.R_OK | os.X_OK) for folder in folders):
        return f"{CUBINS}/ cannot be read. Have its owner run `chmod -R +rX` on it."
    state = "lacks their files" if folders else "is missing"
    return f"{CUBINS}/ {state}. Copy it from the original, or capture again."


_NO_LINE_TABLE = (
    "This code has no line table. To get one, compile with -lineinfo (nvcc, NVRTC), pass "
    'options=("-lineinfo",) (CuPy), or set TRITON_DISABLE_LINE_INFO=0 (Triton).'
)
_PREBUILT = "A library or a compiler supplied this code, with no line table."
_BY_OFFSET = "Counts are shown by offset alone."
_NOT_STORED = (
    f"The capture has no cubin with this function. Copy its {CUBINS} folder along with it, or "
    "capture again with this version of gpufl."
)
_MAX_WORKERS = 8
_CALLED = re.compile(r"\bCALL\S* `\(([^.$][^()\s]*)\)")


@dataclass
class FunctionCode:
    """One function. What could not be read is left empty, and a note says why.

    Offsets count from the function's start, but those of `lines` count from its section's.
    """

    start: int = 0  # This is its offset in its section.
    size: int | None = None
    padding: int = 0  # From this offset on, its instructions only fill the section.
    exits: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    lines: SectionLines | None = None
    instructions: dict[int, Instruction] = field(default_factory=dict)
    waits: dict[int, list[int]] = field(default_factory=dict)  # What each offset can wait for.
    callees: list[str] = field(default_factory=list)  # It calls these symbols in other sections.
    notes: list[str] = field(default_factory=list)


def read_code(
    stored: StoredCapture, wanted: Collection[FunctionId], disassemble: bool
) -> dict[FunctionId, FunctionCode]:
    """Read the functions, with a thread for each cubin, since nvdisasm takes about a second."""
    reader = _Reader(stored, disassemble)
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_WORKERS))
    try:
        results = list(pool.map(reader.read, by_checksum(wanted)))
    finally:
        reader.close()  # This comes first, so that after Ctrl-C no thread tries the next nvdisasm.
        pool.shutdown(cancel_futures=True)
    return {each: own for result in results for each, own in result.items()}


class _Reader:
    def __init__(self, stored: StoredCapture, disassemble: bool) -> None:
        self._stored = stored
        self._disassembler = Disassembler(stored.directories) if disassemble else None
        self._cache = SassCache(stored.directories)

    def close(self) -> None:
        if self._disassembler:
            self._disassembler.cancel()
        self._cache.trim()

    def read(self, wanted: Sequence[FunctionId]) -> dict[FunctionId, FunctionCode]:
        """Read functions that have one checksum."""
        found: dict[FunctionId, FunctionCode] = {}
        for cubin, held in open_cubins(self._stored, wanted):
            problem = cubin if isinstance(cubin, str) else _NOT_STORED
            if isinstance(cubin, Cubin):
                try:
                    found |= self._read(cubin, held)
                    continue
                except DamagedCubinError as error:
                    problem = damaged(held[0].crc, error)
            found |= {each: FunctionCode(notes=[_BY_OFFSET, problem]) for each in held}
        return found

    def _read(self, cubin: Cubin, wanted: Sequence[FunctionId]) -> dict[FunctionId, FunctionCode]:
        known = cubin.functions
        functions = {each: known[each.symbol] for each in wanted if each.symbol in known}
        sections, failure = self._disassemble(cubin, list(functions.values()))
        found = {each: FunctionCode(notes=[_BY_OFFSET, _NOT_STORED]) for each in wanted}
        table = LineTable(cubin)
        for each, function in functions.items():
            own = found[each] = FunctionCode(function.start, function.end - function.start)
            own.exits = cubin.exits(function)
            if function.section in sections:
                _add_sass(own, cubin, function, sections[function.section])
            elif failure:
                own.notes.append(failure)
            try:
                own.lines = SectionLines(cubin, table, function.section) or None
                if not own.lines:
                    own.notes.append(_PREBUILT if is_prebuilt(each.name) else _NO_LINE_TABLE)
            except DamagedCubinError as error:
                own.notes.append(damaged(each.crc, error))
        return found

    def _disassemble(
        self, cubin: Cubin, functions: Sequence[Function]
    ) -> tuple[dict[int, list[Instruction]], str | None]:
        """Return the instructions of the functions' sections, and why any are missing."""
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


def _add_sass(own: FunctionCode, cubin: Cubin, function: Function, code: list[Instruction]) -> None:
    """Take the function's part of `code`, which holds all the instructions of its section."""
    first, end = function.start // INSTRUCTION_BYTES, function.end // INSTRUCTION_BYTES
    # A section is padded with a branch to itself, and then NOPs.
    used = end
    while used > first and code[used - 1].sass in ("NOP", f"BRA `({code[used - 1].label})"):
        used -= 1
    own.padding = (used - first) * INSTRUCTION_BYTES
    inner = {each.start: each.symbol for each in cubin.functions_by_section[function.section]}
    for index in range(first, end):
        sass, label = code[index]
        offset = index * INSTRUCTION_BYTES
        name = inner.get(offset) if index > first else None
        own.instructions[offset - function.start] = Instruction(sass, label or name)
    waits = scoreboards.producers(code, cubin.words(function.section))
    own.waits = {
        (index - first) * INSTRUCTION_BYTES: [
            (each - first) * INSTRUCTION_BYTES for each in sorted(producers) if first <= each < used
        ]
        for index, producers in waits.items()
    }
    called = _CALLED.findall("\n".join(each.sass for each in own.instructions.values()))
    own.callees = [
        symbol
        for symbol in dict.fromkeys(called)
        if symbol in cubin.functions and symbol != function.symbol
    ]
