"""Copies the source files that a capture's frames name, provided that they are what ran.

Python may have read a file at any time since the program started. So a file counts as what ran
only if it has not changed since then. Its ctime tells that, even after `mv` or `cp -p`.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpufl.format.file_names import SOURCES
from gpufl.format.writing.once import write_once
from gpufl.model.owners import Owner, file_owners
from gpufl.source.frame_files import Omission, stored_name
from gpufl.source.kept_sources import (
    MAX_KEPT_BYTES,
    MAX_SOURCE_BYTES,
    RefusedError,
    SourceText,
    is_source_name,
    read_text,
)

_MAX_FILES = 4096
_PYTHON_SCRIPT = re.compile(rb"#!.*(python|\buv\b)")


class NamedFile(NamedTuple):
    """A file that a frame names, with what is known of the version that ran."""

    file: str
    path: str | None = None  # Where the process found it, if that is spelled otherwise.
    stamp: tuple[int, int] | None = None  # Its size and mtime, as the process saw them.
    built_ns: int | None = None  # When it was compiled at the latest, unless it is Python.


class Reading(NamedTuple):
    content: bytes
    changed_ns: int


class FrameKeeper:
    """It raises no error, as reports tell what is missing."""

    def __init__(self, directory: Path, began_ns: int, max_size: int | None) -> None:
        self._folder = directory / SOURCES
        self._began_ns = began_ns
        self._room = min(MAX_KEPT_BYTES, max_size // 4) if max_size else MAX_KEPT_BYTES
        self._kept_for_user = self._room // 2
        self._seen: set[NamedFile] = set()
        self._unwritten: list[tuple[NamedFile, Reading | Omission]] = []

    def read(self, files: Iterable[NamedFile], held: dict[NamedFile, bytes] | None = None) -> None:
        """Read the files that are new. `held` has those that were read as the program started."""
        new = [each for each in dict.fromkeys(files) if each not in self._seen]
        if not (new := new[: _MAX_FILES - len(self._seen)]):
            return
        self._seen.update(new)
        owners = file_owners(each.file for each in self._seen)
        for named in new:
            if (owner := owners[named.file]) == Owner.FRAMEWORK:
                continue
            found = Reading(held[named], 0) if held and named in held else self._find(named)
            if isinstance(found, Reading):
                spare = 0 if owner == Owner.USER else self._kept_for_user
                if len(found.content) > self._room - spare:
                    found = Omission.large
                else:
                    self._room -= len(found.content)
            if found is not None:
                self._unwritten.append((named, found))

    def write(self) -> None:
        """Store what has been read. Masking its secrets takes most of the time."""
        while self._unwritten:
            self._store(*self._unwritten.pop())

    def _store(self, named: NamedFile, found: Reading | Omission) -> None:
        text = found if isinstance(found, Omission) else _as_shown(named, found.content)
        if isinstance(text, bytes) and len(text) > MAX_SOURCE_BYTES:
            text = Omission.large
        with contextlib.suppress(OSError):
            content = text if isinstance(text, bytes) else b""
            write_once(self._folder / stored_name(named.file, text), content)

    def _find(self, named: NamedFile) -> Reading | Omission | None:
        if named.file.startswith("<"):
            return None
        try:
            target = Path(os.path.realpath(named.path or named.file, strict=True))
            if target.stat().st_size > MAX_SOURCE_BYTES:
                return Omission.large
            content = read_text(target, target).content
            status = target.stat()  # It is taken last, so that it shows an edit during the read.
        except NotADirectoryError:
            return self._find_in_archive(Path(named.file))
        except (OSError, ValueError, RecursionError, RefusedError):
            return Omission.unreadable
        # compile() and `#line` can name any file, so only what looks like source code is kept.
        if not (is_source_name(target.name) or _PYTHON_SCRIPT.match(content)):
            return Omission.unreadable
        if named.built_ns is not None:
            is_original = status.st_mtime_ns <= named.built_ns
        else:
            is_same = named.stamp in (None, (status.st_size, status.st_mtime_ns))
            is_original = is_same and status.st_ctime_ns <= self._began_ns
        return Reading(content, status.st_ctime_ns) if is_original else Omission.changed

    def _find_in_archive(self, path: Path) -> Reading | Omission:
        """Read a module that was imported from a zip file."""
        import zipfile
        import zlib

        errors = (OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error)
        archive = next(filter(os.path.isfile, path.parents), None)
        if archive and is_source_name(path.name):
            with contextlib.suppress(*errors), zipfile.ZipFile(archive) as members:
                with members.open(str(path.relative_to(archive))) as member:
                    content = member.read(MAX_SOURCE_BYTES + 1)
                changed_ns = archive.stat().st_ctime_ns
                is_original = changed_ns <= self._began_ns
                return Reading(content, changed_ns) if is_original else Omission.changed
        return Omission.unreadable


def _as_shown(named: NamedFile, content: bytes) -> bytes:
    """Return the text with its secrets masked. Python's is recoded to UTF-8 as its cookie says."""
    from importlib.util import decode_source

    if named.built_ns is None:
        with contextlib.suppress(SyntaxError, ValueError, LookupError):
            content = decode_source(content).encode()
    return SourceText(content.removeprefix(b"\xef\xbb\xbf"), 0).masked()
