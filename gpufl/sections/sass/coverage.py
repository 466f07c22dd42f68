"""Proves which launches the SASS counts cover, and warns of those that they miss.

CUPTI can fail to instrument a kernel without saying so. But every warp runs its kernel's first
instruction exactly once, so that instruction's count says how many warps were counted. The recorder
notes how many warps it expected.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpufl.engine.selection import SelectedCapture
from gpufl.model.arrays import rows_in, sum_by
from gpufl.model.names.demangling import demangle_all
from gpufl.model.summary import Kernel
from gpufl.model.verdict import Verdict, counted, some_names
from gpufl.sections.sass.types import Uncounted

# With any of these options, the user has asked for only some launches to be counted.
_LIMITING_OPTIONS = ("kernel", "launch_skip", "launch_count", "skip_kernel")
_WORDS_OF_REASON = {
    "not_instrumented": "ran in the sass pass and got no counts",
    "partly_counted": "got SASS counts for only some of the launches",
    "not_seen": "ran in the kernel pass and did not appear in the sass pass",
    "not_selected": "fell outside --kernel, --skip-kernel, --launch-skip and --launch-count",
    "would_deadlock": "got no SASS counts, since counting them held one up for the other",
}


class Launches(NamedTuple):
    """The totals of some rows of `sass_launches`."""

    launches: int = 0
    instrumented_launches: int = 0
    instrumented_warps: int = 0


_NO_LAUNCHES = Launches()


@dataclass
class KernelCoverage:
    entry_warps: int = 0  # This is the count of the kernel's first instruction.
    direct: Launches = _NO_LAUNCHES
    replayed: Launches = _NO_LAUNCHES  # These ran in graphs.

    @property
    def launches(self) -> int:
        return self.direct.launches + self.replayed.launches

    @property
    def expected_warps(self) -> int:
        return self.direct.instrumented_warps + self.replayed.instrumented_warps

    @property
    def counted_launches(self) -> int | None:
        """The launches that the counts cover, or None if they fit no known set of launches."""
        if self.entry_warps == self.expected_warps:
            return self.direct.instrumented_launches + self.replayed.instrumented_launches
        if self.entry_warps == self.direct.instrumented_warps:
            return self.direct.instrumented_launches
        return None if self.entry_warps else 0


class Coverage:
    """Compares each kernel's counts with the launches that the sass and kernel passes saw."""

    def __init__(
        self, view: SelectedCapture, entry_warps: Mapping[str, int], kernels: Iterable[Kernel]
    ) -> None:
        self.by_kernel: dict[str, KernelCoverage] = defaultdict(KernelCoverage)
        totals = sum_by(view.counts("sass_launches"), ("name", "in_graph"), Launches._fields)
        for code, in_graph, *amounts in rows_in(totals):
            kernel = self.by_kernel[view.whole.names[code]]
            if in_graph:
                kernel.replayed = Launches(*amounts)
            else:
                kernel.direct = Launches(*amounts)
        for name, warps in entry_warps.items():
            self.by_kernel[name].entry_warps = warps
        self._timed = {each["name"]: each["launches"] for each in kernels if each["launches"]}
        processes = [file.metadata for file in view.whole.files]
        self._unlisted_replays = sum(n.replays for each in processes for n in each.unlisted_graphs)
        # The recorder stops counting kernels that would deadlock, which is a limit like the user's.
        skipped = [note.symbol.encode() for each in processes for note in each.skipped]
        self._deadlocking = set(demangle_all(skipped))
        self._is_limited = bool(skipped) or any(
            key in each.options for each in processes for key in _LIMITING_OPTIONS
        )

    def uncounted(self) -> list[Uncounted]:
        """Return the kernels that ran and whose counts are absent or short, with the reasons."""
        uncounted: list[Uncounted] = []
        for name in sorted({*self.by_kernel, *self._timed}):
            kernel = self.by_kernel.get(name, KernelCoverage())
            if kernel.entry_warps < kernel.expected_warps:
                reason = "partly_counted" if kernel.entry_warps else "not_instrumented"
            elif kernel.entry_warps:
                continue
            elif name in self._deadlocking:
                reason = "would_deadlock"
            elif not kernel.launches:
                reason = "not_seen"
            else:
                reason = "not_selected" if self._is_limited else "not_instrumented"
            launches = kernel.launches or self._timed.get(name)
            uncounted.append({"name": name, "launches": launches, "reason": reason})
        return uncounted

    def check(self, verdict: Verdict) -> None:
        uncounted, kernels, is_limited = self.uncounted(), self.by_kernel.items(), self._is_limited
        for reason, words in _WORDS_OF_REASON.items():
            if names := [each["name"] for each in uncounted if each["reason"] == reason]:
                was_asked_for = is_limited and reason in ("not_selected", "not_seen")
                (verdict.cautions if was_asked_for else verdict.gaps).append(
                    f"{counted(len(names), 'kernel')} {words}: {some_names(names)}."
                )
        if not any(each.entry_warps for _, each in kernels):
            hint = (
                "Check --kernel and --launch-skip." if is_limited else "No kernel was instrumented."
            )
            verdict.gaps.append(f"The sass pass is empty. {hint}")
        if names := [name for name, each in kernels if each.entry_warps > each.expected_warps]:
            verdict.cautions.append(
                f"The SASS counts of {counted(len(names), 'kernel')} include launches that could "
                "not be seen, from a graph or from the device, so sass_launches is unknown: "
                f"{some_names(names)}."
            )
        names = [name for name, each in kernels if each.launches != self._timed.get(name, 0)]
        if self._timed and names:
            verdict.cautions.append(
                "The runs did different work, as when the first uses up standard input or fills a "
                f"cache. Launch counts differ for {some_names(names)}."
            )
        has_replays = self._unlisted_replays or any(each.replayed.launches for _, each in kernels)
        if is_limited and has_replays:
            verdict.cautions.append(
                "Graph replays are not counted with --kernel, --skip-kernel, --launch-skip or "
                "--launch-count. Leave those out to count them."
            )
        elif self._unlisted_replays:
            verdict.gaps.append(
                f"{counted(self._unlisted_replays, 'graph replay')} may have run kernels that got "
                "no SASS counts: the graph is older than the capture, or has conditional nodes."
            )
