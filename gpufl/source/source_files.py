"""Finds the text of the files that a line table names, provided that it is what was compiled.

The capture's own copy comes first. A capture may come from anyone, so a local file is read only
under a folder that the user has named or is working in, whatever path the line table gives.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gpufl.errors import CaptureFormatError
from gpufl.format.directory import StoredCapture
from gpufl.model.wording import shown
from gpufl.source.kept_sources import (
    NAME_THE_FOLDER,
    KeptSources,
    RefusedError,
    SourceText,
    read_source,
    saved_as,
)
from gpufl.source.line_header import CompiledFile
from gpufl.source.line_table import Frame

_MAX_LINE_CHARACTERS = 1000
_BOM = b"\xef\xbb\xbf"


@dataclass
class SourceFile:
    lines: list[bytes] = field(default_factory=list)
    problem: str | None = None  # This says why there are no lines.

    def text(self, line: int) -> str | None:
        if not 0 < line <= len(self.lines):
            return None
        raw = self.lines[line - 1]
        try:
            return raw.decode()[:_MAX_LINE_CHARACTERS]
        except UnicodeDecodeError:
            return raw.decode("latin-1")[:_MAX_LINE_CHARACTERS]


def _resolved(path: Path | str) -> Path | None:
    """Return the path without links, or None if it leads nowhere."""
    # Unless it is strict, realpath() gives up at a loop and leaves the links after it in place.
    with contextlib.suppress(OSError, RecursionError, ValueError):
        return Path(os.path.realpath(path, strict=True))
    return None


class _AllowedFolders:
    """The folders that the user has named with --source-dir, and the working directory."""

    def __init__(self, named: Sequence[Path]) -> None:
        self._named = named
        self._roots = list(filter(None, map(_resolved, named)))
        # Nearly every file lies under / or /home, so those do not count as a working directory.
        working, home = _resolved("."), _resolved(os.path.expanduser("~"))
        too_wide = (Path("/"), *(home.parents if home else ()))
        self._working = [working] if working and working not in too_wide else []

    def candidates(self, compiled: str) -> Iterator[tuple[Path, bool]]:
        """Yield each path at which the file may be, and whether a named folder led to it.

        Ever shorter ends of the compiled path are tried under each folder, and then that path.
        """
        parts = [part for part in PurePosixPath(saved_as(compiled)).parts if part.strip("/.")]
        for first in range(len(parts)):
            yield from ((Path(folder, *parts[first:]), True) for folder in self._named)
        yield Path(compiled), False

    def allow(self, target: Path | None) -> bool:
        """Return whether a resolved path may be read. Hidden ones hold settings, and may not."""
        return target is not None and any(
            target.is_relative_to(root)
            and not any(part.startswith(".") for part in target.relative_to(root).parts)
            for root in (*self._roots, *self._working)
        )


class SourceFiles:
    """Finds and reads each source file of a capture once."""

    def __init__(self, stored: StoredCapture) -> None:
        self._kept = KeptSources(stored.directories)
        self._folders = _AllowedFolders(stored.source_dirs)
        # Writing the manifest at the end dates the directory. A copy is only ever dated later.
        self._captured_s = max(map(_mtime_s, stored.directories), default=0)
        self._read: dict[CompiledFile, SourceFile] = {}

    def of_frames(self, frames: Iterable[Frame]) -> dict[CompiledFile, SourceFile]:
        """Return the files that these frames lie in."""
        last_lines = dict(sorted(frames))
        return {file: self._get(file, line) for file, line in last_lines.items()}

    def _get(self, file: CompiledFile, last_line: int) -> SourceFile:
        """Return the file. One that ends before `last_line` is not the one that was compiled."""
        if file not in self._read:
            try:
                # bytes.splitlines() splits where compilers do. str's also splits at form feeds.
                self._read[file] = SourceFile(self._find(file).removeprefix(_BOM).splitlines())
            except RefusedError as error:
                self._read[file] = SourceFile([], str(error))
        source = self._read[file]
        too_short = not source.problem and last_line > len(source.lines)
        return SourceFile([], _changed(file.path)) if too_short else source

    def _find(self, file: CompiledFile) -> bytes:
        refusal = None
        try:
            if (content := self._kept.copy_of(file)) is not None:
                return content
        except CaptureFormatError as error:
            refusal = str(error)
        for path, is_named in self._folders.candidates(file.path):
            try:
                if found := self._read_if_allowed(path):
                    self._check(file, found, path, is_named)
                    return found.masked()
            except RefusedError as error:
                refusal = refusal or str(error)
        raise RefusedError(refusal or self._not_found(file))

    def _read_if_allowed(self, path: Path) -> SourceText | None:
        """Read the file. One outside the allowed folders gives None, as if it did not exist."""
        if not os.path.lexists(path):
            return None
        if (target := _resolved(path)) and self._folders.allow(target):
            return read_source(path, target)
        if (folder := _resolved(path.parent)) and self._folders.allow(folder / path.name):
            raise RefusedError(
                f"{shown(path)} was not read: it links to no visible file under the working "
                "directory or --source-dir. Add the folder that it leads to with --source-dir."
            )
        return None

    def _check(self, file: CompiledFile, found: SourceText, path: Path, is_named: bool) -> None:
        """Raise RefusedError unless the file can be taken for the one that was compiled."""
        if found.is_original_of(file, self._captured_s):
            return
        if not file.size:
            if is_named:  # There is nothing to check it by, and the user has vouched for it.
                return
            raise RefusedError(
                f"The compiler noted no size or time for {file.path}, so that file may not be what "
                f"it compiled. If it is, add {_option(file)}."
            )
        if not found.has_size_of(file):
            raise RefusedError(_changed(shown(path)))
        # The time of a copy says nothing, unless recording saw that very text with the wrong time.
        if _resolved(path) == _resolved(file.path) or found.checksum in self._kept.changes_of(file):
            raise RefusedError(
                f"{_changed(shown(path))} If only its time has changed, run "
                f"`touch -d @{file.mtime_s} {shlex.quote(shown(path))}`."
            )

    def _not_found(self, file: CompiledFile) -> str:
        """Return the likeliest reason why no text was found, and its remedy."""
        if self._kept.changes_of(file):
            return (
                f"{file.path} had changed since it was compiled, so the capture did not keep it. "
                f"{_remedy(file.path)}"
            )
        if file.path.endswith(".cubin.cu"):
            return (
                f"CuPy has deleted {file.path}. Run with CUPY_CACHE_SAVE_CUDA_SOURCE=1 and an "
                "empty CUPY_CACHE_DIR, and name that folder with --source-dir."
            )
        if not file.size:
            return (
                f"The capture has no copy of {file.path}, which may have been compiled from a "
                f"string, as by NVRTC. Save its text as {PurePosixPath(saved_as(file.path)).name} "
                f"and {NAME_THE_FOLDER}."
            )
        if self._folders.allow(_resolved(Path(file.path).parent)) and not os.path.lexists(
            file.path
        ):
            return f"{file.path} is not on this machine. Get a copy and {NAME_THE_FOLDER}."
        return (
            f"The capture has no copy of {file.path}. A report reads only the working directory's "
            f"project, without hidden files. Add {_option(file)}, or name the folder of a copy."
        )


def _mtime_s(path: Path) -> float:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime
    return 0


def _option(file: CompiledFile) -> str:
    return f"`--source-dir {shlex.quote(str(PurePosixPath(file.path).parent))}`"


def _changed(path: str) -> str:
    return f"{path} is not the file that was compiled, so its text is left out. {_remedy(path)}"


def _remedy(path: str) -> str:
    again = "Build and capture again"
    if path.endswith(".py"):  # Triton reuses a cached kernel after an edit elsewhere in its file.
        again = "Capture again with TRITON_ALWAYS_COMPILE=1"
    return f"{again}, or get that version and {NAME_THE_FOLDER}."
