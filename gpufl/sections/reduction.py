"""Feeds each process's rows to the sections, with one process in memory at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from gpufl.engine.activity import ActivityReader
from gpufl.engine.gaps import HostActivity
from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import SelectedCapture
from gpufl.engine.sweep import sweep
from gpufl.engine.work import by_device
from gpufl.model.blocks import blocks, in_threads
from gpufl.model.columns import OWN_FIELDS
from gpufl.model.summary import Core
from gpufl.model.workers import in_processes
from gpufl.sections.section import Context, Section

_Keys = TypeVar("_Keys", bound=Core)

# A process costs as much as this many rows, even if it has none.
_ROWS_AS_SLOW_AS_A_PROCESS = 30_000


class Reduction(Generic[_Keys]):
    """An instance of each section, with the totals of some processes."""

    def __init__(self, kinds: Sequence[type[Section[_Keys]]], context: Context) -> None:
        self.sections = [kind() for kind in kinds]
        self.wanted = [
            section
            for section in self.sections
            if (context.details or not section.detailed)
            and section.needs_pass in (None, *context.measured)
        ]
        self.working_ns = self.kernels_ns = 0

    def merge(self, later: Reduction[_Keys]) -> None:
        for own, more in zip(self.wanted, later.wanted, strict=True):
            own.merge(more)
        self.working_ns += later.working_ns
        self.kernels_ns += later.kernels_ns

    def add(self, context: Context, process: ProcessView) -> None:
        def add_on_thread(light: bool) -> None:
            for section in self.wanted:
                if section.light == light:
                    section.add_process(context, process)
            if context.details and not light:
                self._add_devices(context, process)

        _ = process.stream_waits  # Both threads need these, and must not both work them out.
        threads = min(len(blocks(len(process.rows["kernels"]))), 2) if context.details else 1
        in_threads(add_on_thread, (True, False), threads)

    def _add_devices(self, context: Context, process: ProcessView) -> None:
        host = HostActivity(process)
        for device in by_device(process):
            shared = ActivityReader(device, host)
            readers = [
                reader
                for section in self.wanted
                for reader in section.device_readers(context, device, host)
            ]
            sweep(device, host, [shared.read, *(reader.read for reader in readers)])
            activity = shared.finish()
            self.working_ns += activity.working_ns
            self.kernels_ns += activity.times.kernels
            for reader in readers:
                reader.finish(activity)
            for section in self.wanted:
                section.add_device(context, activity)


def reduce_processes(
    kinds: Sequence[type[Section[_Keys]]], asked: Context, whole: Context
) -> tuple[Reduction[_Keys], Reduction[_Keys]]:
    """Return the totals for both contexts, from one read of each file.

    Without a filter the two contexts are one object, and so are the two results.
    """
    view, contexts = asked.view, [asked] if asked is whole else [asked, whole]

    def reduce_share(indices: Sequence[int]) -> list[Reduction[_Keys]]:
        parts = [Reduction(kinds, context) for context in contexts]
        for index in indices:
            if asked is not whole:
                parts[1].add(whole, view.process(index).unfiltered())
            if view.processes[index]:
                parts[0].add(asked, view.process(index))
        return parts

    _ = view.whole.names  # Without this, each worker would demangle the names again.
    totals = reduce_share([])
    for parts in in_processes(reduce_share, _shares(view), view.whole.workers):
        for total, part in zip(totals, parts, strict=True):
            total.merge(part)
    asked.working_ns, asked.kernels_ns = totals[0].working_ns, totals[0].kernels_ns
    return totals[0], totals[-1]


def _shares(view: SelectedCapture) -> list[list[int]]:
    """Give each worker a run of neighbouring processes, with about the same work in each run."""
    rows = np.array(
        [sum(f.row_counts.get(name, 0) for name in OWN_FIELDS) for f in view.whole.files]
    )
    busy = np.flatnonzero(rows)
    # A process that is not selected costs less, since it gets no details.
    costs = (rows[busy] + _ROWS_AS_SLOW_AS_A_PROCESS) * np.where(view.processes[busy], 3, 1)
    share = (np.cumsum(costs) - costs // 2) * view.whole.workers // max(costs.sum(), 1)
    return [busy[share == number].tolist() for number in sorted(set(share.tolist()))]
