"""What `gpufl launch` prints when the target has ended."""

from __future__ import annotations

import contextlib
import shlex
import sys
from pathlib import Path
from typing import Any

import gpufl
from gpufl.record.output import Output, has_ended, read_manifests
from gpufl.tools.interpreter import tune_for_analysis
from gpufl.tools.output import say

_KERNELS_SHOWN = 10


def _summary(path: Path, launch: str | None) -> dict[str, Any]:
    from gpufl.format.directory import read_directories
    from gpufl.sections import summary

    # The launchers that share a directory end together, and would each take all the cores.
    stored = read_directories([path], launch, in_workers=launch is None)
    stored.own_share = True  # The other nodes have launchers of their own.
    return summary.summarize(stored)


def summarize(path: Path, output: Output, quiet: bool) -> bool:
    """Returns whether this launch's part is complete. A fault must not hide the target's status."""
    tune_for_analysis()
    try:
        summary = _summary(path, output.own_part)
        complete = bool(summary["complete"])
        # Of the ranks that share a directory, the last to end speaks for all.
        speaks = not quiet and (not output.member or all(map(has_ended, read_manifests(path))))
        if speaks and output.member:
            summary = _summary(path, None)
    except (gpufl.GpuflError, OSError) as error:
        say(f"warning: {error}")
        return False
    if not speaks:
        for warning in summary["warnings"] if not (complete and output.member) else ():
            say(f"warning: {warning}")
    elif sys.stderr:
        from gpufl.reporters.terminal import write_text

        with contextlib.suppress(OSError):
            write_text(summary, sys.stderr, _KERNELS_SHOWN, brief=True)
            print(file=sys.stderr)
    if not quiet:
        say(f"saved; see all of it with `gpufl report {shlex.quote(str(path))}`")
    return complete
