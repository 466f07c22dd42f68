"""Write a capture as a trace, as tables or as folded stacks, for other tools."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gpufl.cli import filters, formats
from gpufl.errors import UsageError
from gpufl.exporters.formats import ALL_TABLES, FORMATS, Format
from gpufl.tools.interpreter import tune_for_analysis
from gpufl.tools.output import compressing, fill, say, writing_bytes

if TYPE_CHECKING:
    from gpufl.exporters.export import Plan, Writer

_MOST_NAMED = 8  # A message names this many of the files of a job's ranks.
_BY_TABLE = " or ".join(name for name, form in FORMATS.items() if form.by_table)
_BY_RANK = " or ".join(name for name, form in FORMATS.items() if form.by_rank)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directories", metavar="DIR", nargs="+", help="the capture or trace, or several to merge")
    *others, last = (form.suffixes[0] for form in FORMATS.values())
    about = f"what to write (default: by the suffix of -o, which is {', '.join(others)} or {last})"
    add("--format", choices=tuple(FORMATS), type=str.lower, help=about)
    add(
        "-o",
        "--output",
        metavar="PATH",
        required=True,
        help="a file, or - for standard output; a directory for all tables and for --per-rank",
    )
    about = f"with {_BY_TABLE}, write only this table, as one file"
    add("--table", choices=ALL_TABLES, type=str.lower, help=about)
    about = f"with {_BY_RANK}, write rank-N.json for each rank, as Holistic Trace Analysis needs"
    add("--per-rank", action="store_true", help=about)
    about = "compress each file, as a PATH that ends in .gz does; not for parquet"
    add("--gzip", action="store_true", help=about)
    filters.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    tune_for_analysis()
    from gpufl.engine.selection import select
    from gpufl.exporters.export import Export
    from gpufl.importers.opening import open_paths, refuse_to_replace

    if not arguments.output:
        raise UsageError("-o is empty. Name a file or a directory.")
    form = FORMATS[arguments.format] if arguments.format else _choose_by_suffix(arguments)
    arguments.gzip |= formats.is_gzip(arguments.output)
    to_folder = _check_usage(form, arguments)
    refuse_to_replace(arguments.directories, [Path(arguments.output)])
    selection = filters.selection(arguments)
    view = select(open_paths(list(map(Path, arguments.directories)), in_workers=True), selection)
    export = Export(view, arguments.table, arguments.per_rank)
    plan = export.plan(form)
    for notice in export.notices:
        say(notice)
    if to_folder:
        _write_folder(plan, arguments)
    else:
        (write,) = plan.files.values()
        _write_file(write, arguments)
    return 0


def _choose_by_suffix(arguments: argparse.Namespace) -> Format:
    """Return the format that -o asks for. If it names one file of rows, choose the table too."""
    output = arguments.output
    name = "chrome" if arguments.per_rank else formats.format_of("export", output)
    if not name:
        raise UsageError(f"{output} names no format. {formats.remedy(formats.EXPORT_SUFFIXES)}")
    if FORMATS[name].by_table and not arguments.table and not os.path.isdir(output):
        stem = formats.stem_and_suffix(output)[0]
        arguments.table = stem if stem in ALL_TABLES else "kernels"
    return FORMATS[name]


def _check_usage(form: Format, arguments: argparse.Namespace) -> bool:
    """Refuse flags that do not go together, and return whether the output is a directory."""
    output = arguments.output
    if arguments.table and not form.by_table:
        raise UsageError(f"--table goes with --format {_BY_TABLE}.")
    if arguments.per_rank and not form.by_rank:
        raise UsageError(f"--per-rank goes with --format {_BY_RANK}. --rank selects one rank.")
    if form.compressed and arguments.gzip:
        raise UsageError(f"{form.name.title()} is compressed inside. Leave out --gzip and .gz.")
    several = arguments.per_rank or (form.by_table and not arguments.table)
    if output != "-":
        return bool(several or output.endswith("/") or os.path.isdir(output))
    if several:
        remedy = "--table" if form.by_table else "--rank instead of --per-rank"
        raise UsageError(f"Standard output takes one file. Name a directory, or use {remedy}.")
    if sys.stdout.isatty() and (arguments.gzip or form.binary):
        raise UsageError("This output is binary. Name a file, or redirect standard output.")
    return False


def _write_file(write: Writer, arguments: argparse.Namespace) -> None:
    output = arguments.output
    if output == "-":
        with compressing(sys.stdout.buffer, arguments.gzip) as stream:
            write(stream)
        return
    with writing_bytes(Path(output), arguments.gzip) as stream:
        write(stream)
    say(f"wrote {output}" + (f" (--table {arguments.table})" if arguments.table else ""))


def _write_folder(plan: Plan, arguments: argparse.Namespace) -> None:
    from gpufl.importers.opening import refuse_to_replace
    from gpufl.model.verdict import counted, some_names

    folder = Path(arguments.output)
    compress = arguments.gzip or formats.is_gzip(folder)  # Path() drops a final slash.
    files = {name + ".gz" * compress: write for name, write in plan.files.items()}
    outdated = plan.outdated(folder, files)
    refuse_to_replace(arguments.directories, [*(folder / name for name in files), *outdated])
    fill(folder, files, compress, outdated, plan.together)
    names = some_names(files, _MOST_NAMED if arguments.per_rank else len(files))
    say(f"wrote {counted(len(files), 'file')} in {folder}: {names}")
    if outdated:
        gone = some_names((path.name for path in outdated), _MOST_NAMED)
        say(f"removed the rest of an earlier export: {gone}")
    if arguments.per_rank:
        others = {path.name for kind in ("*.json", "*.gz") for path in folder.glob(kind)}
        if others := others - files.keys():
            say(
                f"warning: {folder} also holds {some_names(sorted(others))}, which Holistic Trace "
                "Analysis would read too. Move them, or export to a new directory."
            )
