"""`gpufl.open()`, which reads a stored capture. numpy and pyarrow are imported on first use."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gpufl.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

    from gpufl.sections.lines.types import Listing
    from gpufl.sections.summary import Summary

# A text column stays dictionary-encoded only if spelling it out would pass both of these sizes:
# the first for its average row, and the second in all.
_LONG_NAME_BYTES = 4 << 10
_REPEATED_BYTES = 256 << 20
# In a longer table, so do the columns that say which line, module and so on each row belongs to.
_MANY_ROWS = 1_000_000


def _with_plain_text(table: pa.Table, but: Collection[str] = ()) -> pa.Table:
    """Decode the dictionary-encoded text columns, which Arrow can neither sort nor search."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for index, column in enumerate(table.schema):
        if not pa.types.is_dictionary(column.type) or column.name in but:
            continue
        repeated_bytes = sum(
            pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
            for chunk in table[index].chunks
        )
        if repeated_bytes <= max(_REPEATED_BYTES, _LONG_NAME_BYTES * table.num_rows):
            # The dictionary is widened first, since the text may pass 2 GiB once it is repeated.
            wide = table[index].cast(pa.dictionary(pa.int32(), pa.large_string()))
            table = table.set_column(index, column.name, wide.cast(pa.large_string()))
    return table


class Capture:
    """A stored capture. Its tables are `pyarrow.Table`s; docs/api.md lists their columns."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *more: str | os.PathLike[str],
        launch: str | None = None,
        source_dirs: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        """`launch` picks one rank's part of a shared directory, by the id in its manifest."""
        from gpufl.importers.opening import open_paths

        self.path = Path(path)
        self._stored = open_paths([self.path, *map(Path, more)], launch)
        if isinstance(source_dirs, str | os.PathLike):
            raise UsageError("source_dirs= takes a list of directories. Put this one in [ ].")
        self._stored.source_dirs = list(map(Path, source_dirs))

    def __repr__(self) -> str:
        return f"gpufl.Capture({str(self.path)!r})"

    def _timed_table(self, name: str) -> pa.Table:
        from gpufl.engine.selection import view_of
        from gpufl.exporters.timed_tables import DERIVED_TEXTS, TimedTables

        table = TimedTables(view_of(self._stored)).table(name)
        return _with_plain_text(table, but=DERIVED_TEXTS if table.num_rows > _MANY_ROWS else ())

    @cached_property
    def kernels(self) -> pa.Table:
        """A row per kernel execution."""
        return self._timed_table("kernels")

    @cached_property
    def memcpys(self) -> pa.Table:
        """A row per copy."""
        return self._timed_table("memcpys")

    @cached_property
    def memsets(self) -> pa.Table:
        """A row per fill."""
        return self._timed_table("memsets")

    @cached_property
    def host_calls(self) -> pa.Table:
        """A row per call that launched work, waited for it, allocated memory or loaded code."""
        return self._timed_table("host_calls")

    @cached_property
    def host_samples(self) -> pa.Table:
        """A row per run of equal samples of a Python thread's stack, between its calls."""
        return self._timed_table("host_samples")

    @cached_property
    def ranges(self) -> pa.Table:
        """A row per `gpufl.range()` or NVTX range."""
        return self._timed_table("ranges")

    @cached_property
    def frames(self) -> pa.Table:
        """A row per frame of each process's tree of stacks. A `call_site` is a `frame_id` here."""
        from gpufl.engine.selection import view_of
        from gpufl.exporters.stack_columns import frames_table

        return _with_plain_text(frames_table(view_of(self._stored).each_process()))

    @cached_property
    def marks(self) -> pa.Table:
        """A row per NVTX mark."""
        return self._timed_table("marks")

    @cached_property
    def payloads(self) -> pa.Table:
        """A row per field of the NVTX payload of a range or a mark."""
        return self._timed_table("payloads")

    @cached_property
    def allocations(self) -> pa.Table:
        """A row per block of memory that the memory pass saw allocated."""
        return self._timed_table("allocations")

    @cached_property
    def pc_samples(self) -> pa.Table:
        """A row per instruction and stall reason."""
        from gpufl.engine.selection import view_of
        from gpufl.exporters.tables import pc_samples_table

        return _with_plain_text(pc_samples_table(view_of(self._stored)))

    @cached_property
    def sass(self) -> pa.Table:
        """A row per executed instruction, with a column per metric."""
        from gpufl.engine.selection import view_of
        from gpufl.exporters.tables import sass_table

        return _with_plain_text(sass_table(view_of(self._stored)))

    @cached_property
    def counters(self) -> pa.Table:
        """A row per metric of each launch that the counters pass measured."""
        from gpufl.engine.selection import view_of
        from gpufl.exporters.counter_tables import counters_table

        return _with_plain_text(counters_table(view_of(self._stored)))

    @cached_property
    def unmeasured(self) -> pa.Table:
        """A row per kernel and reason for which launches that were due were not measured."""
        from gpufl.engine.selection import view_of
        from gpufl.exporters.counter_tables import unmeasured_table

        return _with_plain_text(unmeasured_table(view_of(self._stored)))

    @cached_property
    def pauses(self) -> pa.Table:
        """A row per time that gpufl held a launching thread to measure its launch."""
        return self._timed_table("pauses")

    @cached_property
    def collectives(self) -> pa.Table:
        """A row per operation of NCCL's, with the times of its kernel."""
        from gpufl.engine.selection import view_of
        from gpufl.exporters.tables import SelectedTables

        return _with_plain_text(SelectedTables(view_of(self._stored), []).build("collectives"))

    @cached_property
    def telemetry(self) -> pa.Table:
        """A row per sample of each GPU that a process used, with a column per series."""
        from gpufl.format.arrow_tables import ArrowTables

        return ArrowTables(self._stored).table("telemetry")

    def summary(
        self,
        *,
        start_ns: int | None = None,
        end_ns: int | None = None,
        range: str | Sequence[str] | None = None,
        ranks: Collection[int] | None = None,
        steps: str | int | None = None,
        arch: str | os.PathLike[str] | Mapping[str, object] | None = None,
        line: str | None = None,
    ) -> Summary:
        """Return what `gpufl report --format json` prints.

        The arguments stand for --from, --to, --range, --rank, --steps, --arch and --line.
        """
        from gpufl.device.arch_file import read_arch
        from gpufl.engine.selection import select
        from gpufl.model.selection import Selection, parse_line
        from gpufl.sections.summary import summarize

        ceilings = None if arch is None else read_arch(arch)
        named = None if steps is None else str(steps)
        chosen = select(self._stored, Selection(start_ns, end_ns, range, ranks, named))
        return summarize(chosen, arch=ceilings, line=None if line is None else parse_line(line))

    def listings(self, kernel: str) -> list[Listing]:
        """Return the annotated source and SASS of the kernels that a name or a regex selects."""
        from gpufl.engine.selection import view_of
        from gpufl.sections.lines.listing import matching_kernels, matching_listings

        return matching_listings(view_of(self._stored), matching_kernels(self.summary(), kernel))

    def _repr_html_(self) -> str:
        from gpufl.reporters.html import notebook_html

        return notebook_html(self.summary())


def open(
    path: str | os.PathLike[str],
    *more: str | os.PathLike[str],
    source_dirs: Iterable[str | os.PathLike[str]] = (),
) -> Capture:
    """Open a capture, or several as one, with no GPU. A bad path raises `CaptureFormatError`."""
    return Capture(path, *more, source_dirs=source_dirs)
