"""Reads the source files that a capture's cubins name, and keeps copies of them in the capture.

A copy's name holds all that is known of it, so several launchers can share the folder with no index
to lock. docs/format.md describes the names.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gpufl.errors import CaptureFormatError
from gpufl.format import cubins
from gpufl.format.file_names import CUBINS, SOURCES
from gpufl.format.folder import open_regular
from gpufl.format.writing.once import write_once
from gpufl.model.wording import shown
from gpufl.source.line_header import DECODING_ERRORS, CompiledFile
from gpufl.source.outline import outline_of

MAX_SOURCE_BYTES = 4 << 20
NAME_THE_FOLDER = "name its folder with --source-dir"

_EXTENSION = re.compile(
    r"\.(cuh?|[ch](pp|xx|\+\+)?|cc|hh|in[cl]|[it]pp|tcc|hip|cl|ptx|py|pyx|jl|rs|mojo|cuf"
    r"|f(90|95|03|08)?|mlir|ttg?ir|llir)",
    re.IGNORECASE,
)
# torch.compile names a file by its hash, so another rank or run that writes it changes nothing.
_NAMED_BY_HASH = re.compile(r"/c[a-z2-7]{51}\.py$")
_CONTROL = bytes(set(range(32)) - set(b"\t\n\v\f\r"))

_COPY_NAME = re.compile(r"([0-9a-f]{32})-([0-9a-f]{8})\.(txt|changed)")
MAX_KEPT_BYTES = 32 << 20


class RefusedError(Exception):
    """Its message says why a file is not shown, and what to do."""


class SourceText(NamedTuple):
    content: bytes
    mtime_s: int

    @property
    def checksum(self) -> int:
        """A CRC-32 that is the same with either line ending."""
        return zlib.crc32(self.content.replace(b"\r\n", b"\n"))

    def masked(self) -> bytes:
        """Return the content with its secrets masked."""
        from gpufl.model.masking import mask_source

        # Latin-1 gives every byte back unchanged, whatever the file's encoding.
        return mask_source(self.content.decode("latin-1")).encode("latin-1")

    def has_size_of(self, compiled: CompiledFile) -> bool:
        """Return whether the size fits, even if a checkout has converted the line endings."""
        unix = len(self.content) - self.content.count(b"\r\n")
        return compiled.size in (len(self.content), unix, unix + self.content.count(b"\n"))

    def is_original_of(self, compiled: CompiledFile, ran_s: float) -> bool:
        """Return whether the file is unchanged since it was compiled into code run by `ran_s`."""
        if compiled.size:
            is_hashed = bool(_NAMED_BY_HASH.search(compiled.path))
            has_time = is_hashed or compiled.mtime_s in (0, self.mtime_s)
            return has_time and self.has_size_of(compiled)
        # Old versions of Triton note no size or time, but compile the file as the program runs.
        return compiled.path.endswith(".py") and self.mtime_s <= ran_s


def is_source_name(path: str) -> bool:
    return bool(_EXTENSION.fullmatch(PurePosixPath(path).suffix))


def saved_as(path: str) -> str:
    """Return the name under which to save a program. NVRTC's need not have an extension."""
    return path if is_source_name(path) else f"{path}.cu"


def read_source(path: Path, target: Path) -> SourceText:
    """Read a source file, or raise RefusedError. `target` is `path` with its links resolved.

    A `#line` can name any file, so only what looks like source code is read.
    """
    if not is_source_name(path.name) or not is_source_name(target.name):
        raise RefusedError(
            f"{shown(path)} was not read, since it is not named like a source file or links to "
            f"one that is not. Copy it to {shown(saved_as(path.name))} and {NAME_THE_FOLDER}."
        )
    return read_text(path, target)


def read_text(path: Path, target: Path) -> SourceText:
    """Do the same whatever the file's name."""

    def refused(cause: str) -> RefusedError:
        return RefusedError(
            f"{shown(path)} was not read: {cause}. Put the source in a plain text file of that "
            f"name and {NAME_THE_FOLDER}."
        )

    try:
        if not stat.S_ISREG(target.stat().st_mode):
            raise refused("it is not a regular file")
        with open_regular(target) as stream:
            content = stream.read(MAX_SOURCE_BYTES + 1)
            # The time is taken last, so that it shows an edit that was made during the read.
            mtime_s = os.fstat(stream.fileno()).st_mtime_ns // 10**9
    except (OSError, CaptureFormatError):
        raise refused("it cannot be opened") from None
    if len(content) > MAX_SOURCE_BYTES:
        raise RefusedError(
            f"{shown(path)} was not read: it is over {MAX_SOURCE_BYTES >> 20} MiB. "
            "Look its lines up in an editor."
        )
    controls = len(content) - len(content.translate(None, _CONTROL))
    if b"\0" in content or controls > 16 + len(content) // 100:
        raise refused("it is not text")
    return SourceText(content, mtime_s)


def _key(file: CompiledFile) -> str:
    return hashlib.sha256(f"{file.size} {file.mtime_s} {file.path}".encode()).hexdigest()[:32]


def copy_name(file: CompiledFile, content: bytes) -> str:
    return f"{_key(file)}-{zlib.crc32(content):08x}.txt"


def _change_name(file: CompiledFile, found: SourceText) -> str:
    """Name the empty file which says that `found` had taken the place of what was compiled."""
    return f"{_key(file)}-{found.checksum:08x}.changed"


class KeptSources:
    """The source files that the directories of a capture hold."""

    def __init__(self, directories: Sequence[Path]) -> None:
        self._paths: dict[tuple[str, str], dict[int, Path]] = defaultdict(dict)
        for name, path in cubins.stored_files(directories, SOURCES, _COPY_NAME):
            if not path.is_symlink():  # Recording makes none, and one could lead to a local file.
                self._paths[name[1], name[3]].setdefault(int(name[2], 16), path)

    def copy_of(self, file: CompiledFile) -> bytes | None:
        """Return the kept copy, if any. A damaged or ambiguous one raises CaptureFormatError."""
        copies = self._paths.get((_key(file), "txt"), {})
        if len(copies) > 1:
            raise CaptureFormatError(
                f"Several versions of {file.path} were kept, which the line table does not tell "
                "apart. Report on one capture at a time."
            )
        contents = (
            cubins.read_checked(path, crc, MAX_SOURCE_BYTES) for crc, path in copies.items()
        )
        return next(contents, None)

    def changes_of(self, file: CompiledFile) -> set[int]:
        """Return the checksums of the other versions that recording found in its place."""
        return set(self._paths.get((_key(file), "changed"), ()))


class SourceKeeper:
    """Copies source files into a capture. It raises no error, as reports tell what is missing."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._seen_cubins: set[Path] = set()
        self._seen_files: set[CompiledFile] = set()
        self._room = MAX_KEPT_BYTES

    def keep_new(self) -> None:
        """Keep the files of the cubins that have been stored since the last call."""
        with contextlib.suppress(CaptureFormatError):
            for _, cubin in cubins.stored_files([self._directory], CUBINS, cubins.NAME):
                if cubin not in self._seen_cubins:
                    with contextlib.suppress(OSError, CaptureFormatError, *DECODING_ERRORS):
                        self._keep_files_of(cubin)
                    self._seen_cubins.add(cubin)

    def _keep_files_of(self, cubin: Path) -> None:
        ran_s = cubin.stat().st_mtime  # A cubin is stored at the first launch of its code.
        for file in outline_of(cubin).files:
            if file not in self._seen_files:
                self._seen_files.add(file)
                with contextlib.suppress(OSError, RecursionError, RefusedError):
                    self._keep(file, ran_s)

    def _keep(self, file: CompiledFile, ran_s: float) -> None:
        found = read_source(Path(file.path), Path(os.path.realpath(file.path, strict=True)))
        if not found.is_original_of(file, ran_s):
            if file.size:
                self._write(_change_name(file, found), b"")
        elif len(found.content) <= self._room:
            self._room -= len(found.content)
            content = found.masked()
            self._write(copy_name(file, content), content)

    def _write(self, name: str, content: bytes) -> None:
        write_once(self._directory / SOURCES / name, content)
