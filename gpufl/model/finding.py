"""One finding, and the words for its numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# Less than this is not worth anyone's attention, whatever share of a short run it is.
LEAST_NS = 100_000


@dataclass
class Finding:
    kind: str
    title: str
    evidence: str
    advice: str | None
    share: float | None
    measures: dict[str, Any] = field(default_factory=dict)
    kernel: str | None = None
    location: dict[str, Any] | None = None

    def entry(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "title": self.title,
            "kernel": self.kernel,
            "location": self.location,
            "share": None if self.share is None else round(min(self.share, 1.0), 4),
            "evidence": self.evidence,
            "advice": self.advice,
            "measures": {
                key: round(value, 4) if isinstance(value, float) else value
                for key, value in self.measures.items()
            },
        }


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while value >= 999.5 and power + 1 < len(units):
        value, power = value / 1000, power + 1
    return f"{value:.3g} {units[power]}" if value < 999.5 else f"{value:,.0f} {units[power]}"


def duration(nanoseconds: float) -> str:
    return _scaled(nanoseconds, ("ns", "us", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))
