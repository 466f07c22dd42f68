"""`gpufl.capture()`, which records the GPU work of a `with` block."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from gpufl.api.reading import Capture
from gpufl.errors import UsageError
from gpufl.format.file_names import CUBINS
from gpufl.record.in_process import InProcessCapture
from gpufl.record.options import KEYWORD_TYPES, OPTIONS, Keywords, parse_passes
from gpufl.record.settings import Settings

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Recording:
    """The context manager that `capture()` returns. It can be entered once."""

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
        # The launcher copies source files as the job runs. Here, a thread that did so would take
        # the GIL from the program.
        if self._capture.ended and os.path.exists(self.path / CUBINS):
            from gpufl.source.kept_sources import SourceKeeper

            SourceKeeper(self.path).keep_new()

    @property
    def path(self) -> Path:
        """The capture's directory."""
        return self._capture.output.path

    @cached_property
    def result(self) -> Capture:
        """The capture, once the block has ended. In a shared directory, it is this rank's part."""
        if not self._capture.ended:
            raise UsageError("The capture has not ended. Read .result after the `with` block.")
        return Capture(self.path, launch=self._capture.output.own_part)


def capture(
    passes: str | Iterable[str] = "kernel",
    output: str | os.PathLike[str] | None = None,
    init_timeout: float | None = None,
    **keywords: Unpack[Keywords],
) -> Recording:
    """Capture the GPU work of a `with` block.

    `output` is a new or empty directory, by default a new temporary one. `init_timeout` is in
    seconds, by default 60. Each keyword means what the flag of `gpufl launch` with its name does,
    and False stands for a flag that begins with --no-. See docs/api.md.

    A bad argument raises `UsageError` here. A capture that cannot be armed raises `NotReadyError`.
    """
    if unknown := keywords.keys() - KEYWORD_TYPES.keys():
        raise TypeError(f"capture() got an unexpected keyword argument {min(unknown)!r}")
    settings = Settings(parse_passes(passes), {"init_timeout": init_timeout, **keywords})
    path = None if output is None else Path(output)
    return Recording(InProcessCapture(settings, path, keywords.get("job")))


def _signature_with_keywords() -> inspect.Signature:
    """Return capture()'s signature with each keyword spelled out, for help() and notebooks."""
    signature = inspect.signature(capture)
    *positional, _ = signature.parameters.values()
    keywords = (
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=OPTIONS[name].default, annotation=hint
        )
        for name, hint in KEYWORD_TYPES.items()
    )
    return signature.replace(parameters=[*positional, *keywords])


vars(capture)["__signature__"] = _signature_with_keywords()
