"""Finds a PyTorch optimizer that passes over its state once for each operation of the update."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from gpufl.model.arrays import Array, group
from gpufl.model.finding import Finding
from gpufl.model.names.roles import Role
from gpufl.sections.work.step_work import StepWork

_OPTIMIZER_FILE = re.compile(r"/torch/optim/(?!swa_utils|lr_scheduler)\w+\.py$")
_CAN_FUSE = ("adam", "adamw", "sgd")
_PASSES = (Role.POINTWISE, Role.FOREACH, Role.COPY, Role.CAST, Role.FILL, Role.REDUCTION)
# A fused Adam reads four tensors and writes three. Its separate operations move about twenty.
_KEPT_OF_ADAM = 0.3
# This much of a kernel's time is not spent on moving data, so fusing can save all of it.
_FIXED_NS = 4000


def unfused_optimizer(work: StepWork) -> Iterator[Finding]:
    frame = work.innermost(work.stacks.file, _OPTIMIZER_FILE.search)
    inside = _is_update(work, frame) & work.free
    # Without stacks, a square root over many tensors gives Adam away.
    lacks_stack = (work.frame == 0) & (work.role == Role.FOREACH)
    if has_root := (lacks_stack & work.named(lambda name: "Sqrt" in name)).any():
        inside |= lacks_stack
    for own in work.groups(np.flatnonzero(inside), work.stacks.file.take(frame)):
        rows = own[np.isin(work.role[own], _PASSES)]
        if not len(rows) or np.isin(work.role[own], (Role.OPTIMIZER, Role.FUSION)).any():
            continue
        stem = work.stacks[frame[rows[0]]].file.rpartition("/")[2].removesuffix(".py")
        moving_ns = (work.gpu_ns[rows] - _FIXED_NS * work.sample.weight).clip(0)
        # Whatever the update is, its longest single pass must remain.
        kept_ns = np.bincount(group(work.site[rows], work.sample.name[rows])[0], moving_ns).max()
        if has_root or stem in ("adam", "adamw"):
            kept_ns = _KEPT_OF_ADAM * moving_ns.sum()
        saves_ns = float(work.cost_ns[rows].sum() - kept_ns)
        if not work.is_worth(saves_ns):
            work.free[rows] = False  # No other rule has better advice on an optimizer.
            continue
        is_foreach = work.role[work.heaviest(rows, work.role)] == Role.FOREACH
        yield work.claim(
            rows,
            saves_ns,
            "unfused_optimizer",
            "the optimizer is not fused"
            if is_foreach
            else "the optimizer updates one tensor at a time",
            "Each operation of the update passes over the weights or their state again.",
            _advice("adam" if has_root else stem, is_foreach),
        )


def _is_update(work: StepWork, frame: Array) -> Array:
    """Mark the optimizer's own work, without that of a closure which it calls, as in Lightning.

    `frame` is each row's innermost frame in torch.optim.
    """
    stacks = work.stacks
    is_torchs = stacks.depth.take(work.line) < stacks.depth.take(frame)
    # Any other optimizer's step() is called by the wrapper that PyTorch puts around it.
    in_base = stacks.where_text(stacks.file, lambda file: file.endswith("/optim/optimizer.py"))
    is_step = stacks.where_text(stacks.name, lambda name: name.rpartition(".")[2] == "step")
    step = stacks.innermost(is_step).take(work.frame)
    is_custom = in_base.take(frame) & (stacks.depth.take(step) > stacks.depth.take(frame))
    is_custom &= stacks.file.take(step) == stacks.file.take(work.line)
    is_custom &= stacks.depth.take(work.module) < stacks.depth.take(frame)
    mask: Array = (is_torchs | is_custom) & ~work.is_backward
    return mask


def _advice(stem: str, is_foreach: bool) -> str:
    if stem in _CAN_FUSE:
        also = "" if is_foreach else ", in place of any foreach=False"
        return f"Pass fused=True when you make the optimizer{also}."
    compiling = "Wrap its step in torch.compile, with the learning rate as a tensor."
    if is_foreach or stem == "optimizer":
        return compiling
    return f"{compiling} foreach=True saves the launches, but not the passes."
