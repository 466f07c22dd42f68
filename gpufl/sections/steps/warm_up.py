"""What the time before the first steady step went to."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gpufl.engine.gaps import sampling_setup_period
from gpufl.engine.host.causes import Cause as HostCause
from gpufl.engine.host.causes import State
from gpufl.engine.host.periods import host_time
from gpufl.engine.joins import call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.engine.steps.signs import is_tuning_kernel, tuning_frames, weight_frames
from gpufl.model.arrays import Array, sum_by
from gpufl.model.blocks import blocks, looked_up, rows_where
from gpufl.model.names.families import family
from gpufl.sections.steps.types import Cause

_TUNING, _LIBRARIES, _WEIGHTS = "autotuning", "loading libraries", "loading weights"
_SET_UP = "gpufl's sampling set-up"
_WORDS = {HostCause.SYNCHRONIZATION: "waiting for the GPU", HostCause.CHECKPOINT: _WEIGHTS}
_MOST_CAUSES, _LEAST_PART = 4, 0.05
# A launch call that takes this long in the warm-up is loading its kernel's module.
_LOADING_NS = 1_000_000
_LEAST_TRIED = 3


def warm_up_causes(process: ProcessView, start: int, end: int) -> list[Cause]:
    """Return the main causes of a period's length, the longest first. They do not overlap."""
    # XLA compiles and autotunes in turns, inside one call. Only the trials' kernels show that.
    kernels = process.rows["kernels"]
    trials = process.templates_where("kernels", "symbol", is_tuning_kernel)
    times = kernels.start[looked_up(trials, kernels.template)]
    times = times[(times >= start) & (times < end)]
    first, last = (int(times.min()), int(times.max())) if len(times) else (end, end)
    totals = _by_cause(process, start, first) + _by_cause(process, last, end)
    if first < last:
        both = process.pauses.rest_of(first, last)
        both += totals.pop(HostCause.COMPILATION.words, 0) + totals.pop(_TUNING, 0)
        totals[f"{HostCause.COMPILATION.words} and {_TUNING}"] = both
    return [
        {"what": what, "duration_ns": ns}
        for what, ns in totals.most_common(_MOST_CAUSES)
        if ns >= _LEAST_PART * process.pauses.rest_of(start, end)
    ]


def _by_cause(process: ProcessView, start: int, end: int) -> Counter[str]:
    totals = Counter[str]()
    if start >= end:
        return totals
    spent = host_time(process, np.array([start]), np.array([end]))
    is_compiling = spent.cause == HostCause.COMPILATION
    by_stack = {
        _TUNING: (tuning_frames(process.stacks) | _tried_convolutions(process, end))[spent.frame],
        _WEIGHTS: weight_frames(process.stacks).take(spent.frame) & (spent.state != State.UNSEEN),
        _LIBRARIES: is_compiling & (spent.state == State.LOAD),
    }
    left = np.ones(len(spent.ns), np.bool_)
    for what, mask in by_stack.items():
        totals[what] += int(spent.ns[mask & left].sum())
        left &= ~mask
    for cause, ns in spent.only(left).by_cause().items():
        totals[_WORDS.get(cause, cause.words)] += ns
    loading_ns = min(_slow_launches(process, start, end), totals[HostCause.LAUNCHING.words])
    totals.update({_LIBRARIES: loading_ns, HostCause.LAUNCHING.words: -loading_ns})
    if set_up := sampling_setup_period(process):
        totals[_SET_UP] = min(max(min(set_up[1], end) - max(set_up[0], start), 0), loading_ns)
        totals[_LIBRARIES] -= totals[_SET_UP]
    return totals


def _tried_convolutions(process: ProcessView, end: int) -> Array:
    """Mark the stacks at which cuDNN tried several kernels that no later launch uses."""
    kernels, names = process.rows["kernels"], process.codes("kernels", "symbol")
    convolves = process.templates_where("kernels", "symbol", lambda n: family(n) == "convolution")
    pairs = dict.fromkeys(("frame", "name", "later"), np.empty(0, np.int64))
    for block in blocks(len(kernels)):
        at = np.flatnonzero(convolves.take(kernels.template[block])) + block.start
        own = (
            process.frames_of("kernels", at),
            names.take(kernels.template[at]),
            kernels.start[at] >= end,
        )
        pairs = {key: np.append(pairs[key], more) for key, more in zip(pairs, own, strict=True)}
        pairs = sum_by(pairs, ["frame", "name"], ["later"])
    tried = np.bincount(pairs["frame"][pairs["later"] == 0], minlength=len(process.stacks))
    tried[0] = 0
    return tried >= _LEAST_TRIED


def _slow_launches(process: ProcessView, start: int, end: int) -> int:
    calls = process.calls
    at = rows_where(lambda block: calls.duration[block] >= _LOADING_NS, len(calls))
    at = at[process.call_times(at) >= _LOADING_NS]
    launches = process.templates_where("host_calls", "name", lambda n: call_kind(n) == "launch")
    begun, ended = calls.times(at[launches.take(calls.template[at])])
    begun, ended = begun.clip(start, end), ended.clip(start, end)
    return int((ended - begun - process.pauses.within(begun, ended)).sum())
