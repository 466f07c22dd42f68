"""Finds the kernels that are the same in different builds, and those that the user chose."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from gpufl.errors import UsageError
from gpufl.model.names.families import is_whole_replay
from gpufl.model.names.numbering import NUMBERED
from gpufl.model.names.patterns import kernels_named
from gpufl.model.names.short_names import LIMIT, described, fit_names, short_names
from gpufl.model.verdict import some_names
from gpufl.tools.diff.gate import Rules
from gpufl.tools.diff.launches import Launches
from gpufl.tools.diff.measurement import Kernel, Measurement

# A kernel in each capture of each side that has some pass, with None where it did not run.
Sides = tuple[list[Kernel | None], list[Kernel | None]]

# nvcc names what is private to a file after a hash, the file's name and often a second hash.
_PRIVATE = re.compile(r"(_GLOBAL__N__|_INTERNAL_|__nv_static_\d{1,4}__)[0-9a-f]{8}_(\d{1,3})_")
_SECOND_HASH = re.compile(r"_[0-9a-f]{8}")


class MatchedCaptures:
    """The captures of both sides, with their kernels under common names."""

    def __init__(
        self, before: Sequence[Measurement], after: Sequence[Measurement], rules: Rules
    ) -> None:
        self.all = [*before, *after]
        self._first_after = len(before)
        self._own_names = match_names([capture.kernels for capture in self.all])
        self.names, self.warnings = choose(self._own_names, rules)

    def in_pass(self, wanted: str) -> dict[str, Sides]:
        """Return each kernel in the captures that have the pass, if both sides have any."""
        having = [at for at, capture in enumerate(self.all) if wanted in capture.passes]
        before = [at for at in having if at < self._first_after]
        if not before or not (after := having[len(before) :]):
            return {}
        return {name: (self._find(name, before), self._find(name, after)) for name in self.names}

    def _find(self, name: str, captures: Sequence[int]) -> list[Kernel | None]:
        own_names = ((self.all[at], self._own_names[at].get(name)) for at in captures)
        return [None if own is None else capture.kernels[own] for capture, own in own_names]

    def launches(self) -> list[dict[str, Launches]]:
        """Return the finished launches of all kernels, chosen or not, in each timed capture."""
        return [
            {name: found for name, own in names.items() if (found := each.kernels[own].finished)}
            for each, names in zip(self.all, self._own_names, strict=True)
            if "kernel" in each.passes
        ]

    @property
    def has_all_kernels(self) -> bool:
        return set(self.names).issuperset(name for names in self._own_names for name in names)

    def common_names(self) -> dict[str, str]:
        """Map each capture's own names of the chosen kernels to their common names."""
        return {each[name]: name for each in self._own_names for name in self.names if name in each}

    def name_before(self, name: str) -> str | None:
        earlier = self._own_names[: self._first_after]
        return next((each[name] for each in earlier if name in each), None)


def match_names(captures: Sequence[Collection[str]]) -> list[dict[str, str]]:
    """For each capture, map the common name of each of its kernels to its own name for it.

    The common name is the one in the last capture that has the kernel. nvcc's hashes and a
    compiler's numbers are ignored, unless a capture has two kernels that nothing else tells apart.
    """
    stems = {name: _stem(name) for names in captures for name in names}
    counts = (Counter(stems[name] for name in names) for names in captures)
    shared = {stem for each in counts for stem, count in each.items() if count > 1}
    latest = {stems[name]: name for names in captures for name in names}
    return [
        {name if stems[name] in shared else latest[stems[name]]: name for name in names}
        for names in captures
    ]


def _stem(name: str) -> str:
    if is_whole_replay(name):
        return "CUDA graph\0"
    if numbered := NUMBERED.fullmatch(name):
        return f"{numbered[1]}\0"
    parts, at = [], 0
    while match := _PRIVATE.search(name, at):
        file_end = match.end() + int(match[2])
        parts += [name[at : match.end(1)], name[match.end() : file_end]]
        second = _SECOND_HASH.match(name, file_end)
        at = second.end() if second else file_end
    return "\0".join([*parts, name[at:]])


def choose(captures: Sequence[Mapping[str, str]], rules: Rules) -> tuple[list[str], list[str]]:
    """Return the common names that --kernel and --skip-kernel leave, and any warnings."""
    names = sorted({name for capture in captures for name in capture})
    if not rules.kernel and not rules.skip_kernel:
        return names, []
    shorts = described(names)
    labels = set(shorts.items())
    # A short name depends on the kernels beside it, so a capture's report may show another.
    for capture in captures:
        own_shorts = short_names(sorted(capture.values()))
        labels |= {(name, text) for name, own in capture.items() for text in (own, own_shorts[own])}

    known = (
        f"The captures have: {some_names(fit_names(shorts, LIMIT).values(), 8) or 'no kernels'}."
    )
    kept = kernels_named(rules.kernel, labels, "--kernel") if rules.kernel else set(names)
    if rules.kernel and not kept:
        raise UsageError(f"--kernel matches no kernel. {known}")
    if not rules.skip_kernel:
        return sorted(kept), []
    if not (skipped := kernels_named(rules.skip_kernel, labels, "--skip-kernel")):
        return sorted(kept), [f"--skip-kernel matches no kernel, so none is left out. {known}"]
    return sorted(kept - skipped), []
