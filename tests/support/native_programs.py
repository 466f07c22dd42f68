"""Builds the C++ programs of tests/programs/native, and names the lines of their stacks."""

import functools
import re
import subprocess
from pathlib import Path

from support.machine import ROOT

from gpufl.engine.stacks.tree import read_stacks
from gpufl.model.owners import Owner

SOURCES = ROOT / "tests" / "programs" / "native"


def build(source, output, *flags):
    command = ["g++", "-O2", "-I", SOURCES, *flags, SOURCES / source, "-o", output, "-ldl"]
    subprocess.run([*command, "-pthread"], check=True)
    return output


@functools.cache
def _marks(file):
    lines = enumerate(Path(file).read_text().splitlines(), 1)
    return {number: mark[1] for number, text in lines if (mark := re.search(r"// @(\w+)", text))}


def mark_of(file, line, function):
    """Return the name that a comment gives the line, or else `function()`."""
    return (line and _marks(file).get(line)) or f"{function}()"


def marked_stacks(result, least=Owner.USER):
    """Return the marks of each kernel's stack, from the outside in."""
    stored = result.capture._stored
    tables = stored.files[0].tables
    stacks, kernels = read_stacks(stored, 0, tables["frames"]), tables["kernels"]
    names = stored.texts.codes(0, kernels.values("symbol"))
    found = {}
    for name, site in zip(names, stacks.frames_at(kernels.values("call_site")), strict=True):
        frames = [stacks[at] for at in stacks.walk(site) if stacks.owner[at] >= least]
        marks = [mark_of(each.file, each.line, each.name) for each in reversed(frames)]
        assert found.setdefault(stored.texts[name], marks) == marks
    return found
