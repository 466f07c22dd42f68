"""Rows for made-up captures, with times counted from a moment as large as a real one."""

import itertools

from support.made_up import Process, write_job

import gpufl
from gpufl.engine.selection import select
from gpufl.model.selection import Selection
from gpufl.sections.summary import summarize

T0 = 1_800_000_000_000_000_001  # no float holds this
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"

_folders = itertools.count()


def span(start, end, **fields):
    return {"start_ns": T0 + start, "end_ns": T0 + end, **fields}


def kernel(start, end, name="k", launch=0, **fields):
    return span(start, end, symbol=name, correlation_id=launch, **fields)


def call(start, launch, thread=1, name="cudaLaunchKernel", length=1):
    return span(start, start + length, name=name, correlation_id=launch, thread=thread)


def marked(start, end, name, number, thread=1, **fields):
    return span(start, end, name=name, range_id=number, thread=thread, **fields)


def windows(*edges):
    """Arguments for a Process that recorded from the first edge to the second, and so on."""
    notes = [
        {"note": "window", "open": at % 2 == 0, "realtime_ns": T0 + edge}
        for at, edge in enumerate(edges)
    ]
    return {"notes": notes, "options": {"windows": "manual"}}


def stored(folder, *processes, **tables):
    processes = processes or [Process(**tables)]
    return gpufl.open(write_job(folder / f"job{next(_folders)}", *processes))._stored


def summary(folder, *processes, **tables):
    return summarize(stored(folder, *processes, **tables))


def filtered(capture, **selection):
    return summarize(select(capture, Selection(**selection)))
