"""What to compare, and what counts as a regression."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    fail_above: float | None = None  # in percent; without it there is no gate
    measure: str = "time"  # or "instructions"
    scope: str = "all"  # or "launch" or "total"
    min_duration_ns: int = 0
    noise_floor: float | None = None  # in percent; by default it depends on the number of captures
    kernel: str | None = None  # a name, or a regular expression
    skip_kernel: str | None = None
