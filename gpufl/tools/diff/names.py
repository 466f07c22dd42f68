"""Which kernels of different builds are the same."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

# nvcc names what is private to a file after a hash, the file's name and often a second hash.
_PRIVATE = re.compile(r"(_GLOBAL__N__|_INTERNAL_|__nv_static_\d{1,4}__)[0-9a-f]{8}_(\d{1,3})_")
_SECOND_HASH = re.compile(r"_[0-9a-f]{8}")


def without_hashes(name: str) -> str:
    parts, at = [], 0
    while match := _PRIVATE.search(name, at):
        file_end = match.end() + int(match[2])
        parts += [name[at : match.end(1)], name[match.end() : file_end]]
        second = _SECOND_HASH.match(name, file_end)
        at = second.end() if second else file_end
    return "\0".join([*parts, name[at:]])


def match_names(captures: Sequence[Collection[str]]) -> list[dict[str, str]]:
    """For each capture, its name for each kernel. Keys are the last capture's names.

    Hashes are ignored unless some capture has two kernels that nothing else tells apart.
    """
    stems = {name: without_hashes(name) for names in captures for name in names}
    counts = (Counter(stems[name] for name in names) for names in captures)
    shared = {stem for each in counts for stem, count in each.items() if count > 1}
    latest = {stems[name]: name for names in captures for name in names}
    return [
        {name if stems[name] in shared else latest[stems[name]]: name for name in names}
        for names in captures
    ]
