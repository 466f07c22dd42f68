"""The FLOPs of a step, and how long they would take at the card's peak rates."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gpufl.device.arch_file import Arch
from gpufl.engine.counters.matching import match_rows
from gpufl.engine.joins import with_descendants
from gpufl.engine.operators.charges import charges_of
from gpufl.engine.operators.costs import has_formula
from gpufl.engine.process_view import ProcessView
from gpufl.model.names.families import is_communication, is_whole_replay
from gpufl.sections.counters.launches import CountedLaunches, totals
from gpufl.sections.roofline.ceilings import Card, ceilings_for
from gpufl.sections.roofline.operators import ON_TENSOR_CORES
from gpufl.sections.steps.one_step import StepWork

_MOST_UNCOUNTED = 0.05  # This is a share of the time of the products.


def step_arithmetic(process: ProcessView, step: StepWork, arch: Arch) -> tuple[int, float | None]:
    """Return the step's FLOPs, and the seconds that its devices need for them at their peak.

    Operators and ranges may describe the same work, so whichever know of more FLOPs count. They
    are not needed if the counters have measured the step's products.
    """
    by_dtype = _of_counters(process, step) or max(
        _of_operators(process, step), _of_ranges(process, step), key=Counter.total
    )
    devices = np.unique(process.rows["kernels"].values("device", step.rows["kernels"])).tolist()
    cards = [Card.of(process.file.metadata.device(each)) for each in devices]
    seconds = 0.0
    for dtype, flops in by_dtype.items():
        peaks = [ceilings_for(card, dtype, arch)["tflops"] for card in cards]
        if not peaks or not all(peaks):
            return by_dtype.total(), None
        seconds += flops / (1e12 * sum(filter(None, peaks)))
    return by_dtype.total(), seconds


def _of_counters(process: ProcessView, step: StepWork) -> Counter[str]:
    """Sum the products, which are what MFU counts, unless many kernels may be uncounted ones."""
    found = Counter[str]()
    if not process.file.has_rows("measurements"):
        return found
    launches = CountedLaunches(process, None, match_rows(process, step.rows["kernels"]))
    is_product = launches.spread(each.is_product for each in launches.figures) > 0
    communicates = process.templates_where("kernels", "symbol", is_communication)
    unknown = (is_product & (launches.flops == 0)) | ~launches.is_covered
    unknown &= ~communicates.take(launches.matches.template)
    if launches.own_ns[unknown].sum() <= _MOST_UNCOUNTED * launches.own_ns[is_product].sum():
        for at, (flops,) in totals(is_product, [launches.configuration], launches.flops):
            if arithmetic := launches.figures[launches.configuration[at]].arithmetic:
                found[arithmetic[0]] += round(flops)
    return +found


def _of_operators(process: ProcessView, step: StepWork) -> Counter[str]:
    found = Counter[str]()
    if not process.file.metadata.recorded("ops"):
        return found
    templates = process.rows["kernels"].template[step.rows["kernels"]]
    if process.templates_where("kernels", "symbol", is_whole_replay).take(templates).any():
        return found  # The operators inside the graph are unseen, so the sum would be too low.
    charges = charges_of(process.stacks)
    frames = {table: process.frames_of(table, at) for table, at in step.rows.items()}
    begun, operator = charges.flops_begun(), charges.operator.take(charges.charged)
    every = np.concatenate(list(frames.values()))
    flops = np.bincount(operator.take(every), begun.take(every))
    if process.file.metadata.imported:
        # Early versions of torch.profiler lack the scalars that convolutions and attention need.
        own = operator.take(frames["kernels"])
        ns = np.bincount(own, process.rows["kernels"].duration[step.rows["kernels"]])
        products = [at for at in np.flatnonzero(ns) if has_formula(charges.operators[at].name)]
        uncounted = [at for at in products if not charges.operators[at].cost]
        if ns[uncounted].sum() > _MOST_UNCOUNTED * ns[products].sum():
            return found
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
