"""Print the report of a capture."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from gpufl.cli import filters, formats
from gpufl.errors import UsageError
from gpufl.tools.interpreter import tune_for_analysis
from gpufl.tools.output import writing

if TYPE_CHECKING:
    from gpufl.device.arch_file import Arch
    from gpufl.engine.selection import SelectedCapture
    from gpufl.model.summary import Kernel
    from gpufl.sections.lines.types import Listing

DEFAULT_TOP = 20
_MOST_WORKERS_OF_PAGE = 4  # The timeline takes the memory that more of them would need.


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directories", metavar="DIR", nargs="+", help="the capture or trace, or several to merge")
    about = "the form of the report (default: by the suffix of -o, or else text)"
    add("--format", choices=("text", "json", "markdown", "html"), type=str.lower, help=about)
    about = "write to FILE instead of standard output"
    add("-o", "--output", metavar="FILE", type=formats.file_or_stdout, help=about)
    add(
        "--top",
        metavar="N",
        type=int,
        default=DEFAULT_TOP,
        help="the rows in each table, and the kernels under --kernel; 0 shows all "
        f"(default: {DEFAULT_TOP})",
    )
    add(
        "--line",
        metavar="FILE:LINE",
        help="show one line of the program, with its source, callers, callees and kernels; the end "
        "of the file's path is enough",
    )
    add(
        "--kernel",
        metavar="REGEX",
        help="show the launching lines, annotated source and SASS of the kernels whose name has a "
        "match, or of the one that a report prints under this name",
    )
    about = "look in this folder for source files that the capture lacks; may be repeated"
    add("--source-dir", metavar="DIR", type=Path, action="append", default=[], help=about)
    add(
        "--arch",
        metavar="FILE",
        help="take the roofline's ceilings from this file, as `gpufl bench` writes it "
        "(default: the card's rated peaks)",
    )
    filters.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    tune_for_analysis()
    from gpufl.device.arch_file import read_arch
    from gpufl.engine.selection import select
    from gpufl.importers.opening import open_paths, refuse_to_replace
    from gpufl.model.selection import parse_line

    if arguments.top < 0:
        raise UsageError("--top must be 0 or more.")
    for folder in arguments.source_dir:
        if not folder.is_dir():
            raise UsageError(
                f"--source-dir {folder} is not a directory. Name the one with the source."
            )
    output = arguments.output
    form = arguments.format = arguments.format or formats.format_of("report", output) or "text"
    formats.refuse_page_on_terminal("report", form, output)
    refuse_to_replace(arguments.directories, [output])
    arguments.line = None if arguments.line is None else parse_line(arguments.line)
    selection = filters.selection(arguments)
    arch = None if arguments.arch is None else read_arch(arguments.arch)
    stored = open_paths(list(map(Path, arguments.directories)), in_workers=True)
    if form == "html":
        stored.workers = min(stored.workers, _MOST_WORKERS_OF_PAGE)
    stored.source_dirs = arguments.source_dir
    view = select(stored, selection)
    if output is None:
        _write(view, arch, arguments, sys.stdout)
    else:
        with writing(output, formats.is_gzip(output)) as stream:
            _write(view, arch, arguments, stream)
    return 0


def _write(
    view: SelectedCapture, arch: Arch | None, arguments: argparse.Namespace, stream: TextIO
) -> None:
    from gpufl.sections.summary import summarize

    summary, form = summarize(view, arch=arch, line=arguments.line), arguments.format
    listings: list[Listing] | None = None
    kernels: list[Kernel] = []
    if arguments.kernel is not None:
        from gpufl.sections.lines.listing import matching_kernels, matching_listings

        kernels = matching_kernels(summary, arguments.kernel)
        has_tables = any(each["call_sites"] for each in kernels) or bool(summary["counters"])
        listings = matching_listings(view, kernels, needed=not has_tables)
    if form == "json":
        from gpufl.reporters.json_report import write_json

        write_json(summary if listings is None else {**summary, "listings": listings}, stream)
    elif form == "html":
        from gpufl.reporters.html import write_html

        write_html(view, summary, listings, stream)
    elif form == "markdown":
        from gpufl.reporters.markdown import write_markdown

        write_markdown(summary, listings, stream, arguments.top, kernels, arguments.directories)
    elif listings is None and not arguments.line:
        from gpufl.reporters.text.report import write_text

        write_text(summary, stream, arguments.top, captures=arguments.directories)
    else:
        from gpufl.reporters.text.listing import write_annotated

        write_annotated(summary, listings or (), stream, arguments.top, kernels)
