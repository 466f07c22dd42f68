"""Which operator the work of each stack belongs to.

Operators nest: aten::linear calls aten::addmm, which may call aten::copy_. Work belongs to the
innermost operator whose FLOPs are known, or else to the innermost of all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpufl.engine.operators.costs import PARTS, Cost, cost_of
from gpufl.engine.operators.inputs import parse, tensors
from gpufl.engine.stacks.frames import FrameTree, Kind
from gpufl.model.arrays import Array, group

_SHAPES_SHOWN = 3


class Operator(NamedTuple):
    name: str
    inputs: str  # The `detail` of its frames.

    @property
    def cost(self) -> Cost | None:
        return cost_of(self.name, self.inputs)

    @property
    def short_name(self) -> str:
        return self.name.removeprefix("aten::").removeprefix("_scaled_dot_product_")

    @property
    def shapes(self) -> str:
        """The first tensors' shapes, as a table shows them. A repeat of the last is left out."""
        shapes = [each.shape for each in tensors(parse(self.inputs))[:_SHAPES_SHOWN]]
        while len(shapes) > 1 and shapes[-1] == shapes[-2]:
            shapes.pop()
        return " ".join(
            "[?]" if each is None else f"[{','.join(map(str, each))}]" for each in shapes
        )


@dataclass(eq=False)
class Charges:
    """Each array has an entry for each frame."""

    operators: list[Operator]
    nesting: FrameTree  # The same frames, where only an operator inside another has a parent.
    operator: Array  # An operator frame's index into `operators`.
    # Frames share a number if they are the same operator inside the same operators, whichever line
    # called those. A frame that is no operator has 0.
    chain: Array
    has_flops: Array  # Whether the frame's calls count their FLOPs.
    charged: Array  # The frame that gets the work of the stack which ends here, or 0.

    def flops_begun(self) -> Array:
        """Return the FLOPs of the call that a piece of work begins, by the work's frame.

        Summed over any stretch of whole calls, such as a step, they count each call once.
        """
        costs = [each.cost for each in self.operators]
        flops = np.array([cost.flops if cost else 0 for cost in costs], np.float64)
        own = flops.take(self.operator) * (self.has_flops & self.nesting.begins_call)
        begun: Array = own.take(self.charged)
        return begun


# Several sections ask, and each result is freed with its process.
_known: WeakKeyDictionary[FrameTree, Charges] = WeakKeyDictionary()


def charges_of(stacks: FrameTree) -> Charges:
    if stacks not in _known:
        _known[stacks] = _find_charges(stacks)
    return _known[stacks]


def _find_charges(stacks: FrameTree) -> Charges:
    is_operator = stacks.kind == Kind.OPERATOR
    nesting = replace(stacks, parent=stacks.parent * (is_operator & is_operator[stacks.parent]))
    # Frame 0 comes first, so all the other kinds of frame get the number 0.
    operator, first = group(is_operator, stacks.name * is_operator, stacks.detail * is_operator)
    names, inputs = (column[first].tolist() for column in (stacks.name, stacks.detail))
    texts = stacks.texts
    operators = [Operator(texts[a], texts[b]) for a, b in zip(names, inputs, strict=True)]
    chain = operator
    for above in nesting.jumps():
        chain = group(chain, chain.take(above))[0]

    has_flops = np.array([each.cost is not None for each in operators]).take(operator)
    is_part = np.array([each.name in PARTS for each in operators]).take(operator)
    has_flops &= ~is_part | (nesting.innermost(has_flops).take(nesting.parent) == 0)
    counted = nesting.innermost(has_flops)

    # Autocast, a tensor subclass or a fallback makes one product call another, which then has the
    # FLOPs. What the outer one does beforehand, such as casting, is no part of any product.
    delegates = np.zeros(len(stacks), np.bool_)  # By chain.
    delegates[chain.take(counted.take(nesting.parent[has_flops]))] = True
    delegates[0] = True
    innermost = np.arange(len(stacks), dtype=np.int32) * is_operator
    charged = np.where(delegates.take(chain.take(counted)), innermost, counted)
    return Charges(operators, nesting, operator, chain, has_flops, charged)
