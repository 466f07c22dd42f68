"""The source files that a capture holds. See docs/format.md.

A file's name is all that is known of it, so launchers can share the folder with no index to lock.
"""

from __future__ import annotations

import hashlib
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gpufl.errors import CaptureFormatError
from gpufl.format.cubins import read_checked, stored_files
from gpufl.source.line_header import CompiledFile
from gpufl.source.source_text import MAX_SOURCE_BYTES, SourceText

FOLDER = "sources"
_NAME = re.compile(r"([0-9a-f]{32})-([0-9a-f]{8})\.(txt|changed)")


def _key(file: CompiledFile) -> str:
    return hashlib.sha256(f"{file.size} {file.mtime_s} {file.path}".encode()).hexdigest()[:32]


def copy_name(file: CompiledFile, content: bytes) -> str:
    return f"{_key(file)}-{zlib.crc32(content):08x}.txt"


def change_name(file: CompiledFile, found: SourceText) -> str:
    """Name the empty file which says that `found` had taken the place of what was compiled."""
    return f"{_key(file)}-{found.checksum:08x}.changed"


class KeptSources:
    def __init__(self, directories: Sequence[Path]) -> None:
        self._paths: dict[tuple[str, str], dict[int, Path]] = defaultdict(dict)
        for name, path in stored_files(directories, FOLDER, _NAME):
            if not path.is_symlink():  # Recording makes none, and one could lead to a local file.
                self._paths[name[1], name[3]].setdefault(int(name[2], 16), path)

    def copy_of(self, file: CompiledFile) -> bytes | None:
        """None if it was not kept. Raises CaptureFormatError if it is damaged or ambiguous."""
        copies = self._paths.get((_key(file), "txt"), {})
        if len(copies) > 1:
            raise CaptureFormatError(
                f"Several versions of {file.path} were kept, which the line table does not tell "
                "apart. Report on one capture at a time."
            )
        contents = (read_checked(path, crc, MAX_SOURCE_BYTES) for crc, path in copies.items())
        return next(contents, None)

    def changes_of(self, file: CompiledFile) -> set[int]:
        """Return the checksums of the other versions that recording found in its place."""
        return set(self._paths.get((_key(file), "changed"), ()))
