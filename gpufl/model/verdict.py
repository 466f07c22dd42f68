"""What a capture lacks, gathered from every part of the analysis."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Verdict:
    """Each entry is a sentence for the report's warnings."""

    gaps: list[str] = field(default_factory=list)  # Something is known to be missing.
    doubts: list[str] = field(default_factory=list)  # Nobody can tell whether anything is missing.
    cautions: list[str] = field(default_factory=list)  # These do not affect completeness.

    @property
    def complete(self) -> bool | None:
        """False with a gap, or else None with a doubt, or else True."""
        if self.gaps:
            return False
        return None if self.doubts else True

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.gaps, *self.doubts, *self.cautions]))


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("ch", "ss")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def some_names(names: Iterable[str], shown: int = 3) -> str:
    """Return the first few distinct names, cut to fit in a sentence."""
    distinct = list(dict.fromkeys(names))
    short = [name if len(name) <= 100 else f"{name[:97]}..." for name in distinct[:shown]]
    more = len(distinct) - len(short)
    return "; ".join(short) + (f"; and {more:,} more" if more else "")
