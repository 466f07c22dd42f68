"""Capture three small kernels with every pass and print the report."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import gpufl
from gpufl.tools.output import say

RECORDED = Path(__file__).parents[1] / "tools" / "demo" / "recorded"
_SOURCE = [Path(__file__).parents[1] / "tools" / "demo"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", help="keep the capture in DIR")


def run(arguments: argparse.Namespace) -> int:
    import subprocess
    import tempfile

    from gpufl.reporters.terminal import write_text
    from gpufl.tools.doctor.checks import probe
    from gpufl.tools.interpreter import python_module

    found = probe()
    if found["driver"].get("reason") == "probe_failed":
        say(f"error: {found['driver']['message']}")
        return 1
    if not found.get("devices", {}).get("list"):
        return _show_recorded(arguments.output)
    say("capturing three kernels, bound by memory latency, by arithmetic and by divergence")
    with tempfile.TemporaryDirectory(prefix="gpufl-") as scratch:
        folder = arguments.output or scratch
        launch = python_module("gpufl", "launch", "--quiet", "--pass", "all", f"--output={folder}")
        if status := subprocess.call([*launch, *python_module("gpufl.tools.demo.program")]):
            return status
        summary = gpufl.open(folder, source_dirs=_SOURCE).summary()
    write_text(summary, sys.stdout, 0)
    return 0 if summary["complete"] else 1


def _show_recorded(output: str | None) -> int:
    import shutil

    from gpufl.record.output import Output
    from gpufl.reporters.terminal import write_text

    if output:
        shutil.copytree(RECORDED, Output(Path(output), []).path, dirs_exist_ok=True)
    summary = gpufl.open(RECORDED, source_dirs=_SOURCE).summary()
    card = summary["processes"][0]["devices"][0]["name"]
    print(f"No GPU was found, so this is a capture recorded earlier on an {card}.")
    print("`gpufl doctor` says what is missing.\n")
    write_text(summary, sys.stdout, 0)
    return 0
