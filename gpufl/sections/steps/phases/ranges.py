"""Takes the ranges of a step for its phases, in a capture that has no stacks."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.model.arrays import rows_in, sum_by
from gpufl.sections.steps.phases.charges import DEEPEST, OTHER, Charges, Part, body_path


def parts_by_range(process: ProcessView, charges: Charges) -> list[Part]:
    """Return a part for each name among the ranges of the loop's body, if there are any.

    A charge belongs to the shortest range that was open at its time on the host. That range may be
    of any thread, since PyTorch launches the backward pass from a thread that opens none.
    """
    order = np.argsort(charges.host_time, kind="stable")
    start, end = process.ranges.times()
    first, stop = (np.searchsorted(charges.host_time[order], each) for each in (start, end))
    used = np.flatnonzero((first < stop) & (start > 0))
    owner = np.full(len(order), -1)
    paths: dict[int, tuple[int, ...]] = {-1: ()}
    for at in used[np.argsort((start - end)[used], kind="stable")].tolist():
        outer = paths[int(owner[first[at]])]
        paths[at] = (*outer, int(process.range_labels[at]))[:DEEPEST]
        owner[first[at] : stop[at]] = at

    ns = charges.ns[order]
    columns = {"range": owner, "ns": ns, "busy": ns * charges.is_busy[order]}
    totals = list(rows_in(sum_by(columns, ["range"], ["ns", "busy"])))
    times = Counter[tuple[int, ...]]()
    for at, wall_ns, _ in totals:
        times[paths[at]] += wall_ns
    body = body_path(times, lambda node, share: True)

    parts: dict[str, Part] = {}
    for at, wall_ns, busy_ns in totals:
        path = paths[at]
        own = next((code for i, code in enumerate(path) if body[i : i + 1] != (code,)), None)
        name = OTHER if own is None else process.range_names.label(own)
        part = parts.setdefault(name, Part(name, None, 0, 0))
        part.ns += wall_ns
        part.busy_ns += busy_ns
    return list(parts.values()) if len(parts.keys() - {OTHER}) > 1 else []
