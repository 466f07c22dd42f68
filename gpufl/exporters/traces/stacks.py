"""The stacks of a trace's slices, and the arguments that sum each one up."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpufl.engine.operators.charges import charges_of
from gpufl.engine.profiles.merging import are_equal
from gpufl.engine.stacks.frames import COLUMNS, Frame, Kind
from gpufl.engine.stacks.tree import Stacks
from gpufl.exporters.frame_labels import module_path
from gpufl.model.arrays import Array, group

_FRAME_BITS = 32


class TraceStacks:
    """Numbers the distinct stacks of a file as its processes come. 0 stands for no stack."""

    def __init__(self) -> None:
        self.frames: list[tuple[Frame, bool]] = []  # Each distinct frame, and its `begins_call`.
        # These have each stack's innermost frame, and the stack of its caller.
        self.frame, self.parent = [0], [0]
        self._frame_numbers: dict[tuple[Frame, bool], int] = {}
        self._numbers: dict[int, int] = {}  # By those two.
        self._tree: Stacks | None = None
        self._of_frames = self._in_tree = np.zeros(1, np.int32)

    def turn_to(self, tree: Stacks) -> None:
        """Make the methods below work on this process's tree."""
        # The ranks of a job often have the very same tree.
        if len(tree) == 1 or (self._tree and are_equal(self._tree, tree)):
            return
        index, examples = group(*(getattr(tree, name) for name in COLUMNS))
        own = np.array(list(map(self._frame_number, _frames(tree, examples))))
        found, numbers = [0], self._numbers
        for parent, frame in zip(tree.parent[1:].tolist(), own[index[1:]].tolist(), strict=True):
            found.append(numbers.setdefault(found[parent] << _FRAME_BITS | frame, len(numbers) + 1))
            if found[-1] == len(self.frame):
                self.frame.append(frame)
                self.parent.append(found[parent])
        self._tree, self._of_frames = tree, np.array(found, np.int32)
        self._in_tree = np.zeros(len(self.frame), np.int32)
        self._in_tree[self._of_frames] = np.arange(len(tree))

    def _frame_number(self, frame: tuple[Frame, bool]) -> int:
        if self._frame_numbers.setdefault(frame, len(self.frames)) == len(self.frames):
            self.frames.append(frame)
        return self._frame_numbers[frame]

    def numbers(self, frames: Array) -> Array:
        """Return the number of the stack that ends in each of the process's frames."""
        return self._of_frames.take(frames)

    def arguments(self, numbers: Array) -> Iterator[dict[str, str]]:
        """Yield what the report charges the work of each of the process's stacks to."""
        tree = self._tree
        assert tree
        at, texts = self._in_tree.take(numbers), tree.texts
        line, backward = tree.user_line[at], tree.backward[at]
        named = line, tree.module[at], backward, charges_of(tree).charged[at]
        columns = *(tree.name[each] for each in named), tree.file[line], tree.line[line], backward
        for function, module, node, operator, file, number, is_backward in zip(
            *(each.tolist() for each in columns), strict=True
        ):
            found = {
                "line": f"{texts[file]}:{number}" if number else texts[function],
                "module": module_path(texts[module]) or texts[module],
                "backward": (texts[node] or "no node") if is_backward else "",
                "operator": texts[operator],
            }
            yield {key: text for key, text in found.items() if text}


def _frames(tree: Stacks, chosen: Array) -> Iterator[tuple[Frame, bool]]:
    texts, kinds = tree.texts, list(Kind)
    columns = (getattr(tree, name)[chosen].tolist() for name in COLUMNS)
    for kind, name, file, detail, line, begins_call in zip(*columns, strict=True):
        yield Frame(kinds[kind], texts[name], texts[file], line, texts[detail]), begins_call
