"""Finds the launch with which the body of a loop begins. The anchor may lie anywhere in it."""

from __future__ import annotations

import numpy as np

from gpufl.engine.stacks.tree import Stacks
from gpufl.engine.steps.launches import Launches, Role
from gpufl.engine.steps.loops import Loop
from gpufl.model.arrays import Array

_BEYOND = 8  # Most of this many launches beyond an edge of the loop do not occur within it.


def body_start(
    launches: Launches, tokens: Array, loop: Loop, stacks: Stacks, marked: Array, is_whole: bool
) -> int:
    """Return the position in the loop's typical turn that has the most signs of a beginning.

    `marked` has the positions of the first launches in ranges that are named as steps. `is_whole`
    says whether the launches reach from before the loop to after it.
    """
    turn = loop.turn(loop.typical)
    role = launches.role[turn]

    def follows(roles: Role) -> Array:
        """Mark what comes right after a run of launches with these roles."""
        has = role & roles.value != 0
        mask: Array = np.roll(has, 1) & ~has
        return mask

    is_upload = launches.has(Role.UPLOAD, turn)
    uploading = is_upload | (np.roll(is_upload, 1) & launches.has(Role.WAIT, turn))
    votes = 1.5 * (is_upload & ~np.roll(uploading, 1))
    votes += follows(Role.WAIT | Role.DOWNLOAD) & ~np.roll(uploading, 1)
    votes += follows(Role.OPTIMIZER)
    votes[marked[(marked >= turn.start) & (marked < turn.stop)] - turn.start] += 16
    votes += 8 * _turns_back(launches.only(turn), stacks)
    if is_whole:
        # The loop's edges show its phase, unless a turn that only differs looks like an edge.
        own = tokens[loop.at[0] : loop.at[-1]]
        for direction, rest in ((1, tokens[loop.at[-1] :]), (-1, tokens[: loop.at[0]][::-1])):
            same = _common(tokens[turn][::direction], rest)
            beyond = rest[same : same + _BEYOND]
            is_edge = 2 * np.count_nonzero(np.isin(beyond, own)) <= len(beyond)
            votes[direction * same % len(votes)] += 2.75 if is_edge else 0.75
    votes -= 4 * (launches.has(Role.OPTIMIZER | Role.BACKWARD, turn) & (launches.name[turn] >= 0))
    votes[launches.has(Role.WAIT, turn)] = -np.inf
    return turn.start + int(votes.argmax())


def _common(some: Array, others: Array) -> int:
    """Return how many tokens at the start of both are the same."""
    length = min(len(some), len(others))
    return int(np.append(some[:length] != others[:length], True).argmax())


def _turns_back(turn: Launches, stacks: Stacks) -> Array:
    """Mark where the function that holds the loop goes from its last line back to its first."""
    marks = np.zeros(len(turn))
    # The stack of backward work is that of its forward call.
    known = np.flatnonzero((turn.site > 0) & ~turn.has(Role.BACKWARD))
    if len(known) < 2:
        return marks
    outwards = [turn.frame[known]]
    while (above := stacks.parent.take(outwards[-1])).any():
        outwards.append(np.where(above > 0, above, outwards[-1]))
    # Other threads have other roots.
    roots = stacks.name.take(outwards[-1])
    own = np.flatnonzero(roots == np.bincount(roots).argmax())
    known, paths, depths = known[own], np.array(outwards), stacks.depth.take(outwards[0][own])
    for depth in range(1, int(depths.max()) + 1):
        frames = paths[np.maximum(depths - depth, 0), own]
        lines = stacks.line[frames]
        if np.ptp(stacks.name[frames]) or np.ptp(stacks.file[frames]):
            break
        if np.ptp(lines):
            marks[known] = (lines < np.roll(lines, 1)) & (np.roll(lines, 1) == lines.max())
            break
    # Replays and work without a stack may lie on either side of that place.
    for at in np.flatnonzero(marks).tolist():
        while not turn.site[at := at - 1] and at > -len(turn):
            marks[at] = 0.9
    return marks
