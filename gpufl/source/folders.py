"""Where a report may look for source files. A capture is untrusted, and has no say in that."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from gpufl.source.source_text import saved_as


def resolved(path: Path | str) -> Path | None:
    """Return the path without links, or None if it leads nowhere."""
    # Unless it is strict, realpath() gives up at a loop and leaves the links after it in place.
    with contextlib.suppress(OSError, RecursionError, ValueError):
        return Path(os.path.realpath(path, strict=True))
    return None


class SourceFolders:
    """The folders that the reader has named, and the working directory."""

    def __init__(self, named: Sequence[Path]) -> None:
        self._named = named
        self._roots = list(filter(None, map(resolved, named)))
        # To stand in / or /home is not to choose a project: nearly every file lies under them.
        working, home = resolved("."), resolved(os.path.expanduser("~"))
        too_wide = (Path("/"), *(home.parents if home else ()))
        self._working = [working] if working and working not in too_wide else []

    def candidates(self, compiled: str) -> Iterator[tuple[Path, bool]]:
        """Yield ever shorter ends of the path under each named folder, and then the path itself.

        With each comes whether a named folder led to it.
        """
        parts = [part for part in PurePosixPath(saved_as(compiled)).parts if part.strip("/.")]
        for first in range(len(parts)):
            yield from ((Path(folder, *parts[first:]), True) for folder in self._named)
        yield Path(compiled), False

    def allow(self, target: Path | None) -> bool:
        """`target` is resolved. Hidden files and folders hold settings, and do not count."""
        return target is not None and any(
            target.is_relative_to(root)
            and not any(part.startswith(".") for part in target.relative_to(root).parts)
            for root in (*self._roots, *self._working)
        )
