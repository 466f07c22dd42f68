"""What a capture lacks, gathered from every part of the analysis."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Verdict:
    gaps: list[str] = field(default_factory=list)  # each makes the capture incomplete
    cautions: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.gaps

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.gaps, *self.cautions]))


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("ch", "ss")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def some_names(names: Iterable[str], shown: int = 3) -> str:
    """The first few, cut to fit in a sentence."""
    distinct = list(dict.fromkeys(names))
    short = [name if len(name) <= 100 else f"{name[:97]}..." for name in distinct[:shown]]
    more = len(distinct) - len(short)
    return "; ".join(short) + (f"; and {more:,} more" if more else "")
