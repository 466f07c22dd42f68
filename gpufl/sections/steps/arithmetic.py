"""The FLOPs of a step, and how long they would take at the card's peak rates."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gpufl.device.arch_file import Arch
from gpufl.engine.joins import with_descendants
from gpufl.engine.operators.charges import charges_of
from gpufl.engine.process_view import ProcessView
from gpufl.sections.roofline.ceilings import Card, ceilings_for
from gpufl.sections.roofline.operators import ON_TENSOR_CORES
from gpufl.sections.steps.one_step import StepWork


def step_arithmetic(process: ProcessView, step: StepWork, arch: Arch) -> tuple[int, float | None]:
    """Return the step's FLOPs, and the seconds that its devices need for them at their peak.

    Operators and ranges may describe the same work, so whichever know of more FLOPs count.
    """
    by_dtype = max(_of_operators(process, step), _of_ranges(process, step), key=Counter.total)
    devices = np.unique(process.rows["kernels"].values("device", step.rows["kernels"])).tolist()
    cards = [Card.of(process.file.metadata.device(each)) for each in devices]
    seconds = 0.0
    for dtype, flops in by_dtype.items():
        peaks = [ceilings_for(card, dtype, arch)["tflops"] for card in cards]
        if not peaks or not all(peaks):
            return by_dtype.total(), None
        seconds += flops / (1e12 * sum(filter(None, peaks)))
    return by_dtype.total(), seconds


def _of_operators(process: ProcessView, step: StepWork) -> Counter[str]:
    found = Counter[str]()
    if not process.file.metadata.recorded("ops"):
        return found
    charges = charges_of(process.stacks)
    frames = {table: process.frames_of(table, at) for table, at in step.rows.items()}
    begun, operator = charges.flops_begun(), charges.operator.take(charges.charged)
    every = np.concatenate(list(frames.values()))
    flops = np.bincount(operator.take(every), begun.take(every))
    templates = process.rows["kernels"].template[step.rows["kernels"]]
    on_cores = process.templates_where("kernels", "symbol", ON_TENSOR_CORES.search).take(templates)
    with_tf32 = set(operator.take(frames["kernels"][on_cores]).tolist())
    for at in np.flatnonzero(flops).tolist():
        if cost := charges.operators[at].cost:
            is_tf32 = cost.dtype == "float32" and at in with_tf32
            found["tf32" if is_tf32 else cost.dtype] += int(flops[at])
    return found


def _of_ranges(process: ProcessView, step: StepWork) -> Counter[str]:
    """Sum the outermost ranges within the step that declare their FLOPs."""
    ranges, found = process.ranges, Counter[str]()
    flops = ranges.values("flops")
    declares = (flops > 0) & (process.steps_of("ranges") == step.number)
    if not declares.any():
        return found
    inside = np.append(with_descendants(process.parent_rows, declares), False)
    dtypes = process.codes("ranges", "dtype").take(ranges.template)
    for at in np.flatnonzero(declares & ~inside.take(process.parent_rows)).tolist():
        found[process.whole.texts[dtypes[at]] if dtypes[at] >= 0 else ""] += int(flops[at])
    return found
