"""Finds the loops in a sequence of tokens, at every level of nesting.

A loop has an anchor: a token, or a pair of neighbours, that comes once in each turn. The turns
between its occurrences are of about one length, and each has much the same order as the last.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import ceil, log

import numpy as np

from gpufl.model.arrays import Array, group, run_starts

LEAST_TURNS = 3
_MOST_ANCHORS = 48
_COMPARED_TURNS = 7
_COMPARED_LAUNCHES = 4096
_LONGEST_GRAM = 24
_LEAST_LIKENESS = 0.5
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(eq=False)
class Loop:
    at: Array  # The positions of the anchor. Those of a pair are those of its second token.
    is_pair: bool
    support: int  # How many tokens come as often, over the same stretch.

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.at)

    @cached_property
    def period(self) -> int:
        """The median length of a turn."""
        return int(np.sort(self.lengths)[(len(self.lengths) - 1) // 2])

    @cached_property
    def regular(self) -> Array:
        """The indices of the turns that are more than half and less than twice the period."""
        return np.flatnonzero((2 * self.lengths > self.period) & (self.lengths < 2 * self.period))

    @cached_property
    def covered(self) -> int:
        """The number of launches in the regular turns, and in the turn after the last anchor."""
        return int(self.lengths[self.regular].sum()) + self.period

    @cached_property
    def typical(self) -> int:
        """The index of a turn of the median length, from the later part of the loop."""
        exact = np.flatnonzero(self.lengths == self.period)
        return int(exact[2 * len(exact) // 3])

    def turn(self, index: int) -> slice[int, int, None]:
        return slice(int(self.at[index]), int(self.at[index + 1]))

    @property
    def span(self) -> tuple[int, int]:
        return int(self.at[self.regular[0]]), int(self.at[self.regular[-1] + 1])


def find_loops(tokens: Array, names: Array) -> list[Loop]:
    """Return the loops among tokens that are numbered from 0. One loop may come several times.

    Turns that launch the same `names` from other stacks are alike too.
    """
    if len(tokens) < LEAST_TURNS:
        return []
    singles = _anchored(tokens, is_pair=False)
    known = {len(each.at) for each in singles if len(each.regular) == len(each.lengths)}
    pairs = _anchored(group(tokens[:-1], tokens[1:])[0], is_pair=True)
    loops = singles + [each for each in pairs if len(each.at) not in known]
    sequences = [tokens] if names is tokens else [tokens, names]
    return [loop for loop in loops if any(_keeps_its_order(each, loop) for each in sequences)]


def _anchored(tokens: Array, is_pair: bool) -> list[Loop]:
    """Return a loop for the most evenly spaced token among each set that occurs alike."""
    narrow = tokens.astype(np.min_scalar_type(int(tokens.max())))  # Few bits sort in linear time.
    at = np.argsort(narrow, kind="stable")
    starts = run_starts(narrow.take(at))
    counts = np.diff(starts, append=len(at))
    first, last = at[starts], at[starts + counts - 1]
    distances = np.diff(at, prepend=0).astype(np.float64)
    distances[starts] = 0
    # This is 1 for a token that is evenly spaced, and grows as it comes in bursts.
    unevenness = np.add.reduceat(distances**2, starts) * (counts - 1)
    unevenness /= np.maximum(last - first, 1).astype(np.float64) ** 2

    often = np.flatnonzero(counts >= LEAST_TURNS)
    often = often[np.argsort(unevenness[often], kind="stable")]
    eighths = (each[often] * 8 // len(at) for each in (first, last))
    sets, best = group(counts[often], *eighths)
    support, chosen = np.bincount(sets), often[best]
    promise = (last - first)[chosen] * np.sqrt(support) / np.maximum(unevenness[chosen], 1)
    loops = [
        Loop(at[starts[token] :][: counts[token]] + is_pair, is_pair, int(alike))
        for token, alike in np.array([chosen, support]).T[np.argsort(-promise)[:_MOST_ANCHORS]]
    ]
    return [
        each for each in loops if len(each.regular) >= max(0.6 * len(each.lengths), LEAST_TURNS - 1)
    ]


def _keeps_its_order(tokens: Array, loop: Loop) -> bool:
    """Return whether most of a few pairs of turns are more alike than chance would make them."""
    turns = loop.regular
    picks = np.unique(np.linspace(0, len(turns) - 2, _COMPARED_TURNS).astype(np.intp)).tolist()
    size, needed = _gram_size(tokens[loop.turn(loop.typical)][:_COMPARED_LAUNCHES]), len(picks) / 2
    alike = unlike = 0
    for pick in reversed(picks):
        earlier, later = (
            grams(tokens[each.start : min(each.stop, each.start + _COMPARED_LAUNCHES)], size)
            for each in map(loop.turn, turns[pick : pick + 2].tolist())
        )
        if share_among(later, earlier) >= _LEAST_LIKENESS:
            alike += 1
        else:
            unlike += 1
        if alike >= needed or unlike > needed:
            break
    return alike >= needed


def _gram_size(turn: Array) -> int:
    """Return how many tokens in a row are unlikely to recur in a shuffled turn."""
    shares = np.unique(turn, return_counts=True)[1] / len(turn)
    chance = min(float(shares @ shares), 0.99)
    return min(max(ceil(log(8 * len(turn)) / -log(chance)), 2), _LONGEST_GRAM, len(turn) + 1)


def grams(turn: Array, size: int) -> Array:
    """Return a hash of the `size` tokens from each position on, going round at the turn's end."""
    tokens = np.resize(turn, len(turn) + size).astype(np.uint64)
    hashes = np.zeros(len(turn), np.uint64)
    for offset in range(size):
        hashes += tokens[offset : offset + len(turn)]
        hashes *= _HASH_MULTIPLIER
    return hashes


def share_among(values: Array, others: Array) -> float:
    """Return the share of the values that occur among the others."""
    others = np.sort(others)
    found = others.take(np.searchsorted(others, values), mode="clip") == values
    return np.count_nonzero(found) / len(values)
