"""Finds the loops in a sequence of tokens, at every level of nesting.

A loop has an anchor: a token, or a pair of neighbours, that comes once in each turn. The turns
between its occurrences are of about one length, and each has much the same order as the last.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import ceil, log

import numpy as np

from gpufl.model.arrays import Array, group, narrowed, run_starts

LEAST_TURNS = 3
_MOST_ANCHORS = 48
_COMPARED_TURNS = 7
_COMPARED_LAUNCHES = 4096
_LEAST_LIKENESS = 0.5
# These are values of _chance().
_FEW_KINDS, _ONE_KIND = 0.19, 0.75
_LEAST_BEYOND_CHANCE = 0.65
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
    sequences = [tokens] if names is tokens else [tokens, names]

    def are_loops(found: list[Loop]) -> list[Loop]:
        return [loop for loop in found if any(_keeps_its_order(each, loop) for each in sequences)]

    singles = are_loops(_anchored(tokens, is_pair=False))
    known = {(len(e.at), e.period) for e in singles if len(e.regular) == len(e.lengths)}
    pairs = _anchored(group(tokens[:-1], tokens[1:])[0], is_pair=True)
    return singles + are_loops([each for each in pairs if (len(each.at), each.period) not in known])


def _anchored(tokens: Array, is_pair: bool) -> list[Loop]:
    """Return a loop for the most evenly spaced token among each set that occurs alike."""
    narrow = narrowed(tokens)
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
    """Return whether the turns are more alike than chance would make them."""
    typical = tokens[loop.turn(loop.typical)][:_COMPARED_LAUNCHES]
    chance = _chance(typical)
    if chance > _FEW_KINDS:
        return _recurs_exactly(tokens, loop)
    # So many tokens in a row are unlikely to recur in a shuffled turn.
    size = max(ceil(log(8 * len(typical)) / -log(chance)), 2)
    turns = loop.regular
    picks = np.unique(np.linspace(0, len(turns) - 2, _COMPARED_TURNS).astype(np.intp)).tolist()
    alike, unlike, needed = 0, 0, len(picks) / 2
    while alike < needed and unlike <= needed:
        pick = picks.pop()
        earlier, later = (
            grams(tokens[loop.turn(turn)][:_COMPARED_LAUNCHES], size)
            for turn in turns[pick : pick + 2].tolist()
        )
        is_alike = share_among(later, earlier) >= _LEAST_LIKENESS
        alike, unlike = alike + is_alike, unlike + (not is_alike)
    return alike >= needed


def _recurs_exactly(tokens: Array, loop: Loop) -> bool:
    """Judge a loop of a few kinds of token, by how often one recurs exactly a period later."""
    (first, stop), middle, period = loop.span, int(loop.at[loop.typical]), loop.period
    reach = max(_COMPARED_LAUNCHES, 2 * period)
    near = tokens[max(first, middle - reach) : min(stop, middle + reach)]
    chance, same = _chance(near), float(np.mean(near[period:] == near[:-period]))
    return chance > _ONE_KIND or same - chance >= _LEAST_BEYOND_CHANCE * (1 - chance)


def _chance(tokens: Array) -> float:
    """Return how likely it is that two tokens, drawn at random, are the same."""
    shares = np.unique(tokens, return_counts=True)[1] / len(tokens)
    return float(shares @ shares)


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
