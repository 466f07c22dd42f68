"""What `gpufl launch` prints when the target has ended."""

from __future__ import annotations

import contextlib
import importlib
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from gpufl.errors import GpuflError
from gpufl.record.output import Output, has_ended, read_manifests
from gpufl.source.keeping import Repeater
from gpufl.tools.interpreter import import_numpy_without_threads, tune_for_analysis
from gpufl.tools.output import say

if TYPE_CHECKING:
    from gpufl.sections.summary import Summary

_ROWS_SHOWN = 10


@contextlib.contextmanager
def importing_ahead(output: Output) -> Iterator[None]:
    """Import the summary's code while the target runs, so that the user need not wait for it."""

    def import_if_needed() -> None:
        if any(run["events"] for run in output.runs):
            import_numpy_without_threads()
            importlib.import_module("gpufl.sections.summary")
            importlib.import_module("gpufl.reporters.text.report")

    repeater = Repeater(import_if_needed)
    try:
        yield
    finally:
        repeater.stop()


def _summary(path: Path, launch: str | None, findings: bool) -> Summary:
    from gpufl.format.directory import read_directories
    from gpufl.sections import summary

    # The launchers that share a directory end together, and would each take all the cores.
    stored = read_directories([path], launch, in_workers=launch is None)
    stored.own_share = True  # The other nodes have launchers of their own.
    return summary.summarize(stored, findings=findings)


def summarize(path: Path, output: Output, quiet: bool) -> bool:
    """Print the summary, and return whether this launch's part of the capture is complete.

    A capture that cannot be read gets only a warning, so that the target's status is not hidden.
    """
    tune_for_analysis()
    try:
        summary = _summary(path, output.own_part, findings=not (quiet or output.member))
        complete = bool(summary["complete"])
        # Of the ranks that share a directory, the last to end prints the summary of all.
        prints = not quiet and (not output.member or all(map(has_ended, read_manifests(path))))
        if prints and output.member:
            summary = _summary(path, None, findings=True)
    except (GpuflError, OSError) as error:
        say(f"warning: {error}")
        return False
    if not prints:
        # A complete rank's cautions would only repeat what the other ranks say.
        if not (complete and output.member):
            for warning in summary["warnings"]:
                say(f"warning: {warning}")
    elif sys.stderr:
        from gpufl.reporters.text.report import write_text

        with contextlib.suppress(OSError):
            write_text(summary, sys.stderr, _ROWS_SHOWN, brief=True, captures=[str(path)])
            print(file=sys.stderr)
    if not quiet:
        say(f"saved; see all of it with `gpufl report {shlex.quote(str(path))}`")
    return complete
