"""The kinds of host calls, and the join from each piece of GPU work to its launch call."""

from __future__ import annotations

from collections.abc import Mapping

from gpufl.engine.row_index import NULL_ID, NULL_WANTED_ID, IdIndex
from gpufl.model.arrays import Array
from gpufl.model.rows import Rows

WORK_TABLES = ("kernels", "memcpys", "memsets")


def call_kind(name: str) -> str:
    """Return "launch", "sync" or "copy", which also covers fills and prefetches."""
    if "Synchronize" in name:
        return "sync"
    return "copy" if any(verb in name for verb in ("Memcpy", "Memset", "Prefetch")) else "launch"


def makes_work(name: str) -> bool:
    return call_kind(name) != "sync"


def launch_calls(tables: Mapping[str, Rows], making_work: Array) -> dict[str, Array]:
    """Return, for each row of one process's work tables, the row of its launch call or -1.

    `making_work` is a mask of the templates of `host_calls` that can launch work. A runtime call
    and the driver call inside it share a correlation id, and the outer one counts.
    """
    calls = tables["host_calls"]
    by_id = IdIndex(
        calls.values("correlation_id", null=NULL_ID),
        usable=lambda block: making_work.take(calls.template[block]) & (calls.start[block] > 0),
        ties=calls.start,
    )
    return {
        name: by_id.find(tables[name].values("correlation_id", null=NULL_WANTED_ID))
        for name in WORK_TABLES
    }
