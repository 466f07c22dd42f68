"""One list of strings for all the files of a capture, so that their rows group and compare."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gpufl.format.capture_file import CaptureFile
from gpufl.model.arrays import Array


class StringTable(list[str]):
    """The distinct strings of all files. A string's index in this list is called its code."""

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
