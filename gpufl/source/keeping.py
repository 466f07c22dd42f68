"""Adds to a capture what its report will need from this machine, during the run and after it.

That is the source files that its cubins and frames name, and the lines of its native frames. Every
launch imports this module, so it imports the rest only once the target has started.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from gpufl.format.file_names import CUBINS, ORIGINS

if TYPE_CHECKING:
    from gpufl.format.growing_file import GrowingFile
    from gpufl.source.frame_keeper import FrameKeeper, NamedFile
    from gpufl.source.kept_sources import SourceKeeper

_INTERVAL_S = 0.25
_MAX_SCRIPT_BYTES = 1 << 20
_MAX_BINARIES = 64


class Keeping:
    """`process_files` returns the files of the processes that the caller records."""

    def __init__(
        self, directory: Path, max_size: int | None, process_files: Callable[[], Iterable[Path]]
    ) -> None:
        self._directory, self._max_size, self._process_files = directory, max_size, process_files
        self._began_ns = time.time_ns()
        self._growing: dict[Path, GrowingFile] = {}
        self._pids: dict[Path, int] = {}
        self._with_native_frames: set[Path] = set()
        self._binaries: dict[str, BinaryIO] = {}
        self._origin_names: set[str] = set()
        self._scripts: dict[tuple[int, str], bytes] = {}  # The key is a pid and a path.

    @cached_property
    def _frames(self) -> FrameKeeper:
        from gpufl.source.frame_keeper import FrameKeeper

        return FrameKeeper(self._directory, self._began_ns, self._max_size)

    @cached_property
    def _cubins(self) -> SourceKeeper:
        from gpufl.source.kept_sources import SourceKeeper

        return SourceKeeper(self._directory)

    @contextlib.contextmanager
    def beside_target(self, command: Sequence[str], pid: int) -> Iterator[None]:
        """Keep files as the job runs, since it may outlast the next edit, or its launcher."""
        self._hold_script(command, pid)
        repeater = Repeater(self.keep_new)
        try:
            yield
        finally:
            repeater.stop()
            self.keep_new()

    def keep_new(self) -> None:
        self._read_new()
        self._read_origins()
        self._frames.write()
        if os.path.exists(self._directory / CUBINS):
            self._cubins.keep_new()

    def finish(self) -> None:
        """Call it after the last run. It imports numpy, whose threads a launcher must not fork."""
        if self._with_native_frames:
            from gpufl.source.frame_keeper import NamedFile
            from gpufl.source.native.origins import store_native_origins

            processes = sorted(self._with_native_frames)
            files = store_native_origins(self._directory, processes, self._binaries)
            self._frames.read(NamedFile(file, built_ns=ns) for file, ns in files.items())
            self._frames.write()
        while self._binaries:
            self._binaries.popitem()[1].close()

    def _hold_binary(self, path: str) -> None:
        """A linker puts a new file in its place, so an open one stays what ran."""
        has_room = len(self._binaries) < _MAX_BINARIES
        if has_room and path not in self._binaries and os.path.isfile(path):
            with contextlib.suppress(OSError):
                self._binaries[path] = open(path, "rb")  # noqa: SIM115

    def _hold_script(self, command: Sequence[str], pid: int) -> None:
        """Read the script at once, as Python does. It is often edited while the job is loading."""
        words = iter(command)
        if os.path.basename(script := next(words)).startswith("python"):
            script = next((word for word in words if word not in ("-u", "-B", "-O", "-s")), "")
        if script.endswith(".py") and os.path.isfile(script):
            with contextlib.suppress(OSError), open(script, "rb") as stream:
                content = stream.read(_MAX_SCRIPT_BYTES)
                is_original = os.fstat(stream.fileno()).st_ctime_ns <= self._began_ns
                if is_original and len(content) < _MAX_SCRIPT_BYTES:
                    self._scripts[pid, os.path.realpath(script)] = content

    def _read_new(self) -> None:
        """Read the files that the processes have noted since the last call."""
        from gpufl.format.growing_file import GrowingFile

        for path in self._process_files():
            payloads = self._growing.setdefault(path, GrowingFile(path)).new_json()
            files = [named for each in payloads if (named := self._python_file(path, each))]
            # Another process may have read the script later, after an edit.
            keys = {named: (self._pids.get(path, 0), named.path or named.file) for named in files}
            held = {
                named: self._scripts[key] for named, key in keys.items() if key in self._scripts
            }
            self._frames.read(files, held)

    def _python_file(self, process_file: Path, payload: bytes) -> NamedFile | None:
        """Take in a header or a note. Return the Python file that it announces, if any."""
        from gpufl.source.frame_keeper import NamedFile

        with contextlib.suppress(ValueError):
            note = json.loads(payload.decode(errors="surrogateescape"))
            match note.get("note"), note.get("kind"):
                case "frame_file", "python":
                    stamp = (note["size"], note["mtime_ns"]) if "size" in note else None
                    return NamedFile(note["file"], note.get("path"), stamp)
                case "frame_file", "native":
                    self._with_native_frames.add(process_file)
                    self._hold_binary(note["file"])
                case None, _:
                    self._pids[process_file] = note.get("pid", 0)
        return None

    def _read_origins(self) -> None:
        """Read the files of compiled models, whose own frames are never on a stack."""
        try:
            names = set(os.listdir(self._directory / ORIGINS))
        except OSError:
            return
        if names != self._origin_names:
            from gpufl.format.origins import read_origins
            from gpufl.source.frame_keeper import NamedFile

            self._origin_names = names
            by_callers = read_origins(self._directory).frames.values()
            frames = (frame for each in by_callers for stack in each.values() for frame in stack)
            self._frames.read(NamedFile(each.file) for each in frames if each.kind == "python")


class Repeater:
    """Calls `action` on another thread, four times a second, until it is stopped."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name="gpufl-sources", daemon=True)
        # The thread inherits this mask. Otherwise it could take a signal that the caller awaits.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with contextlib.suppress(RuntimeError):  # Without a thread, files are kept at the end.
            self._thread.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _repeat(self) -> None:
        while not self._ended.wait(_INTERVAL_S):
            self._action()

    def stop(self) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()
