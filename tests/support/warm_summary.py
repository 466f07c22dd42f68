"""Makes a launch's closing summary in the tests' own process, which has its imports already.

Those imports are two thirds of a short launch. The same function reads the same capture, in the
launcher's folder and environment, and its text ends the standard error as it would have.
"""

import contextlib
import io
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from gpufl.cli.closing_summary import summarize

_LAUNCHER = Path(__file__).absolute().parents[1] / "programs" / "launcher_up_to_summary.py"
# These act as a process starts, so they could not reach a summary that is made here.
START_UP_VARIABLES = ("PYTHON", "LC_", "LANG", "LD_PRELOAD")


def run(machine, words, path, **variables):
    """Return what `machine.gpufl(*words)` would."""
    with tempfile.NamedTemporaryFile("r") as request:
        result = machine.run([sys.executable, _LAUNCHER, request.name, *words], path, **variables)
        asked = request.read()
    if asked:
        began = time.monotonic()
        variables.pop("stdin", None)
        result.err += _summary(
            machine.folder, machine.environment(**variables), **json.loads(asked)
        )
        result.seconds += time.monotonic() - began
    return result


def _summary(folder, environment, path, quiet):
    previous = os.getcwd()
    # The tools that the summary starts, such as nvdisasm, must not load a sanitizer's runtime.
    environment.pop("LD_PRELOAD", None)
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        contextlib.redirect_stderr(io.StringIO()) as text,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("error")  # The launcher would have printed them.
        os.chdir(folder)
        try:
            summarize(Path(path), SimpleNamespace(member=None, own_part=None), quiet)
        finally:
            os.chdir(previous)
    return text.getvalue()
