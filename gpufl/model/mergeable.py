"""Totals that can be added together, so that each worker can sum its own processes."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

_Self = TypeVar("_Self", bound="Mergeable")


class Mergeable:
    """Merges attribute by attribute. A subclass whose totals are not plain sums overrides merge."""

    def merge(self: _Self, later: _Self) -> None:
        """Add the totals of processes that come after this object's in the capture."""
        for name, own in vars(self).items():
            more = getattr(later, name)
            match own:
                case bool():
                    setattr(self, name, own or more)
                case int() | np.ndarray():
                    setattr(self, name, own + more)
                case list():
                    own.extend(more)
                case dict():  # A Counter adds up. In any other dict, the later value wins.
                    own.update(more)
                case _:
                    own.merge(more)
