"""Compares a capture's stacks with those that tests/programs/stacks/witness.py wrote down."""

import itertools
import json
from collections import defaultdict

from support.machine import ROOT

PROGRAMS = ROOT / "tests" / "programs"
CASES = PROGRAMS / "stacks"
MAX_DEPTH = 4096
CALL_FRAMES = ("__call__", "_wrapped_call_impl", "forward")


def recorded_stacks(result):
    """Return the stack of each launch from the outside in, by kernel and in the order of launch."""
    frames = {row["frame_id"]: row for row in result.capture.frames.to_pylist()}
    stacks = defaultdict(list)
    for kernel in result.capture.kernels.sort_by("correlation_id").to_pylist():
        stack, at = [], kernel["call_site"]
        while at:
            stack.append(frames[at])
            at = frames[at]["parent_id"]
        stacks[kernel["name"]].append(stack[::-1])
    return stacks


def of_kind(kind, stack):
    return [frame for frame in stack if frame["kind"] == kind]


def as_stored(text):
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def assert_as_witnessed(machine, stacks):
    """Compare with all that witness.py wrote down, and return the names of its cases."""
    expected = defaultdict(list)
    for line in (machine.folder / "expected.jsonl").read_text().splitlines():
        case, frames, modules = json.loads(line)
        frames = [(name, as_stored(file), line or None) for name, file, line in frames]
        expected[case].append((frames[-MAX_DEPTH:], modules))
    for case, launches in expected.items():
        for stack, (frames, modules) in zip(stacks[case], launches, strict=True):
            python = of_kind("python", stack)
            assert [(each["name"], each["file"], each["line"]) for each in python] == frames, case
            assert [each["name"] for each in of_kind("module", stack)] == modules, case
            for outer, inner in itertools.pairwise(stack):
                assert outer["kind"] != "module" or inner["name"].endswith(CALL_FRAMES), case
    return set(expected)
