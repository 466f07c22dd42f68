"""A stretch of a process's launches in order, with a token that says which of them are alike."""

from __future__ import annotations

import enum
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache, partial

import numpy as np

from gpufl.engine.joins import WORK_TABLES, call_kind
from gpufl.engine.process_rows import ProcessRows
from gpufl.engine.sorting import in_order, whole_key_blocks
from gpufl.engine.stacks.frames import Kind
from gpufl.engine.steps import signs
from gpufl.engine.steps.types import launch_order
from gpufl.model.arrays import Array, group, run_starts
from gpufl.model.blocks import ascends, collected, end_to_end, joined, rows_where
from gpufl.model.names.families import family
from gpufl.model.owners import Owner
from gpufl.model.rows import Rows

_TABLES = (*WORK_TABLES, "host_calls")


class Role(enum.IntFlag):
    """What a launch is, as far as its name and its stack tell."""

    KERNEL = enum.auto()  # It computes, unlike a kernel that only fills memory.
    REPLAY = enum.auto()
    UPLOAD = enum.auto()
    DOWNLOAD = enum.auto()
    WAIT = enum.auto()  # The host waits for the GPU. That is no launch, but it shapes a loop.
    BACKWARD = enum.auto()
    OPTIMIZER = enum.auto()
    SET_UP = enum.auto()  # Autotuning, or making and loading weights.
    CHECKS_TRIAL = enum.auto()  # XLA's autotuner launches it around each trial.
    ATTENDS = enum.auto()


class Likeness(enum.Enum):
    """What makes two launches alike. These are tried in turn."""

    BOTH = enum.auto()
    STACK = enum.auto()  # Where shapes vary, one line launches several kernels.
    NAME = enum.auto()


@dataclass
class Launches:
    """Each array has an entry for each launch. A graph's replay is one launch."""

    order: Array  # As launch_order() gives it.
    name: Array  # A number for the kernel's name, the kind of copy, or the graph.
    frame: Array
    site: Array  # A number for the stack, or 0.
    role: Array
    device: Array
    stream: Array
    start_ns: Array  # On a clock that stands still while gpufl keeps the GPU idle.
    gpu_ns: Array

    def __len__(self) -> int:
        return len(self.order)

    def only(self, chosen: Array | slice) -> Launches:
        return Launches(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def has(self, role: Role, at: Array | slice = slice(None)) -> Array:
        mask: Array = self.role[at] & role.value != 0
        return mask

    def tokens(self, likeness: Likeness) -> Array:
        """Number the launches that are alike. Without a stack, only the name can tell."""
        if likeness == Likeness.NAME:
            return group(self.name)[0]
        return group(self.site, self.name * ((self.site == 0) | (likeness == Likeness.BOTH)))[0]


class LaunchReader:
    """Reads a process's launches, without a sort of all of them."""

    def __init__(self, process: ProcessRows) -> None:
        self.process = process
        self.work = [process.rows[table] for table in WORK_TABLES]
        self.longest = max(self.work, key=len)
        ids = self.longest.values("correlation_id", _picks(self.longest))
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
            names = self.process.whole.names
            codes = self.process.codes(table, "symbol").tolist()
            own = np.array([_kernel_role(names[code]) for code in codes], np.uint16)
            return own | _flags(marks)
        if table == "memcpys":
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
        """A number for each stack, which leaves out the framework's frames and the operators.

        The former differ between a first call and later ones, and the latter with the shapes.
        """
        stacks = self.process.stacks
        counts = (stacks.owner != Owner.FRAMEWORK) & (stacks.kind != Kind.OPERATOR)
        own = group(stacks.kind, stacks.name, stacks.file, stacks.line, stacks.callee)[0]
        # A sum of random numbers stands for the frames of a stack.
        numbers = np.random.default_rng(0).integers(1 << 40, size=len(stacks))
        numbers = numbers.take(own) * (counts & (own > 0))
        for above in stacks.jumps():
            numbers += numbers.take(above)
        return group(numbers)[0]

    @property
    def has_optimizer(self) -> bool:
        roles = np.append(self._roles["kernels"], self._frame_roles)
        return bool((roles & Role.OPTIMIZER.value).any())

    def share_between(self, first: int, stop: int) -> float:
        """Estimate the share of the work whose order lies from `first` up to `stop`."""
        order = launch_order(self.longest, self.by_id, _picks(self.longest))
        return float(np.mean((order >= first) & (order < stop)))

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
        # The nodes of a graph have the stacks that built it, and say little about its replay.
        replays = launches.name < 0
        launches.site[replays] = launches.frame[replays] = 0
        launches.role[replays] &= (Role.KERNEL | Role.REPLAY | Role.OPTIMIZER).value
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
            rows.start[at] - self.process.idle_pauses.before(rows.start[at]),
            rows.duration[at].astype(np.int64).clip(0) * (table != "host_calls"),
        )

    def like(self, launches: Launches, at: int, likeness: Likeness) -> Array:
        """Return the order of every launch of the process that has the same token as this one."""
        name, site = int(launches.name[at]), int(launches.site[at])
        by_name, by_site = not site or likeness != Likeness.STACK, likeness != Likeness.NAME
        found: list[Array] = []
        for table in _TABLES[: 3 + self.by_id]:
            wanted = self._names[table] == name if by_name else self._names[table] >= 0
            if table == "host_calls":
                wanted &= self._roles[table] != 0
            else:
                wanted &= self.process.rows[table].shared("device") == launches.device[at]
            found += self._orders_of(table, wanted, site if by_site and name >= 0 else None)
        order = found[0] if len(found) == 1 else end_to_end(*found)
        if not ascends(order, strictly=True):
            order = in_order(order)
            order = joined(
                (np.unique(order[at]) for at in whole_key_blocks(order)), len(order), order.dtype
            )
        return order[np.searchsorted(order, order.dtype.type(1)) :]

    def _orders_of(self, table: str, templates: Array, site: int | None) -> list[Array]:
        rows = self.process.rows[table]
        if not templates.any():
            return []
        sites = None
        if site is not None and len(self.process.stacks) > 1:
            stacks = self.process.stacks
            sites = stacks.site_ids[self._sites.take(stacks.site_frames) == site]
        elif templates.all() and not rows.shared("graph_id").any():
            return [launch_order(rows, self.by_id)]

        def of_block(block: slice) -> Array:
            template = rows.template[block]
            if sites is None:
                at = np.flatnonzero(np.isin(template, np.flatnonzero(templates), kind="sort"))
            else:
                at = np.flatnonzero(np.isin(rows.values("call_site", block), sites, kind="sort"))
                at = at[templates.take(template[at])]
            order = launch_order(rows, self.by_id, block)[at]
            return order[run_starts(order)]

        return [collected(of_block, len(rows), launch_order(rows, self.by_id, slice(0)).dtype)]


@lru_cache(maxsize=1 << 14)  # The ranks of a job run the same kernels.
def _kernel_role(name: str) -> int:
    marks = {
        Role.KERNEL: not signs.is_filling_kernel(name),
        Role.ATTENDS: family(name) == "attention",
        Role.OPTIMIZER: signs.is_optimizer_kernel(name),
        Role.CHECKS_TRIAL: signs.is_tuning_kernel(name),
    }
    return sum(role.value for role, has_it in marks.items() if has_it)


def _picks(rows: Rows) -> slice:
    return slice(None, None, len(rows) // 256 + 1)


def _flags(marks: dict[Role, Array]) -> Array:
    flags: Array = np.bitwise_or.reduce([mask * role.value for role, mask in marks.items()])
    return flags.astype(np.uint16)
