"""Copies the source files that a capture's cubins name into it, and finds them there again.

A copy's name holds all that is known of it, so several launchers can share the folder with no index
to lock. docs/format.md describes the names.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import signal
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpufl.errors import CaptureFormatError
from gpufl.format import cubins
from gpufl.format.file_names import CUBINS, SOURCES
from gpufl.source.line_header import DECODING_ERRORS, CompiledFile, compiled_files
from gpufl.source.source_text import MAX_SOURCE_BYTES, RefusedError, SourceText, read_source

_NAME = re.compile(r"([0-9a-f]{32})-([0-9a-f]{8})\.(txt|changed)")
MAX_KEPT_BYTES = 32 << 20
_INTERVAL_S = 0.5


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
        for name, path in cubins.stored_files(directories, SOURCES, _NAME):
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
        for file in compiled_files(cubin):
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
        """The file appears whole or not at all, even if this process is killed."""
        path = self._directory / SOURCES / name
        if path.exists():  # Another launcher of the job came first.
            return
        path.parent.mkdir(0o700, exist_ok=True)
        draft = path.with_name(f"{name}.{os.urandom(6).hex()}.gpufl-draft")
        try:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def keeping_sources(keeper: SourceKeeper) -> Iterator[None]:
    """Keep files as the job runs, since it may outlast the next edit, or its launcher."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_INTERVAL_S):
            keeper.keep_new()

    # The new thread inherits this mask. Otherwise it could take a signal that the launcher awaits.
    thread = threading.Thread(target=watch, daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    thread.start()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield
    finally:
        ended.set()
        thread.join()
        keeper.keep_new()
