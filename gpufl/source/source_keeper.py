"""Copies the source files that a capture's cubins name into it, if they are what was compiled."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from gpufl.errors import CaptureFormatError
from gpufl.format import cubins
from gpufl.source import kept_sources
from gpufl.source.line_header import DECODING_ERRORS, CompiledFile, compiled_files
from gpufl.source.source_text import RefusedError, read_source

MAX_KEPT_BYTES = 32 << 20
_INTERVAL_S = 0.5


class SourceKeeper:
    """It never fails a recording. A report says which files it has no text for."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._seen_cubins: set[Path] = set()
        self._seen_files: set[CompiledFile] = set()
        self._room = MAX_KEPT_BYTES

    def keep_new(self) -> None:
        """Keep the files of the cubins that have been stored since the last call."""
        with contextlib.suppress(CaptureFormatError):
            for _, cubin in cubins.stored_files([self._directory], cubins.FOLDER, cubins.NAME):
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
                self._write(kept_sources.change_name(file, found), b"")
        elif len(found.content) <= self._room:
            self._room -= len(found.content)
            content = found.masked()
            self._write(kept_sources.copy_name(file, content), content)

    def _write(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all, even if this process is killed."""
        path = self._directory / kept_sources.FOLDER / name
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
def keeping_sources(directory: Path) -> Iterator[None]:
    """Keep files as the job runs, since it may outlast the next edit, or its launcher."""
    keeper, ended = SourceKeeper(directory), threading.Event()

    def watch() -> None:
        while not ended.wait(_INTERVAL_S):
            keeper.keep_new()

    # The launcher waits for its signals, which a thread that did not block them would take.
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
