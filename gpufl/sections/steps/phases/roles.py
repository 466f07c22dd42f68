"""Tells by their stacks the four parts of training: data, forward, backward and optimizer."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from gpufl.engine.host.causes import Cause
from gpufl.engine.host.periods import host_threads
from gpufl.engine.process_view import ProcessView
from gpufl.engine.stacks.frames import Kind
from gpufl.engine.stacks.tree import Stacks
from gpufl.model.arrays import Array
from gpufl.model.owners import Owner

DATA, FORWARD, BACKWARD, OPTIMIZER = ROLES = ("data", "forward", "backward", "optimizer")

_OPTIMIZER_FILE = re.compile(r"/(?:optim(?:izers?)?|optax)/(?!lr_scheduler|losses)")
_AUTOGRAD_FILE = re.compile(r"/torch/(?:autograd/__init__|_tensor)\.py$")


class Roles(NamedTuple):
    """Each array has an entry for each frame."""

    role: Array  # An index into ROLES, or -1.
    # The frame with which the stack entered its role, such as the outermost module. It is 0 for
    # work that has the lines of a differentiated function, whose stack shows no such place.
    entry: Array


def roles_of(process: ProcessView) -> Roles:
    stacks = process.stacks
    in_autograd = stacks.where_text(stacks.file, _AUTOGRAD_FILE.search)
    in_autograd &= stacks.where_text(stacks.name, ("Tensor.backward", "backward", "grad").count)
    backward_call = _outermost(stacks, in_autograd)
    is_backward = (backward_call > 0) | (stacks.backward > 0)
    module = _outermost(stacks, stacks.kind == Kind.MODULE)
    # JAX names the operations of a function that it differentiates jvp(...).
    is_jvp = (stacks.kind == Kind.COMPILED) & stacks.where_text(stacks.name, lambda n: "jvp(" in n)
    is_forward = (module > 0) | (stacks.innermost(is_jvp) > 0)
    loader = _outermost(stacks, host_threads(process).stack_causes == Cause.DATA_LOADER)

    in_optimizer = stacks.where_text(stacks.file, _OPTIMIZER_FILE.search)
    in_optimizer &= stacks.owner != Owner.USER
    # An optimizer may be given a closure that runs the model, as Lightning's always is.
    runs_model = stacks.inclusive(is_forward | is_backward) > 0
    innermost = stacks.innermost(in_optimizer)
    is_optimizer = (innermost > 0) & ~runs_model.take(innermost)

    found = {
        BACKWARD: (is_backward, backward_call),
        DATA: (loader > 0, loader),
        FORWARD: (is_forward, module),
        OPTIMIZER: (is_optimizer, _outermost(stacks, in_optimizer)),
    }
    masks, entries = zip(*found.values(), strict=True)
    return Roles(np.select(masks, list(map(ROLES.index, found)), -1), np.select(masks, entries))


def _outermost(stacks: Stacks, mask: Array) -> Array:
    """Return, for each frame, the outermost frame of its stack that the mask marks, or 0."""
    return stacks.innermost(mask & (stacks.innermost(mask).take(stacks.parent) == 0))
