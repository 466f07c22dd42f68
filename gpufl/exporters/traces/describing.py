"""Gives a window's slices their labels, arguments and stacks, in either format's bytes.

What many slices share is spelled once for each name, each set of arguments, and each stack.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap

import numpy as np
import pyarrow as pa

from gpufl.engine.timeline.counters import LaunchCounters
from gpufl.engine.timeline.outline import SLICE_TABLES
from gpufl.engine.timeline.payloads import Payloads
from gpufl.exporters.byte_columns import column_of, join
from gpufl.exporters.traces import labels
from gpufl.exporters.traces.collectives import GROUP_NAME, CollectiveArguments
from gpufl.exporters.traces.labels import Arguments, Columns, Label, Value
from gpufl.exporters.traces.pieces import Choice, Options, Part, only, scattered
from gpufl.exporters.traces.slices import ProcessSlices, Window
from gpufl.exporters.traces.stacks import TraceStacks
from gpufl.exporters.traces.trace import Trace
from gpufl.model.arrays import Array, group, split

_MOST_REMEMBERED = 1 << 15


class Spelling(ABC):
    """How a format writes the parts of a slice. An instance serves one file."""

    def __init__(self) -> None:
        self.stacks = TraceStacks()
        self._references, self._charges = Options(), Options()
        self._known: dict[tuple[str, Value | None], bytes] = {}

    def arguments(self, arguments: Arguments) -> bytes:
        if len(known := self._known) > _MOST_REMEMBERED:
            known.clear()
        for item in arguments.items():
            if item not in known:
                known[item] = b"" if item[1] is None else self.argument(item[0], item[1])
        return b"".join(map(known.__getitem__, arguments.items()))

    def stack(self, frames: Array) -> Sequence[Part]:
        """Return what refers to the stack that ends in each frame of the current process."""
        if not frames.any():
            return ()
        return [self._references.choose(self.stacks.numbers(frames), self.refer_to_stacks)]

    def stack_arguments(self, frames: Array) -> Sequence[Part]:
        def make(numbers: Array) -> pa.Array:
            return column_of(map(self.arguments, self.stacks.arguments(numbers)))

        return [self._charges.choose(self.stacks.numbers(frames), make)] if frames.any() else ()

    @abstractmethod
    def labels(self, labels: Sequence[Label]) -> pa.Array: ...

    @abstractmethod
    def argument(self, name: str, value: Value) -> bytes: ...

    @abstractmethod
    def column(self, name: str, values: pa.Array) -> pa.Array:
        """Return an argument for each value, or null."""

    @abstractmethod
    def integers(self, name: str, values: Array) -> Sequence[Part]:
        """Do what column() does, but more quickly, and with some bytes of padding."""

    @abstractmethod
    def refer_to_stacks(self, numbers: Array) -> pa.Array:
        """Return what a slice needs to refer to each of `stacks`."""


class _Combinations:
    """Numbers the distinct values that some fields of each table have in a process's templates."""

    def __init__(self, slices: ProcessSlices, fields: Mapping[str, Sequence[str]]) -> None:
        numbers, self._examples, count = [], [], 0
        for table in SLICE_TABLES:
            rows = slices.process.rows[table]
            keys = np.zeros(rows.template_count, np.int8), *map(rows.shared, fields[table])
            index, examples = group(*keys)
            numbers.append(index + count)
            self._examples.append(examples)
            count += len(examples)
        self.of_template = np.concatenate(numbers)
        self._firsts = np.cumsum([0, *map(len, self._examples)])

    def examples(self, numbers: Array) -> Iterator[tuple[str, Array]]:
        """Take ascending numbers, and yield each table with a template for each of its own."""
        for table, at in split(np.searchsorted(self._firsts, numbers, "right") - 1):
            yield SLICE_TABLES[table], self._examples[table][numbers[at] - self._firsts[table]]


class Describer:
    """Describes the slices of one process."""

    def __init__(self, trace: Trace, slices: ProcessSlices, spelling: Spelling) -> None:
        self._process = process = slices.process
        self._spelling, self._text_keys = spelling, trace.text_keys
        spelling.stacks.turn_to(process.stacks)
        self._named = _Combinations(slices, {key: own[0] for key, own in labels.LABELS.items()})
        self._shared = _Combinations(slices, labels.SHARED_FIELDS)
        self._labels, self._arguments = Options(), Options()
        self._payloads, self._counters = Payloads(process), LaunchCounters(process)
        self._collectives = CollectiveArguments(process, trace.communicators)

    def _make_labels(self, keys: Array) -> pa.Array:
        """A key is twice the number of a name, plus one for an event without times."""
        found: list[Label] = []
        for table, templates in self._named.examples(keys >> 1):
            fields, label = labels.LABELS[table]
            texts = [labels.listed(self._process, table, each, templates) for each in fields]
            found += map(label, *texts) if texts else [label()] * len(templates)
        for at in np.flatnonzero(keys & 1).tolist():
            found[at] = labels.UNFINISHED, found[at][1]
        return self._spelling.labels(found)

    def _make_arguments(self, numbers: Array) -> pa.Array:
        return column_of(
            self._spelling.arguments(each)
            for table, templates in self._shared.examples(numbers)
            for each in labels.shared_arguments(self._process, table, templates)
        )

    def label(self, window: Window) -> Choice:
        keys = 2 * self._named.of_template.take(window.template) + window.untimed
        return self._labels.choose(keys, self._make_labels)

    def ids(self, window: Window, field: str) -> tuple[Array, Array]:
        """Return each slice's value of a field, and a mask of those that have the argument."""
        values, has = np.zeros(len(window), np.int64), np.zeros(len(window), np.bool_)
        for table, at, rows in window.by_table:
            if table != "pauses" and self._process.rows[table].has(field):
                values[at], has[at] = labels.numbers_of(self._process.rows[table], field, rows)
        return values, has

    def arguments(self, window: Window, correlation: tuple[Array, Array]) -> list[Part]:
        """`correlation` is what ids() gives for the correlation ids."""
        spelling = self._spelling
        shared = self._shared.of_template.take(window.template)
        parts: list[Part] = [self._arguments.choose(shared, self._make_arguments)]
        parts += only(correlation[1], lambda: spelling.integers("correlation", correlation[0]))
        nodes, is_node = self.ids(window, "graph_node_id")
        parts += only(is_node, lambda: spelling.integers("graph node id", nodes))
        own, of_nccl, is_grouped = [], [], np.zeros(len(window), np.bool_)
        for table, at, rows in window.by_table:
            if columns := self._columns(table, rows):
                own.append((at, join(*starmap(spelling.column, columns.items()), skip_nulls=True)))
            some, distinct, index = self._collectives.of(table, rows)
            if distinct:
                of_nccl.append((at[some], column_of(map(spelling.arguments, distinct)).take(index)))
                named = np.array([bool(each.get(GROUP_NAME)) for each in distinct])
                is_grouped[at[some]] = named[index] & (table == "kernels")
        parts += [*scattered(len(window), own), *scattered(len(window), of_nccl)]
        # TraceLens passes over a kernel of NCCL's that has no such id.
        parts += only(is_grouped, lambda: spelling.integers("External id", correlation[0]))
        # A call that launched work leaves these arguments to that work.
        return [*parts, *spelling.stack_arguments(window.frame * (window.launched == 0))]

    def _columns(self, table: str, rows: Array) -> Columns:
        fields = *self._payloads.fields(table, rows), *self._counters.fields(table, rows)
        own = labels.own_columns(self._process.rows[table], table, rows)
        found = own | labels.payload_columns(table, fields, len(rows), self._text_keys)
        return {name: each for name, each in found.items() if each.null_count < len(rows)}
