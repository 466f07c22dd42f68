"""Write a capture as a trace or as tables, for other tools."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import gpufl
from gpufl.cli import filters
from gpufl.cli.messages import say

if TYPE_CHECKING:
    from gpufl.render.export.files import Files

TABLES = (
    "kernels",
    "memcpys",
    "memsets",
    "host_calls",
    "ranges",
    "pc_samples",
    "sass",
    "processes",
)
_TELEMETRY_TABLES = ("telemetry", "xids")
_TRACES = ("perfetto", "chrome")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directories", metavar="DIR", nargs="+", help="the capture, or several to merge")
    add("--format", choices=(*_TRACES, "parquet", "csv"), required=True, type=str.lower)
    add(
        "-o",
        "--output",
        metavar="PATH",
        required=True,
        help="a file, or - for standard output; a directory for all tables and for --per-rank",
    )
    add(
        "--table",
        choices=(*TABLES, *_TELEMETRY_TABLES),
        type=str.lower,
        help="parquet, csv: only this table, as a file",
    )
    add(
        "--per-rank",
        action="store_true",
        help="chrome: a file per rank, as Holistic Trace Analysis wants",
    )
    add("--gzip", action="store_true", help="compress; a file name that ends in .gz does so too")
    filters.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    from gpufl.analysis.provenance import describe
    from gpufl.analysis.selection import select
    from gpufl.render.export import files

    to_folder = _check_usage(arguments)
    selection = filters.selection(arguments)
    view = select(gpufl.open(*arguments.directories)._stored, selection)
    about = describe(view)
    if arguments.format == "perfetto":
        planned = files.perfetto_files(view, about)
    elif arguments.format == "chrome":
        planned = files.chrome_files(view, about, arguments.per_rank)
    else:
        names = [arguments.table] if arguments.table else [*TABLES, *files.telemetry_tables(view)]
        planned = files.table_files(view, about, names, arguments.format)

    for notice in about.notices:
        say(notice)
    if to_folder:
        _write_folder(planned, Path(arguments.output), arguments.gzip)
    else:
        (write,) = planned.values()
        _write_file(write, arguments.output, arguments.gzip)
    return 0


def _check_usage(arguments: argparse.Namespace) -> bool:
    """Returns whether the output is a directory."""
    output, is_trace = arguments.output, arguments.format in _TRACES
    if not output:
        raise gpufl.UsageError("-o is empty. Name a file or a directory.")
    if arguments.table and is_trace:
        raise gpufl.UsageError("--table goes with --format parquet or csv.")
    if arguments.per_rank and arguments.format != "chrome":
        raise gpufl.UsageError("--per-rank goes with --format chrome. --rank selects one rank.")
    if arguments.format == "parquet" and (arguments.gzip or output.endswith(".gz")):
        raise gpufl.UsageError("Parquet is compressed inside. Leave out --gzip and .gz.")
    several = arguments.per_rank or not (is_trace or arguments.table)
    if output != "-":
        return bool(several or output.endswith("/") or os.path.isdir(output))
    if several:
        remedy = "--rank instead of --per-rank" if is_trace else "--table"
        raise gpufl.UsageError(
            f"Standard output takes one file. Name a directory, or use {remedy}."
        )
    if sys.stdout.isatty() and (arguments.gzip or arguments.format in ("perfetto", "parquet")):
        raise gpufl.UsageError("This output is binary. Name a file, or redirect standard output.")
    return False


def _write_file(write: Callable[[BinaryIO], None], output: str, compress: bool) -> None:
    from gpufl.cli.output_file import writing

    if output == "-":
        _write(write, sys.stdout.buffer, compress)
        return
    with writing(Path(output), binary=True) as stream:
        _write(write, stream, compress or output.endswith(".gz"))
    say(f"wrote {output}")


def _write_folder(planned: Files, folder: Path, compress: bool) -> None:
    from gpufl.analysis.verdict import counted, some_names
    from gpufl.cli.output_folder import filling

    compress = compress or folder.name.endswith(".gz")
    planned = {name + ".gz" * compress: write for name, write in planned.items()}
    with filling(folder, list(planned)) as drafts:
        for name, write in planned.items():
            with (drafts / name).open("xb") as stream:
                _write(write, stream, compress)
    per_rank = any(name.startswith("rank-") for name in planned)
    names = some_names(planned, len(TABLES) if per_rank else len(planned))
    say(f"wrote {counted(len(planned), 'file')} in {folder}: {names}")
    if per_rank:
        others = {path.name for kind in ("*.json", "*.gz") for path in folder.glob(kind)}
        if others := others - planned.keys():
            say(
                f"warning: {folder} also holds {some_names(sorted(others))}, which Holistic Trace "
                "Analysis would read too. Move them, or export to a new directory."
            )


def _write(write: Callable[[BinaryIO], None], stream: BinaryIO, compress: bool) -> None:
    import gzip

    if not compress:
        write(stream)
        return
    # The quickest level shrinks a trace almost as much. No name or date: the same bytes each time.
    with gzip.GzipFile("", "wb", 1, stream, mtime=0) as packed:
        write(cast("BinaryIO", packed))
