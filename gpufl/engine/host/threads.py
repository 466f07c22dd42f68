"""The calls and samples of a process's launching threads, each thread's in order of time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpufl.engine.host.causes import STATES, Cause, State, line_causes, stack_causes
from gpufl.engine.intervals import NEVER, union
from gpufl.engine.joins import WORK_TABLES, call_kind
from gpufl.engine.process_rows import ProcessRows
from gpufl.engine.sorting import sorted_by_key
from gpufl.model.arrays import Array, split
from gpufl.model.blocks import ascends, blocks, in_blocks, rows_where
from gpufl.model.disk_arrays import long_zeros
from gpufl.model.rows import Rows

_EXAMPLE_CALLS = 50_000  # This many calls, spread evenly, tell what each thread is for.
# A sample stands for this much time beside it, or for this fraction of its stretch so far. That
# is more than the sampler ever leaves out, so a longer time without a sample stays unseen.
_SAMPLE_REACH_NS, _PAUSE_FRACTION = 120_000_000, 16


@dataclass
class Samples:
    """Disjoint spans in order. Each fills its share of the stretch between two calls."""

    start: Array
    end: Array
    frame: Array
    state: Array

    def __len__(self) -> int:
        return len(self.start)


@dataclass
class Thread:
    """A thread's calls in order of their starts, with those of the threads that work for it."""

    rows: Array | None  # The rows of the calls, or None if they are the whole table in its order.
    start: Array
    samples: Samples

    def rows_at(self, places: Array) -> Array:
        return places if self.rows is None else self.rows.take(places)


class HostThreads:
    """PyTorch's autograd threads count as the thread that waits for them in backward()."""

    def __init__(self, process: ProcessRows) -> None:
        self.process, self._calls = process, process.calls
        self._threads: dict[int, Thread] = {}

    @cached_property
    def stack_causes(self) -> Array:
        return stack_causes(self.process.stacks)

    @cached_property
    def line_causes(self) -> Array:
        process = self.process
        return line_causes(
            process.stacks, process.frames_of("host_samples"), process.whole.directories
        )

    @cached_property
    def _call_sites(self) -> Array:
        """Each call's own `call_site`, or else that of its work. The call row -1 is a spare."""
        sites = long_zeros(len(self._calls) + 1, np.int32)
        if len(self.process.stacks) > 1:
            for table in WORK_TABLES:
                work, call = self.process.rows[table], self.process.call_of[table]

                def fill(block: slice, work: Rows = work, call: Array = call) -> None:
                    sites[call[block]] = work.values("call_site", block)

                in_blocks(fill, len(call))
        return sites

    def call_frames(self, rows: Array) -> Array:
        """Return the innermost frame of each of these rows of `host_calls`, or 0."""
        own = self._calls.values("call_site", rows)
        return self.process.stacks.frames_at(np.where(own > 0, own, self._call_sites.take(rows)))

    @cached_property
    def call_states(self) -> Array:
        """The State of each template of `host_calls`."""
        texts, codes = self.process.whole.texts, self.process.codes("host_calls", "name").tolist()
        states = {code: STATES[call_kind(texts[code])] for code in set(codes)}
        return np.array([states[code] for code in codes], np.int8)

    @cached_property
    def stalls(self) -> tuple[Array, Array]:
        """The starts and ends of the disjoint periods in which a thread allocated or loaded."""
        calls, stalling = self._calls, np.isin(self.call_states, (State.MEMORY, State.LOAD))
        count = len(calls) if stalling.any() else 0
        return union(*calls.times(rows_where(lambda at: stalling.take(calls.template[at]), count)))

    @cached_property
    def _roles(self) -> tuple[int, list[int]]:
        """The thread that makes the most launches of the program's own, and the autograd ones."""
        rows = np.arange(0, len(self._calls), len(self._calls) // _EXAMPLE_CALLS + 1)
        frames = self.call_frames(rows)
        backward = self.process.stacks.backward.take(frames) > 0
        # XLA times kernels on threads of its own, which can launch more than the program does.
        is_programs = (self.stack_causes.take(frames) != Cause.COMPILATION) & (frames > 0)
        launches = self.call_states.take(self._calls.template[rows]) == State.LAUNCH
        counts, autograd = {}, []
        for thread, at in split(self._calls.values("thread", rows)):
            if backward[at].sum() > 0.9 * launches[at].sum():
                autograd.append(thread)
            else:
                counts[thread] = (
                    int((launches & is_programs)[at].sum()),
                    int(launches[at].sum()),
                    len(at),
                )
        if not counts:
            return (autograd or [0])[0], autograd[1:]
        return max(counts, key=counts.__getitem__), autograd

    @property
    def main(self) -> int:
        """The id of the thread that launches the most work."""
        return self._roles[0]

    def _owners(self, threads: Array) -> Array:
        return np.where(np.isin(threads, self._roles[1]), self.main, threads)

    def thread_of(self, rows: Array) -> Array:
        """Return the thread that each row of `host_calls` counts for. Row -1 gives the main one."""
        owners = np.append(self._owners(self._calls.shared("thread")), np.int64(self.main))
        known = rows >= 0
        templates = np.full(len(rows), -1)
        templates[known] = self._calls.template[rows[known]]
        return owners.take(templates)

    def __getitem__(self, thread: int) -> Thread:
        if thread not in self._threads:
            calls, rows = self._calls, None
            own, start = self._owners(calls.shared("thread")) == thread, calls.start

            def of_block(block: slice) -> tuple[Array, Array]:
                times = calls.start[block]
                at = np.flatnonzero(own.take(calls.template[block]) & (times > 0))
                return times.take(at), (at + block.start).astype(np.int32)

            if not own.all() or len(calls.untimed) or not ascends(start):
                start, rows = sorted_by_key(of_block, blocks(len(calls)), len(calls))
            found = Thread(rows, start, Samples(*[start[:0]] * 4))
            found.samples = self._samples(thread, found)
            self._threads[thread] = found
        return self._threads[thread]

    def _samples(self, number: int, thread: Thread) -> Samples:
        """Share each stretch between two calls among the samples that were taken in it."""
        process, table = self.process, self.process.rows["host_samples"]
        own = self._owners(table.shared("thread")) == number
        rows = np.flatnonzero(own.take(table.template) & (table.start > 0))
        if not len(rows) or not len(thread.start):
            return thread.samples
        rows = rows[np.argsort(table.times(rows)[1], kind="stable")]
        start, end = table.times(rows)
        following = np.searchsorted(thread.start, end)
        last = len(thread.start) - 1
        before, after = (thread.rows_at(each.clip(0, last)) for each in (following - 1, following))
        opened = np.where(following > 0, self._calls.times(before)[1], 0)
        closed = np.where(following <= last, self._calls.start.take(after), NEVER)
        # Between two calls of the autograd thread, its caller only waits for it.
        sampled, ends = table.values("thread", rows), self._calls.values("thread", after)
        elsewhere = (self._calls.values("thread", before) == ends) & (ends != sampled)
        keep = (end > opened) & ~(elsewhere & (following <= last))
        rows, start, end, opened, closed = (x[keep] for x in (rows, start, end, opened, closed))

        start = np.where(start - opened < _SAMPLE_REACH_NS, opened, start)
        start[1:] = np.maximum(start[1:], end[:-1])
        until = np.minimum(closed, np.append(table.start.take(rows[1:]), NEVER).clip(min=end))
        is_last = np.append(closed[1:] != closed[:-1], True)[: len(rows)]
        start[1:] = np.where(is_last[:-1], start[1:], np.maximum(start[1:], until[:-1]))
        until = np.where(is_last, closed, until)
        reach = np.maximum((end - opened) // _PAUSE_FRACTION * (opened > 0), _SAMPLE_REACH_NS)
        end = np.where(until - end < reach, until, end)
        texts, codes = process.whole.texts, process.codes("host_samples", "state").tolist()
        states = np.array([STATES.get(texts[code], State.RUNNING) for code in codes], np.int8)
        frame = process.frames_of("host_samples", rows)
        return Samples(start, end, frame, states.take(table.template[rows]))
