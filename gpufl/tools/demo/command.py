"""Run `gpufl demo`: capture program.py and report on it or, with no GPU, show a recording."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gpufl
from gpufl.record.output import Output
from gpufl.reporters.text.report import write_text
from gpufl.tools.doctor.command import probe
from gpufl.tools.interpreter import python_module
from gpufl.tools.output import say

_FOLDER = Path(__file__).parent
_RECORDED = _FOLDER / "recorded"


def run_demo(output: str | None) -> int:
    """Return the exit status. The capture is kept in `output`, if that is given."""
    found = probe()
    if found["driver"].get("reason") == "probe_failed":
        say(f"error: {found['driver']['message']}")
        return 1
    if not found.get("devices", {}).get("list"):
        return _show_recorded(output)
    say("capturing three kernels, bound by memory latency, by arithmetic and by divergence")
    with tempfile.TemporaryDirectory(prefix="gpufl-") as scratch:
        folder = output or scratch
        launch = python_module("gpufl", "launch", "--quiet", "--pass", "all", f"--output={folder}")
        if status := subprocess.call([*launch, *python_module("gpufl.tools.demo.program")]):
            return status
        summary = gpufl.open(folder, source_dirs=[_FOLDER]).summary()
    write_text(summary, sys.stdout, 0)
    return 0 if summary["complete"] else 1


def _show_recorded(output: str | None) -> int:
    if output:
        shutil.copytree(_RECORDED, Output(Path(output), []).path, dirs_exist_ok=True)
    summary = gpufl.open(_RECORDED, source_dirs=[_FOLDER]).summary()
    card = summary["processes"][0]["devices"][0]["name"]
    print(f"No GPU was found, so this is a capture recorded earlier on an {card}.")
    print("`gpufl doctor` says what is missing.\n")
    write_text(summary, sys.stdout, 0)
    return 0
