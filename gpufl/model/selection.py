"""The part of a capture that the user asks for, by time, range, rank and step."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, Literal

from gpufl.errors import UsageError

if TYPE_CHECKING:
    from gpufl.model.summary import Location

STEADY: Final = "steady"
ALL: Final = "all"
StepChoice = Literal["steady"] | tuple[range, ...]
_STEP_SPAN = re.compile(r"(\d{1,12})(?:(-)(\d{1,12})?)?", re.ASCII)
_LAST_STEP = 10**12


@dataclass(frozen=True)
class Selection:
    """What --from, --to, --range, --rank and --steps ask for. It is false if that is everything."""

    start_ns: int | None = None  # Both times count from the capture's first event.
    end_ns: int | None = None
    range: str | Sequence[str] | None = None  # Ranges' names, or regular expressions for them.
    ranks: Collection[int] | None = None
    # `steady`, or numbers such as `3-5`. `all` selects everything, and has the warm-up judged too.
    steps: str | None = None

    def __post_init__(self) -> None:
        if (self.start_ns or 0) < 0:
            raise UsageError("--from cannot be negative: times count from the first event.")
        if self.end_ns is not None and self.end_ns <= (self.start_ns or 0):
            raise UsageError("--to must be later than --from, which is 0 unless given.")
        if self.range is not None and not self.patterns():
            raise UsageError("--range needs a regular expression. Leave it out to get all work.")
        self.step_choice()

    def step_choice(self) -> StepChoice | None:
        """Return the steps whose rows are selected, or None if that does not depend on the step."""
        if self.steps is None or self.steps == ALL:
            return None
        return STEADY if self.steps == STEADY else tuple(map(_step_span, self.steps.split(",")))

    def patterns(self) -> list[str | re.Pattern[str]]:
        """Return the range patterns apart, since each has its own flags and group numbers."""
        given = () if self.range is None else self.range
        return [given] if isinstance(given, str | re.Pattern) else list(given)

    @property
    def by_time(self) -> bool:
        return self.start_ns is not None or self.end_ns is not None

    @property
    def by_steps(self) -> bool:
        return self.steps not in (None, ALL)

    @property
    def within_processes(self) -> bool:
        """Whether it selects some of a process's rows, and not only whole processes."""
        return self.by_time or self.by_steps or self.range is not None

    def __bool__(self) -> bool:
        return self.within_processes or self.ranks is not None


def _step_span(text: str) -> range:
    if found := _STEP_SPAN.fullmatch(text.strip()):
        last = int(found[3] or (_LAST_STEP if found[2] else found[1]))
        if span := range(int(found[1]), last + 1):
            return span
    raise UsageError(
        f"--steps takes steady, all, or numbers such as 3-5, 7,9 or 10-, not {text[:40]!r}. The "
        "first step is 0."
    )


def parse_line(given: str) -> Location:
    """Return the file and the line that --line names."""
    if not (found := re.fullmatch(r"(.+):([0-9]{1,10})", given.strip(), re.DOTALL)):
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
