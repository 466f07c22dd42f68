"""Files that take their place only once all are whole, and leave nothing if gpufl is ended."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Drafts:
    """Where it can, a draft has no name until it is published, so even SIGKILL leaves none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths: dict[Path, Path] = {}  # each target's draft, which may not exist yet
        self._nameless: dict[Path, int] = {}  # the descriptors that keep those drafts alive

    def open(self, target: Path) -> BinaryIO:
        """Starts the draft of `target`, which must be on the folder's file system."""
        path = self._paths[target] = self._folder / f".gpufl-draft-{os.urandom(6).hex()}"
        # NFS has no nameless files, and a job can have more ranks than a process has descriptors.
        if len(self._nameless) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
            with contextlib.suppress(OSError):
                self._nameless[path] = os.open(self._folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
        if path in self._nameless:
            descriptor = os.dup(self._nameless[path])
        else:
            descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666)
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(descriptor, stat.S_IMODE(target.stat().st_mode))
        return open(descriptor, "wb")

    def publish(self, outdated: Iterable[Path] = ()) -> None:
        """Replaces the targets and deletes the outdated files. Signals wait until that is done."""
        with _signals_postponed():
            for path, descriptor in self._nameless.items():
                # Given a src_dir_fd, Python calls linkat(), which follows the link in /proc.
                os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
            for target, path in self._paths.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
            for path in outdated:
                path.unlink(missing_ok=True)

    def discard(self) -> None:
        while self._nameless:
            os.close(self._nameless.popitem()[1])
        for path in self._paths.values():
            with contextlib.suppress(OSError):
                path.unlink()


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Drafts]:
    """Keeps drafts in `folder`. Those that are not published go, also if a signal ends gpufl."""
    drafts, owner = Drafts(folder), os.getpid()

    def discard_and_end(number: int, frame: object) -> None:
        if os.getpid() == owner:  # a forked worker inherits the handler, but not the drafts
            drafts.discard()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # A signal that is ignored, as under nohup, or that has a handler, is left as it is.
    fatal = [each for each in _ENDING_SIGNALS if signal.getsignal(each) == signal.SIG_DFL]
    with _handled(fatal, discard_and_end):
        try:
            yield drafts
        finally:
            with _signals_postponed():
                drafts.discard()


@contextlib.contextmanager
def _signals_postponed() -> Iterator[None]:
    # Blocking them would not do, since any of Arrow's threads could take one.
    arrived: list[int] = []
    try:
        with _handled(_ENDING_SIGNALS, lambda number, frame: arrived.append(number)):
            yield
    finally:
        for number in arrived:
            signal.raise_signal(number)


@contextlib.contextmanager
def _handled(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    with contextlib.ExitStack() as restoring:
        for number in numbers:
            restoring.callback(signal.signal, number, signal.signal(number, handler))
        yield
