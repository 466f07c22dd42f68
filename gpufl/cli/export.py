"""Write a capture as a trace or as tables, for other tools."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import gpufl
from gpufl.cli import filters, formats
from gpufl.tools.interpreter import tune_for_analysis
from gpufl.tools.output import compressing, fill, say, writing_bytes

if TYPE_CHECKING:
    from gpufl.exporters.files import Files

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
    about = "default: by the suffix of -o, which is .pftrace, .json, .parquet or .csv"
    add("--format", choices=(*_TRACES, "parquet", "csv"), type=str.lower, help=about)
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
    tune_for_analysis()
    from gpufl.engine.selection import select
    from gpufl.exporters import files
    from gpufl.exporters.provenance import describe

    if not arguments.output:
        raise gpufl.UsageError("-o is empty. Name a file or a directory.")
    if not arguments.format:
        _choose_by_suffix(arguments)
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
        _write_folder(planned, arguments, about.origin_ns)
    else:
        (write,) = planned.values()
        _write_file(write, arguments)
    return 0


def _choose_by_suffix(arguments: argparse.Namespace) -> None:
    """Sets the format, and for the name of one file of rows, the table that it holds."""
    output = arguments.output
    arguments.format = "chrome" if arguments.per_rank else formats.format_of("export", output)
    if not arguments.format:
        raise gpufl.UsageError(
            f"{output} names no format. {formats.remedy(formats.EXPORT_SUFFIXES)}"
        )
    if arguments.format not in _TRACES and not arguments.table and not os.path.isdir(output):
        stem = formats.stem_and_suffix(output)[0]
        arguments.table = stem if stem in (*TABLES, *_TELEMETRY_TABLES) else "kernels"


def _check_usage(arguments: argparse.Namespace) -> bool:
    """Returns whether the output is a directory."""
    output, is_trace = arguments.output, arguments.format in _TRACES
    if arguments.table and is_trace:
        raise gpufl.UsageError("--table goes with --format parquet or csv.")
    if arguments.per_rank and arguments.format != "chrome":
        raise gpufl.UsageError("--per-rank goes with --format chrome. --rank selects one rank.")
    if arguments.format == "parquet" and (arguments.gzip or formats.is_gzip(output)):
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


def _write_file(write: Callable[[BinaryIO], None], arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output == "-":
        with compressing(sys.stdout.buffer, arguments.gzip) as stream:
            write(stream)
        return
    with writing_bytes(Path(output), arguments.gzip or formats.is_gzip(output)) as stream:
        write(stream)
    say(f"wrote {output}" + (f" (--table {arguments.table})" if arguments.table else ""))


def _write_folder(planned: Files, arguments: argparse.Namespace, origin_ns: int) -> None:
    from gpufl.exporters import earlier
    from gpufl.model.verdict import counted, some_names

    folder, outdated = Path(arguments.output), []
    compress = arguments.gzip or formats.is_gzip(folder)
    planned = {name + ".gz" * compress: write for name, write in planned.items()}
    if arguments.per_rank:
        outdated = earlier.outdated_ranks(folder, origin_ns, planned)
    elif arguments.format not in _TRACES and not arguments.table:
        tables = (*TABLES, *_TELEMETRY_TABLES)
        outdated = earlier.outdated_tables(folder, tables, arguments.format, planned)
    fill(folder, planned, compress, outdated)
    names = some_names(planned, len(TABLES) if arguments.per_rank else len(planned))
    say(f"wrote {counted(len(planned), 'file')} in {folder}: {names}")
    if outdated:
        gone = some_names((path.name for path in outdated), len(TABLES))
        say(f"removed the rest of an earlier export: {gone}")
    if arguments.per_rank:
        others = {path.name for kind in ("*.json", "*.gz") for path in folder.glob(kind)}
        if others := others - planned.keys():
            say(
                f"warning: {folder} also holds {some_names(sorted(others))}, which Holistic Trace "
                "Analysis would read too. Move them, or export to a new directory."
            )
