"""Reads one process's file and its parts, keeping all that is whole and naming what is not."""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from gpufl.errors import CaptureFormatError
from gpufl.format.capture_file import CaptureFile, Extent, Slot
from gpufl.format.chunks import END, FORMAT_VERSION, HEADER, HELD, NOTE, PROCESS_MAGIC, STRING
from gpufl.format.decoding.chunk_reader import (
    ChunkReader,
    damaged_header,
    first_chunk,
    read_version,
)
from gpufl.format.decoding.decoder import RowCollector
from gpufl.format.decoding.kept_tables import load_tables, store_tables
from gpufl.format.folder import USE_ORIGINAL, NewerFormatError, VanishedError, open_regular
from gpufl.format.layout import parse_layouts
from gpufl.format.metadata import (
    InvalidError,
    add_note,
    from_header,
    parse_note,
    parse_object,
    to_header,
    typed_note,
)
from gpufl.model.columns import OWN_FIELDS
from gpufl.model.process import Count
from gpufl.model.rows import Rows
from gpufl.model.wording import shown

_PART_NAME = re.compile(r"(.*\.gpufl)\.(0|[1-9][0-9]*)", re.DOTALL)


class PartNote(Struct):
    """The note that starts a part."""

    file: str  # The `realtime_ns` of the main file's header.
    index: Count
    records_before: Count
    host_records_before: Count = 0


_Part = tuple[PartNote, int]  # A part that has been read, and its number of rows.


class PartTotals(Struct):
    """The note that ends the main file: how many parts were ever made, and rows written to them."""

    count: Count
    records: Count


def find_parts(names: Iterable[str]) -> dict[str, dict[int, str]]:
    """Return the names of each main file's parts, by their numbers."""
    parts: dict[str, dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_PART_NAME.fullmatch, names)):
        parts[match[1]][int(match[2])] = match[0]
    return dict(parts)


def _missing_rows(
    file: CaptureFile, parts: Sequence[_Part], totals: PartTotals | None
) -> str | None:
    """Describe the first sign that rows are lost, apart from the oldest that the writer deleted."""
    number = parts[0][0].index if parts else 0
    records = file.discarded if number else 0
    for part, rows in parts:
        if part.index != number:
            return f"its part {number} is missing or unreadable"
        if part.records_before != records:
            return f"the rows before its part {number} do not add up"
        number, records = number + 1, records + rows
    if not totals:
        return "it does not say how many parts it has" if file.closed else None
    if (totals.count, totals.records) != (number, records):
        return (
            f"its parts account for {records:,} of {totals.records:,} rows, and for "
            f"{number:,} of {totals.count:,} parts"
        )
    return None


def read_file(
    path: Path,
    parts: Mapping[int, str],
    launch: str | None,
    hold: bool = True,
    slot: Slot | None = None,
) -> CaptureFile | None:
    """Read a file, or return None if it belongs to another `launch`.

    Without `hold`, the frames and the tables with times are checked and then dropped, and
    all_tables() loads them from the `slot` or reads them again. Raise CaptureFormatError if the
    file has no valid header.
    """
    with open_regular(path) as stream:
        file = _read_header(path, stream)
        if launch is not None and file.metadata.launch != launch:
            return None
        extent = _Reader(path, file, stream).read(parts)
    named = (rows.templates["device"] for rows in file.tables.values() if rows.has("device"))
    file.devices = {device for column in named for device in column.tolist()}
    # A writer that is still running may delete its parts before they can be read again.
    settled = not file.metadata.parts or (file.closed and not file.damage)
    if settled and not hold:
        if slot:
            store_tables(slot, file.tables)
        if kernels := file.tables.get("kernels"):
            file.symbols_on_disk = kernels.templates["symbol"].copy()
        # Every rank needs the others' pauses.
        large = {*OWN_FIELDS, "frames", "live_memory"} - {"pauses"}
        file.tables = {name: rows for name, rows in file.tables.items() if name not in large}
        file.extent = extent
    return file


def all_tables(file: CaptureFile) -> dict[str, Rows]:
    """Return every table, with the rows that were left on the disk but none appended since."""
    if not (extent := file.extent):
        return file.tables
    if file.slot and (kept := load_tables(file.slot)) is not None:
        return kept
    # The notes are read again too, and must not be added to the file's metadata a second time.
    again = CaptureFile(file.name, from_header(to_header(file.metadata)), file.layouts)
    with open_regular(extent.path) as stream:
        stream.seek(extent.start)
        found = _Reader(extent.path, again, stream).read(extent.parts, extent.end)
    if found != extent:
        raise CaptureFormatError(f"{shown(extent.path)} changed while it was read. {USE_ORIGINAL}")
    return again.tables


def _read_version(path: Path, stream: BinaryIO) -> int:
    if version := read_version(stream, PROCESS_MAGIC):
        return version
    raise CaptureFormatError(f"{shown(path)} is empty or is not a capture file.")


def _read_header(path: Path, stream: BinaryIO) -> CaptureFile:
    if (version := _read_version(path, stream)) > FORMAT_VERSION:
        raise NewerFormatError(path, version)
    try:
        header = parse_object(payload := first_chunk(stream, HEADER))
        metadata, layouts = from_header(header), parse_layouts(header.get("tables"))
        digest = hashlib.blake2b(payload).digest()
        return CaptureFile(path.name, metadata, layouts, header_digest=digest)
    except InvalidError as error:
        raise damaged_header(path, error) from None


class _Reader:
    """Fills a CaptureFile from the chunks that follow its header."""

    def __init__(self, path: Path, file: CaptureFile, stream: BinaryIO) -> None:
        self._path = path
        self._file = file
        self._stream = stream
        self._rows = RowCollector(file, os.fstat(stream.fileno()).st_size)
        self._checksum = 0
        self._part_totals: PartTotals | None = None

    def read(self, parts: Mapping[int, str], end: int | None = None) -> Extent:
        start, in_parts = self._stream.tell(), self._file.metadata.parts
        # The parts are read first, so that a live writer has put their strings in the main file.
        found = self.read_parts(parts) if in_parts else []
        chunks = ChunkReader(self._stream, end)
        self.read_body(chunks)
        if in_parts and (loss := _missing_rows(self._file, found, self._part_totals)):
            self.report(loss)
        if dropped := self._rows.finish():
            self.report(
                f"{dropped:,} of its rows name a missing string or hold an impossible value, "
                "and are left out"
            )
        return Extent(self._path, dict(parts), start, chunks.at, self._checksum + chunks.checksum)

    def report(self, loss: str, name: str | None = None) -> None:
        subject = shown(name or self._file.name)
        self._file.damage.append(f"{subject} is torn or damaged: {loss}. {USE_ORIGINAL}")

    def read_body(self, chunks: ChunkReader) -> None:
        file, invalid = self._file, []
        held: list[memoryview] = []  # These are copies of rows that CUPTI has yet to deliver.
        for table, payload in chunks:
            if file.closed or table == HEADER:
                break
            if table == STRING:
                file.strings.append(bytes(payload))
            elif table == END:
                file.closed = True
            elif table == NOTE:
                try:
                    if self._read_note(bytes(payload)) in ("hang", "hang_ended"):
                        held.clear()
                except InvalidError as error:
                    invalid.append(str(error))
            elif table == HELD:
                held.append(payload)
            elif not self._rows.add(table, payload):
                break
        file.has_held_rows = bool(held)
        if not all(self._rows.add(int.from_bytes(each[:4], "little"), each[4:]) for each in held):
            self.report("the rows of its last hang cannot be read")
        file.unreadable_bytes = chunks.unread_bytes
        if invalid:
            self.report(f"{len(invalid):,} of its notes cannot be read ({invalid[0]})")

    def _read_note(self, payload: bytes) -> str:
        """Add a note to the file's metadata, and return its kind."""
        kind, fields = parse_note(payload)
        if kind == "parts":
            self._part_totals = typed_note(kind, fields, PartTotals)
        add_note(self._file.metadata, kind, fields)
        self._file.note_count += 1
        return kind

    def read_parts(self, names: Mapping[int, str]) -> list[_Part]:
        parts = []
        for index, name in sorted(names.items()):
            try:
                parts.append(self._read_part(index, self._path.with_name(name)))
            except VanishedError:
                pass  # The writer deletes the oldest part. Any other loss shows as a hole later.
            except InvalidError as error:
                self.report(str(error), name)
            except CaptureFormatError as error:
                self._file.damage.append(str(error))
        if parts:
            oldest, _ = parts[0]
            self._file.discarded = oldest.records_before
            self._file.discarded_host_rows = min(oldest.host_records_before, oldest.records_before)
        return parts

    def _read_part(self, index: int, path: Path) -> _Part:
        with open_regular(path) as stream:
            if _read_version(path, stream) > FORMAT_VERSION:
                raise InvalidError("its format version is not that of its main file")
            kind, fields = parse_note(first_chunk(stream, NOTE))
            note = typed_note(kind, fields, PartNote) if kind == "part" else None
            if not note or (note.file, note.index) != (str(self._file.metadata.realtime_ns), index):
                raise InvalidError("it is not the part that its name says")
            rows_before = sum(self._file.row_counts.values())
            chunks = ChunkReader(stream)
            for table, payload in chunks:
                if table <= END or not self._rows.add(table, payload):
                    break
        if chunks.unread_bytes:
            self.report(f"its last {chunks.unread_bytes:,} bytes could not be read", path.name)
        self._checksum += chunks.checksum
        return note, sum(self._file.row_counts.values()) - rows_before
