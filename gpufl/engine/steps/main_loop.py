"""Chooses the loop whose turns the user would call steps.

Layers in a step, micro-batches in a step and steps in an epoch all have one form: k turns of an
inner loop, and then something else. What that something is tells them apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from gpufl.engine.stacks.frames import Kind
from gpufl.engine.stacks.tree import Stacks
from gpufl.engine.steps.launches import Launches, Role
from gpufl.engine.steps.loops import Loop, grams, share_among
from gpufl.model.arrays import Array

_NESTED = 1.75  # A loop whose turns are this many times as long as another's is a level above it.
# Steps make up this much of the launches and of the time of any loop around them, or else nearly
# all of its busy time.
_MAIN_PART, _MAIN_PART_OF_TIME, _NEARLY_ALL = 0.6, 0.4, 0.8
_MOST_LAYERS, _MOSTLY = 128, 0.7
_FROM_HOST = Role.WAIT | Role.UPLOAD | Role.DOWNLOAD | Role.REPLAY  # No layer has these.
# A loop that is less than half of the work must be this long, and come last unless it trains.
_LEAST_MINOR_TURNS, _LEAST_MINOR_LAUNCHES = 5, 24


class Chooser:
    def __init__(self, launches: Launches, stacks: Stacks, marked_turns: int) -> None:
        """`marked_turns` is the number of ranges whose name says that they are steps."""
        self._launches, self._stacks, self._marked_turns = launches, stacks, marked_turns
        self._busy_ns = np.append(0, np.cumsum(launches.gpu_ns))
        is_module = stacks.kind == Kind.MODULE
        outermost = is_module & (stacks.module.take(stacks.parent) == 0)
        self._model: Array = stacks.innermost(outermost)

    def main_loop(self, loops: Sequence[Loop]) -> Loop | None:
        """Return the loop of steps, or None if none of these is the program's main loop."""
        if marked := [each for each in loops if abs(len(each.at) - self._marked_turns) <= 1]:
            return max(marked, key=_fitness)
        loops = [each for each in loops if self._could_be_steps(each)]
        if training := [each for each in loops if self._trains(each)]:
            # An anchor in the forward pass would count each batch of an evaluation as a step.
            shares = np.array(list(map(self._share_that_trains, training)))
            return self._levels(list(compress(training, shares >= 0.97 * shares.max())))[0]
        # The loops around a single step of training are its layers and its parameters.
        if not loops or (self._trained_once() and max(map(self._share, loops)) < _NEARLY_ALL):
            return None
        inner, *around = self._levels(loops)
        for outer in around:
            if not self._is_part_of(inner, outer):
                break
            inner = outer
        return None if not around and self._are_layers(inner) else inner

    def _are_layers(self, loop: Loop) -> bool:
        """Recognize a transformer that ran once or twice, where no stack shows its modules."""
        launches, turn = self._launches, loop.turn(loop.typical)
        if len(loop.at) > _MOST_LAYERS or launches.has(_FROM_HOST, turn).any():
            return False
        rest = slice(int(loop.at[-1]), None)
        is_new = ~np.isin(launches.name[rest], launches.name[turn])
        has_head = launches.has(Role.KERNEL, rest) & is_new
        return bool(np.count_nonzero(launches.has(Role.ATTENDS, turn)) == 1 and has_head.any())

    def _weight(self, loop: Loop) -> float:
        """Rank loops that follow each other. The main one is large, varied and late."""
        names = len(np.unique(self._launches.name[loop.turn(loop.typical)]))
        lateness = loop.span[1] / len(self._launches)
        return float(self._share(loop) * names**0.5 * (0.25 + lateness))

    def _share(self, loop: Loop) -> float:
        """Return the mean of the loop's shares of the launches and of the GPU's time."""
        turns = np.diff(self._busy_ns[loop.at])[loop.regular]
        of_time = float(turns.sum() + turns.mean()) / max(int(self._busy_ns[-1]), 1)
        return (min(loop.covered / len(self._launches), 1) + min(of_time, 1)) / 2

    def _could_be_steps(self, loop: Loop) -> bool:
        launches, turn = self._launches, loop.turn(loop.typical)
        if not launches.has(Role.KERNEL, turn).any():  # Weights are made and saved like this.
            return bool(launches.gpu_ns[turn].any() and not launches.has(Role.KERNEL).any())
        is_one_phase = any(
            launches.has(each, turn).all() for each in (Role.OPTIMIZER, Role.BACKWARD)
        )
        if is_one_phase and not launches.has(Role.REPLAY, turn).any():
            return False
        if self._is_inside_model(loop):
            return False
        # A row of lines that launch the same kernels is no loop.
        sites = launches.site[slice(*loop.span)]
        if sites.all() and np.count_nonzero(np.bincount(sites)) > _MOSTLY * len(sites):
            return False
        is_long = len(loop.at) >= _LEAST_MINOR_TURNS and loop.covered >= _LEAST_MINOR_LAUNCHES
        after = np.count_nonzero(launches.has(Role.KERNEL, slice(loop.span[1], None)))
        stands_out = is_long and (after < loop.covered or self._trains(loop))
        return bool(stands_out) or self._share(loop) >= 0.5

    def _is_inside_model(self, loop: Loop) -> bool:
        """Return whether a turn is a part of one call of a module, as a layer's is."""
        models, turn = self._model.take(self._launches.frame), loop.turn(loop.typical)
        model = models[turn.start]
        if not model or (models[turn] != model).any():
            return False
        # The module then has other work too. What only its first call does is no proof of that.
        sites, later = self._launches.site, slice(int(loop.at[1]), None)
        return not np.isin(sites[later][models[later] == model], sites[turn]).all()

    def _trains(self, loop: Loop) -> bool:
        turn = loop.turn(loop.typical)
        optimizes = self._launches.has(Role.OPTIMIZER, turn)
        others = self._launches.has(Role.KERNEL, turn) & ~optimizes
        replays = self._launches.has(Role.REPLAY, turn)
        return bool(optimizes.any() and (others | replays).any() and self._is_large(loop))

    def _share_that_trains(self, loop: Loop) -> float:
        optimizes = np.flatnonzero(self._launches.has(Role.OPTIMIZER))
        return float(np.mean(np.diff(np.searchsorted(optimizes, loop.at)) > 0))

    def _is_large(self, loop: Loop) -> bool:
        """Tell a loop of training from one over the parameters, within an optimizer's step."""
        optimizes = np.flatnonzero(self._launches.has(Role.OPTIMIZER))
        return bool(loop.covered >= 0.2 * (optimizes[-1] - optimizes[0]))

    def _trained_once(self) -> bool:
        return bool(self._launches.has(Role.OPTIMIZER | Role.BACKWARD).any())

    def _sizes(self, loop: Loop) -> tuple[float, float, float]:
        """Return the loop's launches, its busy time and its elapsed time, by its median turn."""
        turns = len(loop.regular) + 1
        busy = np.median(np.diff(self._busy_ns[loop.at])[loop.regular])
        elapsed = np.median(np.diff(self._launches.start_ns[loop.at])[loop.regular])
        return loop.covered, float(turns * busy), float(turns * elapsed)

    def _levels(self, loops: Sequence[Loop]) -> list[Loop]:
        """Return the heaviest loop with those around it and in it, from the innermost out."""
        first, last = max(loops, key=self._weight).span
        loops = [
            each
            for each in loops
            if 2 * (min(each.span[1], last) - max(each.span[0], first)) >= last - first
        ]
        sizes = np.array(list(map(self._sizes, loops)))
        launches, busy, elapsed = (sizes / np.maximum(sizes.max(axis=0), 1)).T
        is_main = (launches >= _MAIN_PART) & (np.maximum(busy, elapsed) >= _MAIN_PART_OF_TIME)
        is_main |= busy >= _NEARLY_ALL
        loops = list(compress(loops, is_main)) or loops
        levels: list[list[Loop]] = []
        for loop in sorted(loops, key=lambda each: each.period):
            if not levels or loop.period >= _NESTED * levels[-1][0].period:
                levels.append([])
            levels[-1].append(loop)
        return [max(level, key=_fitness) for level in levels]

    def _is_part_of(self, inner: Loop, outer: Loop) -> bool:
        """Return whether the inner turns are parts of a step, rather than steps with interludes."""
        launches = self._launches
        own, extra = inner.turn(inner.typical), self._between(inner, outer)
        kernels = extra[launches.has(Role.KERNEL, extra)]
        if not len(extra) or self._runs_again(kernels, own):
            return False
        counts = np.diff(np.searchsorted(inner.at, outer.at))
        turns = int(counts[outer.typical])
        if launches.gpu_ns[kernels].sum() > turns * launches.gpu_ns[own].sum():
            return True
        # Layers and micro-batches are as many every time, and tokens of an answer are not.
        if turns > _MOST_LAYERS or np.mean(counts == turns) < _MOSTLY:
            return False
        is_commoner = len(outer.at) >= turns
        calls_model = self._model.take(launches.frame[own]).any()
        if launches.has(Role.BACKWARD, own).any():  # An update that is written by hand follows.
            return len(kernels) > 0 and not self._updates(own)
        if calls_model:
            return False
        # New input that only the outer loop takes is a request, which the inner turns answer.
        is_request = bool(launches.has(Role.UPLOAD, extra).any())
        if launches.has(Role.UPLOAD | Role.REPLAY, own).any():
            return is_commoner and len(kernels) > 0 and not is_request
        # A wait is no sign, and a read is little: the step must stay the same once they are mended.
        if launches.has(Role.DOWNLOAD, own).any():
            return len(kernels) > 0 and not is_request
        return len(kernels) > 0 or is_commoner or is_request

    def _updates(self, turn: slice) -> bool:
        """Return whether much of a turn lies outside the model and its backward pass."""
        launches = self._launches
        outside = (self._model.take(launches.frame[turn]) == 0) & launches.has(Role.KERNEL, turn)
        return bool(np.mean(outside & ~launches.has(Role.BACKWARD, turn)) > 0.15)

    def _between(self, inner: Loop, outer: Loop) -> Array:
        """Return the positions of what each turn of the outer loop has and an inner one lacks."""
        tokens = self._launches.name + (self._launches.site.astype(np.int64) << 32)
        own, other = (outer.turn(int(each)) for each in outer.regular[-2:])
        is_extra = ~np.isin(tokens[own], tokens[inner.turn(inner.typical)])
        return own.start + np.flatnonzero(is_extra & np.isin(tokens[own], tokens[other]))

    def _runs_again(self, kernels: Array, turn: slice) -> bool:
        """Return whether the kernels run the turn's model again, as evaluation or prefill does."""
        names = self._launches.name
        own = names[turn][self._launches.has(Role.KERNEL, turn)]
        if len(kernels) < max(0.2 * len(own), 4):
            return False
        return share_among(grams(names[kernels], 2), grams(own, 2)) >= 0.5


def _fitness(loop: Loop) -> tuple[bool, float, int]:
    """Rank the anchors of one level. One that set-up uses too has a count that few others share."""
    regular = len(loop.regular) / len(loop.lengths)
    is_plain = regular >= 0.9 and not loop.is_pair
    return is_plain, loop.support * loop.covered * regular**4, -len(loop.at)
