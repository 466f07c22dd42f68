"""A stretch of a process's launches in order, with a token that says which of them are alike."""

from __future__ import annotations

import enum
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from gpufl.engine.joins import WORK_TABLES, call_kind
from gpufl.engine.stacks.frames import Kind
from gpufl.engine.steps import signs
from gpufl.engine.steps.types import launch_order
from gpufl.model.arrays import Array, group, run_starts
from gpufl.model.blocks import in_blocks, rows_where

if TYPE_CHECKING:
    from gpufl.engine.process_view import ProcessRows

_TABLES = (*WORK_TABLES, "host_calls")


class Role(enum.IntFlag):
    """What a launch is, as far as its name and its stack tell."""

    KERNEL = enum.auto()
    REPLAY = enum.auto()
    UPLOAD = enum.auto()
    DOWNLOAD = enum.auto()
    WAIT = enum.auto()  # The host waits for the GPU. That is no launch, but it shapes a loop.
    BACKWARD = enum.auto()
    OPTIMIZER = enum.auto()
    SET_UP = enum.auto()  # Autotuning, or making and loading weights.


@dataclass
class Launches:
    """Each array has an entry for each launch. A graph's replay is one launch."""

    order: Array  # As launch_order() gives it.
    name: Array  # A number for the kernel's name, the kind of copy, or the graph.
    frame: Array
    site: Array  # The innermost frame that is no operator, since those differ with the shapes.
    role: Array
    device: Array
    stream: Array
    gpu_ns: Array

    def __len__(self) -> int:
        return len(self.order)

    def only(self, chosen: Array | slice) -> Launches:
        return Launches(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def has(self, role: Role, at: Array | slice = slice(None)) -> Array:
        mask: Array = self.role[at] & role.value != 0
        return mask

    def tokens(self, by_name: bool) -> Array:
        """Number the launches that are alike. Unless `by_name`, a stack alone makes them so."""
        return group(self.site, self.name if by_name else self.name * (self.site == 0))[0]


class LaunchReader:
    """Reads a process's launches, without a sort of all of them."""

    def __init__(self, process: ProcessRows) -> None:
        self.process = process
        self.work = [process.rows[table] for table in WORK_TABLES]
        self.longest = max(self.work, key=len)
        ids = self.longest.values("correlation_id", slice(None, None, len(self.longest) // 64 + 1))
        self.by_id = bool(len(ids) and ids.min() < ids.max())
        self._names = {table: self._template_names(table) for table in _TABLES}

    def _template_names(self, table: str) -> Array:
        process = self.process
        field = {"kernels": "symbol", "memcpys": "kind"}.get(table, "none")
        names = (process.codes(table, field).astype(np.int64) + 1) * len(_TABLES)
        graphs = process.rows[table].shared("graph_id").astype(np.int64)
        return np.where(graphs != 0, -np.abs(graphs), names + _TABLES.index(table))

    def _template_roles(self, table: str) -> Array:
        where = partial(self.process.templates_where, table)
        marks = {Role.REPLAY | Role.KERNEL: self._names[table] < 0}
        if table == "kernels":
            marks[Role.KERNEL] = self._names[table] >= 0
            marks[Role.OPTIMIZER] = where("symbol", signs.is_optimizer_kernel)
            marks[Role.SET_UP] = where("symbol", signs.is_tuning_kernel)
        elif table == "memcpys":
            marks[Role.UPLOAD] = where("kind", lambda kind: kind.lower() == "htod")
            marks[Role.DOWNLOAD] = where("kind", lambda kind: kind.lower() == "dtoh")
        elif table == "host_calls":
            marks[Role.WAIT] = where("name", lambda name: call_kind(name) == "sync")
        return _flags(marks)

    @cached_property
    def _roles(self) -> dict[str, Array]:
        return {table: self._template_roles(table) for table in _TABLES}

    @cached_property
    def _frame_roles(self) -> Array:
        stacks = self.process.stacks
        return _flags(
            {
                Role.BACKWARD: stacks.backward > 0,
                Role.OPTIMIZER: signs.optimizer_frames(stacks),
                Role.SET_UP: signs.tuning_frames(stacks) | signs.weight_frames(stacks),
            }
        )

    @cached_property
    def _sites(self) -> Array:
        stacks = self.process.stacks
        return stacks.innermost(stacks.kind != Kind.OPERATOR)

    def between(self, first: int, stop: int) -> Launches:
        """Return the launches and waits whose order lies from `first` up to `stop`."""
        parts = [self._part(table, first, stop) for table in _TABLES[: 3 + self.by_id]]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        rows = Launches(*map(np.concatenate, columns))
        rows = rows.only(np.argsort(rows.order, kind="stable"))
        starts = run_starts(rows.order)
        launches = rows.only(starts)
        launches.gpu_ns = np.add.reduceat(rows.gpu_ns, starts)
        launches.role = np.bitwise_or.reduceat(rows.role, starts)
        # The nodes of a graph have stacks of their own, and come in any order.
        launches.site[launches.name < 0] = 0
        return launches

    def _part(self, table: str, first: int, stop: int) -> Launches:
        rows, roles = self.process.rows[table], self._roles[table]

        def is_inside(block: slice) -> Array:
            order = launch_order(rows, self.by_id, block)
            mask: Array = (order >= first) & (order < stop)
            return mask

        at = rows_where(is_inside, len(rows))
        if table == "host_calls":
            at = at[roles.take(rows.template[at]) != 0]
        template, frame = rows.template[at], self.process.frames_of(table, at)
        return Launches(
            launch_order(rows, self.by_id, at).astype(np.int64),
            self._names[table].take(template),
            frame,
            self._sites.take(frame),
            roles.take(template) | self._frame_roles.take(frame),
            rows.values("device", at),
            rows.values("stream", at),
            rows.duration[at].astype(np.int64).clip(0) * (table != "host_calls"),
        )

    def like(self, launches: Launches, at: int, by_name: bool) -> Array:
        """Return the order of every launch of the process that has the same token as this one."""
        name, site = int(launches.name[at]), int(launches.site[at])
        tables = _TABLES[: 3 + self.by_id]
        if name >= 0 and (by_name or not site):
            tables = (_TABLES[name % len(_TABLES)],)
        found = [np.empty(0, np.int64)]
        for table in tables:
            rows = self.process.rows[table]
            wanted = (self._names[table] == name) | bool(site and not by_name)
            if table == "host_calls":
                wanted &= self._roles[table] != 0
            else:
                wanted &= rows.shared("device") == launches.device[at]
            found += self._orders_of(table, wanted, site if name >= 0 else None)
        order = np.sort(np.concatenate(found), kind="stable")
        order = order[run_starts(order)]
        return order[order > 0]

    def _orders_of(self, table: str, templates: Array, site: int | None) -> list[Array]:
        rows = self.process.rows[table]

        def of_block(block: slice) -> Array:
            at = np.flatnonzero(templates.take(rows.template[block])) + block.start
            if site is not None and rows.has("call_site"):
                at = at[self._sites.take(self.process.frames_of(table, at)) == site]
            order = launch_order(rows, self.by_id, at)
            return order[run_starts(order)]

        return in_blocks(of_block, len(rows)) if templates.any() else []


def _flags(marks: dict[Role, Array]) -> Array:
    flags: Array = np.bitwise_or.reduce([mask * role.value for role, mask in marks.items()])
    return flags.astype(np.uint8)
