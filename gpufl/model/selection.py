"""The part of a capture that the user asks for, by time, range and rank."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpufl.errors import UsageError

if TYPE_CHECKING:
    from gpufl.model.summary import Location


@dataclass(frozen=True)
class Selection:
    """What --from, --to, --range and --rank ask for. It is false if it selects everything."""

    start_ns: int | None = None  # Both times count from the capture's first event.
    end_ns: int | None = None
    range: str | Sequence[str] | None = None  # Ranges' names, or regular expressions for them.
    ranks: Collection[int] | None = None

    def __post_init__(self) -> None:
        if (self.start_ns or 0) < 0:
            raise UsageError("--from cannot be negative: times count from the first event.")
        if self.end_ns is not None and self.end_ns <= (self.start_ns or 0):
            raise UsageError("--to must be later than --from, which is 0 unless given.")
        if self.range is not None and not self.patterns():
            raise UsageError("--range needs a regular expression. Leave it out to get all work.")

    def patterns(self) -> list[str | re.Pattern[str]]:
        """Return the range patterns apart, since each has its own flags and group numbers."""
        given = () if self.range is None else self.range
        return [given] if isinstance(given, str | re.Pattern) else list(given)

    @property
    def by_time(self) -> bool:
        return self.start_ns is not None or self.end_ns is not None

    @property
    def within_processes(self) -> bool:
        """Whether it selects some of a process's rows, and not only whole processes."""
        return self.by_time or self.range is not None

    def __bool__(self) -> bool:
        return self.within_processes or self.ranks is not None


def parse_line(given: str) -> Location:
    """Return the file and the line that --line names."""
    if not (found := re.fullmatch(r"(.+):([0-9]{1,9})", given.strip(), re.DOTALL)):
        raise UsageError(
            f"--line takes FILE:LINE, such as model.py:41, and not {given[:200]!r}. The report's "
            "table of lines has them in that form."
        )
    return {"file": found[1], "line": int(found[2])}


def spell_ranks(ranks: Collection[int]) -> str:
    """Return the ranks as --rank takes them, such as 0,2-3."""
    present = set(ranks)
    firsts = sorted(rank for rank in present if rank - 1 not in present)
    lasts = sorted(rank for rank in present if rank + 1 not in present)
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
