"""The types of the JSON report's `sass_uncounted`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


class Uncounted(TypedDict):
    name: str
    launches: int | None
    reason: str


class Keys(Core):
    sass_uncounted: list[Uncounted] | None
