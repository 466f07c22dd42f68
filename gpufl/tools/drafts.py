"""Write output files atomically: all replace their targets together, or none is left behind."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from gpufl.tools.signals import ENDING_SIGNALS, handling, postponing_signals


class Drafts:
    """Temporary files that replace their targets when they are published.

    Where possible a draft is an O_TMPFILE, which has no name, so even SIGKILL leaves nothing.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths: dict[Path, Path] = {}  # This maps each target to its draft's eventual name.
        self._nameless: dict[Path, int] = {}  # These descriptors keep the nameless drafts alive.

    def open(self, target: Path) -> BinaryIO:
        """Start the draft of `target`, which must be on the folder's file system."""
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
        """Replace the targets and delete the outdated files. Signals wait until that is done."""
        with postponing_signals():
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
    """Keep drafts in `folder`, and delete the unpublished ones at the end or on a fatal signal."""
    drafts, owner = Drafts(folder), os.getpid()

    def discard_and_end(number: int) -> None:
        if os.getpid() == owner:  # A forked worker inherits the handler, but not the drafts.
            drafts.discard()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # A signal that is ignored, as under nohup, or that has a handler, is left as it is.
    fatal = [each for each in ENDING_SIGNALS if signal.getsignal(each) == signal.SIG_DFL]
    with handling(fatal, discard_and_end):
        try:
            yield drafts
        finally:
            with postponing_signals():
                drafts.discard()
