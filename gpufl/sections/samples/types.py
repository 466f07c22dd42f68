"""The types of the JSON report's `sampling`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


class Sampling(TypedDict):
    period_cycles: int
    total: int
    attributed: int
    non_user: int
    dropped: int
    lost: int


class Keys(Core):
    sampling: Sampling | None
