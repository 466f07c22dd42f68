"""Keeps the source files of this very process, for `capture()`.

A notebook's process lives long, and its files are edited and reloaded meanwhile, so their times
prove little. But here the code that is loaded can be compared with what a file compiles to.
"""

from __future__ import annotations

import gc
import glob
import linecache
import os
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType

from gpufl.format.file_names import FILE_PATTERN
from gpufl.model.owners import Owner, file_owners
from gpufl.source.frame_files import Omission
from gpufl.source.frame_keeper import FrameKeeper, NamedFile, Reading
from gpufl.source.keeping import Keeping, Repeater

_SHARED_NAMES = ("<string>", "<stdin>")  # Unrelated texts run under these.
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_SHORT_BLOCK_NS = 10 * 10**9


class OwnKeeping(Keeping):
    """Call start() once the capture is armed, stop() as the block ends, and finish() last."""

    def __init__(self, directory: Path, max_size: int | None) -> None:
        super().__init__(directory, max_size, self._own_files)
        self._frames.hold({frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)})

    def _own_files(self) -> list[Path]:
        host = glob.escape(os.uname().nodename.replace("/", "_"))
        pattern = f"run0-{host}-{os.getpid()}-{FILE_PATTERN}"
        return list(self._growing or self._directory.glob(pattern))

    @cached_property
    def _frames(self) -> OwnFrameKeeper:
        return OwnFrameKeeper(self._directory, self._began_ns, self._max_size)

    def start(self) -> None:
        self._repeater = Repeater(self._keep_some)

    def _keep_some(self) -> None:
        """All but reading holds the GIL for long enough to distort a short block, and so waits."""
        if time.time_ns() - self._began_ns < _SHORT_BLOCK_NS:
            self._read_new()
        else:
            self.keep_new()

    def stop(self) -> None:
        self._repeater.stop()

    def finish(self) -> None:
        self.keep_new()
        super().finish()
        self._frames.finish()


class OwnFrameKeeper(FrameKeeper):
    def __init__(self, directory: Path, began_ns: int, max_size: int | None) -> None:
        super().__init__(directory, began_ns, max_size)
        self._process_began_ns = _python_began_ns()
        self._from_disk: dict[NamedFile, Reading] = {}
        self._held: dict[str, Reading | Omission | None] = {}

    def hold(self, files: set[str]) -> None:
        """Read the user's files that lead to the block, since its first launch may be far off."""
        for file, owner in file_owners(files).items():
            if owner == Owner.USER:
                self._held[file] = super()._find(NamedFile(file))

    def _find(self, named: NamedFile) -> Reading | Omission | None:
        # An entry with no time holds text that has no file, such as a notebook's cell.
        entry = linecache.cache.get(named.file, ())
        if len(entry) == 4 and entry[1] is None and named.file not in _SHARED_NAMES:
            lines = (line.rstrip("\r\n") for line in entry[2])
            # The mark keeps a coding cookie in the text from being applied again.
            return Reading("\n".join(lines).encode("utf-8-sig", "backslashreplace"), 0)
        found = self._held.get(named.file) or super()._find(named)
        if isinstance(found, Reading) and named.built_ns is None:
            self._from_disk[named] = found
        return found

    def _store(self, named: NamedFile, found: Reading | Omission) -> None:
        is_doubtful = isinstance(found, Reading) and found.changed_ns > self._process_began_ns
        if not (is_doubtful and named in self._from_disk):  # Those wait for finish().
            super()._store(named, found)

    def finish(self) -> None:
        """Check each file that has changed since the process began, before the block or in it."""
        touched = {
            named: found
            for named, found in self._from_disk.items()
            if max(found.changed_ns, _changed_ns(named)) > self._process_began_ns
        }
        loaded = _loaded_code({named.file for named in touched}) if touched else {}
        for named, found in touched.items():
            if codes := loaded[named.file]:
                has_run = _compiles_to(found.content, codes)
            else:
                has_run = found.changed_ns <= self._process_began_ns
            super()._store(named, found if has_run else Omission.changed)


def _changed_ns(named: NamedFile) -> int:
    try:
        return os.stat(named.path or named.file).st_ctime_ns
    except OSError:
        return 0


def _python_began_ns() -> int:
    """Return when this process started, or the one that it has its modules from by a fork."""
    pid = "self"
    try:
        while True:
            fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            if not int(fields[6]) & _FORKED_WITHOUT_EXEC:
                break
            pid = fields[1].decode()
    except OSError:
        return 0
    # The start is rounded down to a tick, which is less than Python takes to reach its first file.
    since_boot_ns = (int(fields[19]) + 1) * 10**9 // os.sysconf("SC_CLK_TCK")
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + since_boot_ns


def _loaded_code(files: set[str]) -> dict[str, list[CodeType]]:
    """Return the code of these files that is running, or that a function could run."""
    codes = [each.__code__ for each in gc.get_objects() if type(each) is FunctionType]
    for innermost in sys._current_frames().values():
        codes += (frame.f_code for frame, _ in traceback.walk_stack(innermost))
    loaded: dict[str, list[CodeType]] = {file: [] for file in files}
    for code in codes:
        # torch.compile makes up such a function for what follows a graph break.
        if code.co_filename in files and not code.co_name.startswith("torch_dynamo_resume_in"):
            loaded[code.co_filename].append(code)
    return loaded


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _compiles_to(content: bytes, codes: list[CodeType]) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = compile(content, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    # In Python 3.10, equal code can lie on different lines.
    compiled = {(code, *code.co_lines()) for code in _with_nested(module)}
    return all((code, *code.co_lines()) in compiled for code in codes)
