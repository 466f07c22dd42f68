"""The public Python API. It joins the layers, and imports the heavy ones on first use."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from gpufl.errors import UsageError
from gpufl.format.file_names import CUBINS
from gpufl.record.flops import FlopCount
from gpufl.record.in_process import InProcessCapture
from gpufl.record.ranges import Range
from gpufl.record.settings import Settings, parse_passes, split_names
from gpufl.record.telemetry import plan_telemetry

if TYPE_CHECKING:
    import pyarrow as pa


# Repeating names is refused only where they are absurdly long, and it would take this much.
_LONG_NAME_BYTES = 4 << 10
_REPEATED_BYTES = 256 << 20


def _for_users(table: pa.Table) -> pa.Table:
    """With plain text columns: Arrow can neither sort nor search dictionary-encoded ones."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for index, column in enumerate(table.schema):
        if not pa.types.is_dictionary(column.type):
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
    """A stored capture. Its tables are `pyarrow.Table`s; docs/python.md lists their columns."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *more: str | os.PathLike[str],
        launch: str | None = None,
        source_dirs: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        """`launch` picks one rank's part of a shared directory, by the id in its manifest."""
        from gpufl.format.directory import read_directories

        self.path = Path(path)
        self._stored = read_directories([self.path, *map(Path, more)], launch)
        if isinstance(source_dirs, str | os.PathLike):
            raise UsageError("source_dirs= takes a list of directories. Put this one in [ ].")
        self._stored.source_dirs = list(map(Path, source_dirs))

    def __repr__(self) -> str:
        return f"gpufl.Capture({str(self.path)!r})"

    @cached_property
    def kernels(self) -> pa.Table:
        """A row per kernel execution."""
        return _for_users(self._stored.table("kernels"))

    @cached_property
    def memcpys(self) -> pa.Table:
        """A row per copy."""
        return _for_users(self._stored.table("memcpys"))

    @cached_property
    def memsets(self) -> pa.Table:
        """A row per fill."""
        return _for_users(self._stored.table("memsets"))

    @cached_property
    def host_calls(self) -> pa.Table:
        """A row per call that launched work or waited for it."""
        return _for_users(self._stored.table("host_calls"))

    @cached_property
    def ranges(self) -> pa.Table:
        """A row per `gpufl.range()` or NVTX range."""
        return _for_users(self._stored.table("ranges"))

    @cached_property
    def pc_samples(self) -> pa.Table:
        """A row per instruction and stall reason."""
        from gpufl.sections.samples.totals import by_instruction

        return _for_users(by_instruction(self._stored.table("pc_samples")))

    @cached_property
    def sass(self) -> pa.Table:
        """A row per executed instruction, with a column per metric."""
        from gpufl.sections.sass.totals import by_instruction

        return _for_users(by_instruction(self._stored))

    @cached_property
    def telemetry(self) -> pa.Table:
        """A row per sample of each GPU that a process used, with a column per series."""
        return self._stored.table("telemetry")

    def summary(
        self,
        *,
        start_ns: int | None = None,
        end_ns: int | None = None,
        range: str | Sequence[str] | None = None,
        ranks: Collection[int] | None = None,
        arch: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """What `gpufl report --format json` prints, given --from, --to, --range, --rank, --arch."""
        from gpufl.device.arch_file import read_arch
        from gpufl.engine.selection import select
        from gpufl.model.selection import Selection
        from gpufl.sections.summary import summarize

        ceilings = None if arch is None else read_arch(arch)
        chosen = select(self._stored, Selection(start_ns, end_ns, range, ranks))
        return summarize(chosen, arch=ceilings)

    def listings(self, kernel: str) -> list[dict[str, Any]]:
        """Annotated source and SASS of the kernels that a printed name or a regex selects."""
        from gpufl.sections.lines.kernel_choice import matching_listings

        return matching_listings(self._stored, self.summary(), kernel)

    def _repr_html_(self) -> str:
        from gpufl.reporters.html import notebook_html

        return notebook_html(self.summary())


class Recording:
    """What `capture()` returns: a context manager for one capture."""

    def __init__(self, capture: InProcessCapture) -> None:
        self._capture = capture

    def __enter__(self) -> Recording:
        self._capture.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._capture.stop(unwinding=error)
        # No thread does this during the block, where it would take the GIL from the program.
        if self._capture.ended and os.path.exists(self.path / CUBINS):
            from gpufl.source.kept_sources import SourceKeeper

            SourceKeeper(self.path).keep_new()

    @property
    def path(self) -> Path:
        """The capture's directory."""
        return self._capture.output.path

    @cached_property
    def result(self) -> Capture:
        """The capture, once the block has ended. In a shared directory, this rank's part."""
        if not self._capture.ended:
            raise UsageError("The capture has not ended. Read .result after the `with` block.")
        return Capture(self.path, launch=self._capture.output.own_part)


def capture(
    passes: str | Iterable[str] = "kernel",
    output: str | os.PathLike[str] | None = None,
    init_timeout: float | None = None,
    *,
    sampling_period: int | None = None,
    sass_metrics: str | Iterable[str] = (),
    kernel: str | None = None,
    launch_skip: int | None = None,
    launch_count: int | None = None,
    skip_kernel: str | None = None,
    hang_after: float | None = None,
    max_size: int | str | None = None,
    keep_last: bool = False,
    max_memory: int | str | None = None,
    job: str | None = None,
    host_calls: bool = True,
    memory_metrics: bool = True,
    exclusive: bool = False,
    detach_cupti: bool = False,
    telemetry: bool | str | Iterable[str] | None = None,
    telemetry_interval: float | None = None,
) -> Recording:
    """Captures the GPU work of a `with` block; see docs/python.md.

    `output` is a new or empty directory, by default a new temporary one. `init_timeout` is in
    seconds, by default 60. Raises `NotReadyError` if the capture cannot be armed.
    """
    from gpufl.model.names.patterns import library_pattern

    settings = Settings(
        passes=parse_passes(passes),
        init_timeout=init_timeout,
        sampling_period=sampling_period,
        sass_metrics=split_names(sass_metrics),
        kernel=library_pattern(kernel),
        launch_skip=launch_skip,
        launch_count=launch_count,
        skip_kernel=library_pattern(skip_kernel),
        hang_after=hang_after,
        max_size=max_size,
        keep_last=keep_last,
        max_memory=max_memory,
        host_calls=host_calls,
        memory_metrics=memory_metrics,
        exclusive=exclusive,
        detach_cupti=detach_cupti,
    )
    plan = plan_telemetry(telemetry, telemetry_interval, settings.max_bytes)
    path = None if output is None else Path(output)
    return Recording(InProcessCapture(settings, path, job, plan))


def range(
    name: str,
    *,
    flops: float | None = None,
    bytes: float | None = None,
    dtype: object = None,
    all_threads: bool = False,
) -> Range:
    """Names a block or a function, which then owns the GPU work that its thread launches.

    With `all_threads` it owns what any thread launches meanwhile, as PyTorch's backward() needs.
    It needs no capture, and costs little outside one.
    """
    return Range(name, flops, bytes, dtype, all_threads)


def count_flops() -> FlopCount:
    """Counts the FLOPs of a `with` block by PyTorch's own counter, for `range(flops=...)`.

    Counting slows the block, so do it on a warm-up run.
    """
    return FlopCount()


def open(
    path: str | os.PathLike[str],
    *more: str | os.PathLike[str],
    source_dirs: Iterable[str | os.PathLike[str]] = (),
) -> Capture:
    """Opens a capture, or several as one. It needs no GPU. Raises `CaptureFormatError`."""
    return Capture(path, *more, source_dirs=source_dirs)
