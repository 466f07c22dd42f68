"""What has been read from each process's file, and the strings that those files share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpufl.format.layout import TableLayout
from gpufl.model.arrays import Array
from gpufl.model.disk_arrays.scratch import ScratchFile
from gpufl.model.process import ProcessMetadata
from gpufl.model.rows import Rows


class Extent(NamedTuple):
    """The bytes that were read of a file and its parts, so that the same can be read again."""

    path: Path
    parts: dict[int, str]
    start: int
    end: int
    checksum: int


class Slot(NamedTuple):
    """A part of a temporary file, which forked workers share."""

    file: ScratchFile
    offset: int
    size: int


@dataclass(eq=False)
class CaptureFile:
    """One process in one run."""

    name: str
    metadata: ProcessMetadata
    layouts: dict[str, TableLayout]
    header_digest: bytes = b""  # Copies of one file have the same digest.
    note_count: int = 0
    directory: Path = Path()  # The one that it was read from.
    imported_from: str | None = None  # The user's file that it was converted from.

    strings: list[bytes] = field(default_factory=list, repr=False)
    row_counts: dict[str, int] = field(default_factory=dict)
    # The tables that are in memory. If others were left on the disk, `extent` says where.
    tables: dict[str, Rows] = field(default_factory=dict, repr=False)
    extent: Extent | None = None
    slot: Slot | None = None  # This may have those tables already decoded.
    symbols_on_disk: Array | None = None  # The numbers of the strings that name those kernels.
    first_ns: int | None = None  # The earliest start of any row.
    first_work_ns: int | None = None  # The earliest start of any work on a GPU.
    devices: set[int] = field(default_factory=set)  # The CUDA ordinals that its rows name.

    closed: bool = False
    has_held_rows: bool = False  # Its newest rows were copied out of CUPTI during a hang.
    unreadable_bytes: int = 0  # These are at the end of the main file.
    damage: list[str] = field(default_factory=list)  # Each other loss has a sentence here.
    discarded: int = 0  # The rows in the parts that --keep-last deleted.
    discarded_host_rows: int = 0  # How many of those were host calls and ranges.

    @property
    def used_uuids(self) -> dict[int, str]:
        """The UUID of each device that its rows name, where that is known."""
        known = {each["device"]: each.get("uuid") for each in self.metadata.devices}
        return {device: uuid for device in sorted(self.devices) if (uuid := known.get(device))}

    def has_rows(self, table: str) -> bool:
        return bool(self.row_counts.get(table))


class StringTable(list[str]):
    """The distinct strings of all files, so that rows of different files group and compare.

    A string's index in this list is called its code.
    """

    def __init__(
        self, files: Sequence[CaptureFile], convert: Callable[[list[bytes]], Iterable[str]]
    ) -> None:
        """`convert` decodes or demangles the stored strings, and may make some of them equal."""
        stored: dict[bytes, int] = {}
        by_file = [
            np.array([stored.setdefault(each, len(stored)) for each in file.strings], np.int32)
            for file in files
        ]
        codes: dict[str, int] = {}
        of_stored = [codes.setdefault(text, len(codes)) for text in convert(list(stored))]
        super().__init__(codes)
        self._codes_by_file = list(map(np.array(of_stored, np.int32).take, by_file))

    def codes(self, file_index: int, string_numbers: Array) -> Array:
        """Return the code of each string that one file refers to by its own numbers."""
        found: Array = self._codes_by_file[file_index][string_numbers]
        return found
