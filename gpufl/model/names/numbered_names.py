"""Groups the names of ranges that differ only in a counter, such as `step 1` to `step 1500`.

A number can also tell parts of a model apart, as in `layer1` and `layer2`. The word before it, and
how many values it takes, decide which of the two it is.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, partial
from itertools import count

import numpy as np

from gpufl.model.arrays import Array, split

WILDCARD = "*"
# A number is taken for a counter once it has this many values, given the word before it.
_SURELY, _LIKELY, _UNKNOWN, _PART = 2, 10, 101, 1001
_LEAST_VALUES = {
    **dict.fromkeys(("step", "timestep", "iter", "iteration", "it", "epoch", "episode"), _SURELY),
    **dict.fromkeys(("request", "req", "frame", "trial", "round", "op"), _SURELY),
    # These can also be followed by a size.
    **dict.fromkeys(("batch", "microbatch", "minibatch", "mb", "chunk", "sample"), _LIKELY),
    **dict.fromkeys(("seq", "token", "run", "rep", "loop", "call", "task", "job"), _LIKELY),
    **dict.fromkeys(("layer", "layers", "block", "blocks", "conv", "stage", "head"), _PART),
    **dict.fromkeys(("expert", "experts", "rank", "gpu", "device", "stream", "worker"), _PART),
}
_INDEX_WORDS = ("id", "idx", "index", "no", "num", "number")  # as in step_id and layer_idx
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|0")
_NUMBER = re.compile("[0-9]+")
_CONTEXT_CHARACTERS = 40

# A name's form is the name with 0 in place of each number.
_form_of = partial(_NUMBER.sub, "0")


def _least_values(before: str) -> int:
    """Return how many values make a counter of the number that follows this text."""
    *_, earlier, last = ["", "", *map(str.lower, _WORD.findall(before))]
    is_index = last in _INDEX_WORDS
    if least := _LEAST_VALUES.get(earlier if is_index else last):
        return least
    if is_index or before.endswith("#"):
        return _LIKELY
    # PyTorch numbers the children of a module with a dot, as in `features.3`.
    return _PART if last.isalpha() and before.endswith(".") else _UNKNOWN


def _first_places(keys: Iterable[Hashable]) -> Array:
    """Return, for each key, the place at which that key first appears."""
    places: dict[Hashable, int] = {}
    return np.fromiter(map(places.setdefault, keys, count()), np.int32)


class NumberedNames:
    """Groups a list of names. `group_of` gives each name the index of its group's first member."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.group_of: Array = np.arange(len(names), dtype=np.int32)
        self._counters: dict[str, set[int]] = {}  # which numbers of each form are counters
        forms = _first_places(map(_form_of, names))
        alike = np.flatnonzero(np.bincount(forms)[forms] > 1)
        for first, members in split(forms[alike]):
            self._group(_form_of(names[first]), alike[members])
        self._sizes = np.bincount(self.group_of)

    def _group(self, form: str, members: Array) -> None:
        """Group the names of one form by those of their numbers that are not counters."""
        numbers = _NUMBER.findall(" ".join(map(self._names.__getitem__, members.tolist())))
        counters = self._counters[form] = set()
        others, per_name = [], len(numbers) // len(members)
        for nth, number in enumerate(_NUMBER.finditer(form)):
            column = numbers[nth::per_name]
            if (values := len(set(column))) == 1:
                continue
            before = form[max(number.start() - _CONTEXT_CHARACTERS, 0) : number.start()]
            if values >= _least_values(before):
                counters.add(nth)
            else:
                others.append(column)
        if counters:
            firsts = _first_places(zip(*others, strict=True)) if others else 0
            self.group_of[members] = members[firsts]

    def is_grouped(self, index: int) -> bool:
        return bool(self._sizes[self.group_of[index]] > 1)

    def label(self, index: int) -> str:
        """Return the name, with a wildcard for each counter if it is one of a group."""
        name = self._names[index]
        if not self.is_grouped(index):
            return name
        counters, places = self._counters[_form_of(name)], count()
        return _NUMBER.sub(lambda found: WILDCARD if next(places) in counters else found[0], name)

    @cached_property
    def by_label(self) -> dict[str, int]:
        """The groups that have several members, by their labels."""
        return {self.label(index): index for index in np.flatnonzero(self._sizes > 1).tolist()}
