"""Short names for source files, which `--line` takes back."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable

from gpufl.model.owners import import_path

_MOST_STEPS = 32  # Paths that are alike for longer than this are shown whole.
_COMMON_IN_PACKAGES = ("utils.py", "base.py", "core.py", "common.py", "generic.py")


def _says_nothing(end: str, file: str) -> bool:
    is_common = end in _COMMON_IN_PACKAGES and import_path(file) is not None
    return is_common or end != end.lstrip() or end in ("", "__init__.py", "__main__.py")


def short_paths(files: Iterable[str]) -> dict[str, str]:
    """Return the shortest end of each path that no other of these paths ends in."""
    pending, found = {file: file.split("/") for file in files}, {}
    for steps in range(1, _MOST_STEPS):
        ends = {file: "/".join(parts[-steps:]) for file, parts in pending.items()}
        counts = Counter(ends.values())
        for file, end in ends.items():
            if end == file or (counts[end] == 1 and not _says_nothing(end, file)):
                found[file] = end
                del pending[file]
    return found | {file: file for file in pending}


def files_ending_in(end: str, files: Iterable[str]) -> list[str]:
    """Return the file that has this whole path, or else those whose last steps it is.

    The capture may have been made in another checkout, or through a link. So an absolute path also
    fits the files that share the longest end with it, if that has a folder as well as the name.
    """
    plain = {file: os.path.normpath(file) for file in files}
    if end in plain:
        return [end]
    if found := [file for file in plain if f"/{file}".endswith(f"/{end}")]:
        return found
    steps = [step for step in os.path.normpath(end).split("/") if step not in ("", "..", "~")]
    for first in range(max(len(steps) - 1, 1) if end.startswith(("/", "~/")) else 1):
        shorter = "/" + "/".join(steps[first:])
        if found := [file for file in plain if f"/{plain[file]}".endswith(shorter)]:
            return found
    return []
