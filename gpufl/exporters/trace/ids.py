"""Process and thread ids that stay apart in one trace."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TypeVar

Key = TypeVar("Key")
_FIRST_SPARE = 1 << 23  # Linux's ids end at 2**22.
_USABLE = range(2**31)


def keep_apart(wanted: Mapping[Key, int | None]) -> dict[Key, int]:
    """Give each key the id that it wants, or a spare one if that is taken or unusable.

    Viewers merge tracks that share an id, and pids repeat across hosts.
    """
    taken = set(wanted.values())
    spare = (number for number in itertools.count(_FIRST_SPARE) if number not in taken)
    given: dict[int, Key] = {}
    for key, number in wanted.items():
        is_free = number is not None and number in _USABLE and number not in given
        given[number if number is not None and is_free else next(spare)] = key
    return {key: number for number, key in given.items()}
