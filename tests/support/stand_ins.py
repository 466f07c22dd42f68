"""Builds the stand-in libraries of tests/fakes, for the tests or as a program."""

import fcntl
import subprocess
import sys

from support import sanitizer
from support.machine import ROOT

FOLDER = (sanitizer.FOLDER or ROOT / "build") / "stand-ins"


def _cmake_build(source, folder):
    configure = [
        "cmake",
        "-S",
        source,
        "-B",
        folder,
        "-GNinja",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-DCMAKE_CXX_FLAGS={sanitizer.FLAGS}",
    ]
    for command in (configure, ["cmake", "--build", folder, "--parallel", "4"]):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def build():
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # each xdist worker gets here
        _cmake_build(ROOT / "tests" / "fakes", FOLDER)
    return FOLDER


if __name__ == "__main__":
    build()
