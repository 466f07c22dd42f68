"""The `gpufl` command. Each subcommand has `configure(parser)` and `run(arguments)`."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from gpufl.cli import bench, demo, diff, doctor, export, launch, load, monitor, report, window
from gpufl.cli.messages import say
from gpufl.errors import GpuflError

STATUS_USAGE = 2

_COMMANDS: dict[str, Any] = {
    "launch": launch,
    "start": window.start,
    "stop": window.stop,
    "report": report,
    "export": export,
    "diff": diff,
    "monitor": monitor,
    "load": load,
    "bench": bench,
    "doctor": doctor,
    "demo": demo,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpufl", description="Profile unmodified NVIDIA GPU programs.", allow_abbrev=False
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        about = module.__doc__
        module.configure(
            commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    # Standard output is closed. This descriptor is not inherited, so the target finds it so too.
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    # A kernel's name may hold letters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    words = list(sys.argv[1:] if argv is None else argv)
    is_launch = words[:1] == ["launch"]
    arguments = launch.parse(parser, words) if is_launch else parser.parse_args(words)
    try:
        if arguments.version:
            from gpufl.record import native

            print(f"gpufl {native.version()}")
            return 0
        if arguments.subcommand is None:
            parser.print_help(sys.stderr)
            return STATUS_USAGE
        status = int(_COMMANDS[arguments.subcommand].run(arguments))
        sys.stdout.flush()
        return status
    except GpuflError as error:
        say(f"error: {error}")
        return getattr(error, "status", STATUS_USAGE)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # What is still buffered would fail again when Python flushes it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):  # as after `| head`
            return 128 + signal.SIGPIPE
        say(f"error: {error}")
        return getattr(_COMMANDS.get(arguments.subcommand), "STATUS_ON_OS_ERROR", 1)
