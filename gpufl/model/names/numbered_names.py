"""Groups names that differ only in a counter, such as `step 1` to `step 1500`.

A number can also tell parts apart, as in `layer1` and `layer2`. The word before it, and how many
values it takes, decide which it is.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.model.arrays import Array, group

WILDCARD = "*"
# A number is a counter once it takes so many values, given the word before it.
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
_CONTEXT = 40  # characters before a number


def _least_values(before: str) -> int:
    """Returns how many values make a counter of the number that follows this text."""
    *_, earlier, last = ["", "", *map(str.lower, _WORD.findall(before[-_CONTEXT:]))]
    is_index = last in _INDEX_WORDS
    if least := _LEAST_VALUES.get(earlier if is_index else last):
        return least
    if is_index or before.endswith("#"):
        return _LIKELY
    # PyTorch numbers the children of a module so: `features.3`.
    return _PART if last.isalpha() and before.endswith(".") else _UNKNOWN


class NumberedNames:
    """Names are known by their index. A group is known by the index of its first member."""

    def __init__(self, names: pa.Array) -> None:
        self._names = names
        self.group_of: Array = np.arange(len(names), dtype=np.int32)
        # A name's form is the name with 0 for each number. These are the counters in each form.
        self._counters: dict[str, set[int]] = defaultdict(set)
        forms = pc.dictionary_encode(pc.replace_substring_regex(names, _NUMBER.pattern, "0"))
        form = forms.indices.to_numpy()
        rows = np.flatnonzero(np.bincount(form)[form] > 1)
        if len(rows):
            self._group(rows, form[rows], forms.dictionary)
        self._sizes = np.bincount(self.group_of)

    def _group(self, rows: Array, form: Array, forms: pa.Array) -> None:
        # Each name's numbers, with an empty one at either end that is not a digit.
        lists = pc.split_pattern_regex(self._names.take(rows), "[^0-9]+")
        numbers, offsets = lists.flatten(), lists.offsets.to_numpy()
        row = np.repeat(np.arange(len(rows)), np.diff(offsets))
        place = np.arange(len(row)) - offsets[row]
        # A slot is one place in one form.
        slot, firsts = group(form[row], place)
        distinct = group(slot, pc.dictionary_encode(numbers).indices.to_numpy())[1]
        values = np.bincount(slot[distinct])
        is_counter = np.zeros(len(firsts), np.bool_)
        varying = np.flatnonzero(values > 1)
        own_forms = forms.take(form[row[firsts[varying]]]).to_pylist()
        for at, text, nth in zip(varying, own_forms, place[firsts[varying]].tolist(), strict=True):
            nth -= not text.startswith("0")
            if values[at] >= _least_values("0".join(text.split("0", nth + 1)[:-1])):
                is_counter[at] = True
                self._counters[text].add(nth)
        others = pa.ListArray.from_arrays(offsets, pc.if_else(is_counter[slot], "", numbers))
        member, first = group(
            form, pc.dictionary_encode(pc.binary_join(others, " ")).indices.to_numpy()
        )
        self.group_of[rows] = rows[first[member]]

    def is_grouped(self, index: int) -> bool:
        return bool(self._sizes[self.group_of[index]] > 1)

    def label(self, index: int) -> str:
        """Returns the name, with a wildcard for each counter if it is one of a group."""
        name: str = self._names[index].as_py()
        if not self.is_grouped(index):
            return name
        counters, places = self._counters[_NUMBER.sub("0", name)], iter(range(len(name)))
        return _NUMBER.sub(lambda found: WILDCARD if next(places) in counters else found[0], name)

    @cached_property
    def by_label(self) -> dict[str, int]:
        """The groups that have several members."""
        return {self.label(index): index for index in np.flatnonzero(self._sizes > 1).tolist()}
