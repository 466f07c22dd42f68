"""What the names of kernels and the files of stacks say about the role of a launch."""

from __future__ import annotations

import re

from gpufl.engine.stacks.tree import Stacks
from gpufl.model.arrays import Array

_SEARCHED_CHARACTERS = 400
_OPTIMIZER_KERNEL = re.compile(
    r"(?<![a-z]h)adam|sgd|adagrad|rmsprop|lamb(?!d)|optimizer|multi_tensor_apply.*pointwiseop"
)
_OPTIMIZER_FILE = re.compile(r"/optim(?:izers?)?/(?!lr_scheduler)")
# XLA's autotuner fills and checks the buffers of its trials with these.
_TUNING_KERNEL = re.compile(r"redzone|xla_\w+_comparison|repeatbufferkernel|delaykernel")
_TUNING_FILE = re.compile(r"/autotuner\.py$|/_inductor/(?:runtime/benchmarking|autotune_process)")
_WEIGHTS_FILE = re.compile(r"/torch/nn/init\.py$|/transformers/initialization\.py$")
_WEIGHTS_FUNCTION = re.compile(r"(?:^|\.)(?:Module\._apply|load_state_dict|from_pretrained)$")
_FILLING_KERNEL = re.compile(r"distribution_|fillfunctor|curand|gen_sequenced")
_STEP_RANGE = re.compile(r"(?:train\w*[ _]|profiler|time[ _]?)?(?:step|iter(?:ation)?)[\W_\d]*")


def is_step_range(name: str) -> bool:
    return bool(_STEP_RANGE.fullmatch(name[:_SEARCHED_CHARACTERS].lower()))


def is_filling_kernel(name: str) -> bool:
    return bool(_FILLING_KERNEL.search(name[:_SEARCHED_CHARACTERS].lower()))


def is_optimizer_kernel(name: str) -> bool:
    return bool(_OPTIMIZER_KERNEL.search(name[:_SEARCHED_CHARACTERS].lower()))


def is_tuning_kernel(name: str) -> bool:
    return bool(_TUNING_KERNEL.search(name[:_SEARCHED_CHARACTERS].lower()))


def optimizer_frames(stacks: Stacks) -> Array:
    """Mark the stacks of an optimizer's own work, and not those of a closure that it calls."""
    optimizer = stacks.innermost(stacks.where_text(stacks.file, _OPTIMIZER_FILE.search))
    mask: Array = (optimizer > 0) & (optimizer >= stacks.library_line)
    return mask


def tuning_frames(stacks: Stacks) -> Array:
    """Mark the stacks of an autotuner's trials. It launches the winner too, which is no trial."""
    in_tuner = stacks.where_text(stacks.file, _TUNING_FILE.search)
    mask: Array = stacks.innermost(in_tuner & stacks.where_text(stacks.name, _is_trial)) > 0
    return mask


def _is_trial(function: str) -> bool:
    return "bench" in function


def weight_frames(stacks: Stacks) -> Array:
    """Mark the stacks that make a model's weights, load them, or move them to the GPU."""
    own = stacks.where_text(stacks.file, _WEIGHTS_FILE.search)
    mask: Array = stacks.innermost(own | stacks.where_text(stacks.name, _WEIGHTS_FUNCTION.search))
    return mask > 0
