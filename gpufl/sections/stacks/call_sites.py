"""Charges each piece of work to one line of the user's, and to one library line beneath that."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from gpufl.engine.host.causes import Cause
from gpufl.engine.stacks.frames import Kind
from gpufl.engine.work import WorkNames
from gpufl.model.arrays import rows_in, sum_by
from gpufl.model.summary import LaunchingLine
from gpufl.sections.stacks.costs import Charge, Costs
from gpufl.sections.stacks.naming import LineNames
from gpufl.sections.stacks.types import CallSite, ChargedLine, IdleLine

MOST_LINES_WITHIN = 100  # A call site's library lines, and a kernel's call sites.


def charged_line(
    costs: Costs, charge: Charge, frame: int, lines: LineNames, names: WorkNames
) -> ChargedLine:
    kernel = None if charge.name < 0 else names[charge.name]
    return {
        **lines.line(costs.stacks, frame),
        **charge.cost,
        "kernel": kernel,
        "idle_ns": charge.idle_ns if costs.has_calls else None,
    }


def call_sites(
    costs: Costs, lines: LineNames, names: WorkNames
) -> tuple[list[CallSite], list[IdleLine]]:
    """Return the lines that launched or waited, and those that the GPU waited for."""
    stacks = costs.stacks
    user, library = stacks.user_line, stacks.library_line
    user_number, library_number = costs.line_number[user], costs.line_number[library]

    def entry(charge: Charge, line: int) -> ChargedLine:
        return charged_line(costs, charge, line, lines, names)

    beneath: dict[int, list[ChargedLine]] = defaultdict(list)
    for each in costs.charges(library != user, user_number, library_number):
        listed = beneath[user_number.item(each.frame)]
        if len(listed) < MOST_LINES_WITHIN and not each.is_only_idle:
            listed.append(entry(each, library[each.frame]))
    charges = costs.charges(user > 0, user_number)
    sites: list[CallSite] = [
        {**entry(each, user[each.frame]), "library_lines": beneath[user_number.item(each.frame)]}
        for each in charges
        if not each.is_only_idle
    ]
    return sites, [
        {
            **lines.line(stacks, user[e.frame]),
            "idle_ns": e.idle_ns,
            "cause": Cause(e.idle_cause).key,
        }
        for e in sorted(charges, key=lambda each: -each.idle_ns)
        if e.idle_ns
    ]


def launching_lines(costs: Costs, lines: LineNames) -> dict[int, list[LaunchingLine]]:
    """Return the lines that launched each name of WorkNames, the most time first."""
    stacks, work = costs.stacks, costs.profile.work
    # One frame stands for all those of a line.
    _, frame_of_line = np.unique(costs.line_number, return_index=True)
    user, library = (
        frame_of_line[costs.line_number[each[work.frame]]]
        for each in (stacks.user_line, stacks.library_line)
    )
    compiled = stacks.innermost(stacks.kind == Kind.COMPILED)[work.frame]
    keys = {"name": work.name, "user": user, "library": library}
    keys |= {"operation": stacks.name[compiled], "detail": stacks.detail[compiled]}
    backward_ns = work.own_ns * (stacks.backward[work.frame] > 0)
    amounts = {"launches": work.launches, "gpu_ns": work.own_ns, "backward_ns": backward_ns}
    totals = sum_by(keys | amounts, list(keys), list(amounts))
    order = np.argsort(-totals["gpu_ns"], kind="stable")

    found: dict[int, list[LaunchingLine]] = defaultdict(list)
    for name, own, inner, *origin, launches, gpu_ns, backward in rows_in(
        {key: column[order] for key, column in totals.items()}
    ):
        if own and len(found[name]) < MOST_LINES_WITHIN:
            found[name].append(
                {
                    **lines.line(stacks, own),
                    "launches": launches,
                    "gpu_ns": gpu_ns,
                    "backward_ns": backward,
                    "library_line": None if inner == own else lines.line(stacks, inner).copy(),
                    "compiled": "; ".join(stacks.texts[each] for each in origin if each) or None,
                }
            )
    return found
