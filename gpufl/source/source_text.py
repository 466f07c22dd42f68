"""Reads a file that a line table names, if it is source code. A `#line` can name any file."""

from __future__ import annotations

import os
import re
import stat
import zlib
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gpufl.errors import CaptureFormatError
from gpufl.format.folder import open_regular
from gpufl.model.wording import shown
from gpufl.source.line_header import CompiledFile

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


def _is_source_name(path: str) -> bool:
    return bool(_EXTENSION.fullmatch(PurePosixPath(path).suffix))


def saved_as(path: str) -> str:
    """Return the name under which to save a program. NVRTC's need not have an extension."""
    return path if _is_source_name(path) else f"{path}.cu"


def read_source(path: Path, target: Path) -> SourceText:
    """Read a source file, or raise RefusedError. `target` is `path` with its links resolved."""

    def refused(cause: str) -> RefusedError:
        return RefusedError(
            f"{shown(path)} was not read: {cause}. Put the source in a plain text file of that "
            f"name and {NAME_THE_FOLDER}."
        )

    if not _is_source_name(path.name) or not _is_source_name(target.name):
        raise RefusedError(
            f"{shown(path)} was not read, since it is not named like a source file or links to "
            f"one that is not. Copy it to {shown(saved_as(path.name))} and {NAME_THE_FOLDER}."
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
