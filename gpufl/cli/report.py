"""Print the report of a capture."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any, TextIO

import gpufl
from gpufl.record.output import belongs_to_capture

DEFAULT_TOP = 20


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directories", metavar="DIR", nargs="+", help="the capture, or several to merge")
    add("--format", choices=("text", "json"), default="text", type=str.lower)
    add("-o", "--output", metavar="FILE", type=Path, help="write to FILE")
    add(
        "--top",
        metavar="N",
        type=int,
        default=DEFAULT_TOP,
        help=f"kernels per text table; 0 for all (default: {DEFAULT_TOP})",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.top < 0:
        raise gpufl.UsageError("--top must be 0 or more.")
    summary = gpufl.open(*arguments.directories).summary()
    if (output := arguments.output) is None:
        _write(summary, arguments, sys.stdout)
        return 0
    if belongs_to_capture(output.name):
        raise gpufl.UsageError(f"{output} is named like a part of a capture. Choose another name.")
    try:
        with output.open("w", encoding="utf-8") as stream:
            _write(summary, arguments, stream)
    except OSError as error:
        raise gpufl.UsageError(
            f"Cannot write {output}: {error.strerror}. Choose a writable file."
        ) from None
    return 0


def _write(summary: dict[str, Any], arguments: argparse.Namespace, stream: TextIO) -> None:
    if arguments.format == "json":
        from gpufl.render.json_report import write_json

        write_json(summary, stream)
    else:
        from gpufl.render.terminal import write_text

        write_text(summary, stream, arguments.top)
