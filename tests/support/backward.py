"""The stacks that programs/backward_cases.py must give, on the stand-ins and on a GPU alike."""

import sys
from collections import defaultdict

from support.machine import ROOT

from gpufl.engine.stacks.frames import Kind
from gpufl.engine.stacks.tree import read_stacks
from gpufl.format.directory import read_directories

PROGRAM = ROOT / "tests" / "programs" / "backward_cases.py"

# Each stack is given by its named lines, and by its `backward` frames in brackets.
EXPECTED = {
    "plain": {
        *("sin", "mm", "again", "sin [SinBackward0]", "mm [MmBackward0]", "again [ExpBackward0]"),
        "again [AccumulateGrad]",
    },
    "views": {"sin", "sin [SinBackward0]", "select [SelectBackward0]", "slice [SliceBackward0]"},
    "custom": {"apply forward", "apply [autograd.Function] custom"},
    "reentrant": {
        *("checkpoint sin", "checkpoint cos"),
        "checkpoint [autograd.Function] sin",
        "checkpoint [autograd.Function] cos",
        "checkpoint [autograd.Function] sin [SinBackward0]",
        "checkpoint [autograd.Function] cos [CosBackward0]",
    },
    "not_reentrant": {
        *("checkpoint sin", "checkpoint cos"),
        "checkpoint cos [CosBackward0] sin",  # The recomputation stops once it has what was saved.
        "checkpoint cos [CosBackward0]",
        "checkpoint sin [SinBackward0]",
    },
    "twice": {
        *("sin", "sin [SinBackward0]"),
        *("sin [SinBackward0] [MulBackward0]", "sin [SinBackward0] [CosBackward0]"),
    },
    "retained": {"sin", "sin [SinBackward0]", "second [AccumulateGrad]"},
    "hooks": {
        *("sin", "sin [SinBackward0]", "sin [SinBackward0] hook", "after"),
        *("backward [AccumulateGrad] accumulated", "backward [] callback"),
    },
    "single_thread": {"apply forward", "apply [autograd.Function] custom"},
    "one": {"sin", "sin [SinBackward0]"},
    "other": {"cos", "cos [CosBackward0]"},
    "failure": {"sin", "after"},
    "window": {"backward [SinBackward0]"},
    "ddp": {"model", "model [MmBackward0]", "backward [AccumulateGrad]", "backward []"},
}


def launch(machine, device, **variables):
    command = [sys.executable, PROGRAM, device]
    on_loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    options = ("--capture-range", "cuda-profiler-api")
    return machine.launch(command, *options, **on_loopback, **variables).whole()


def stacks_by_case(path):
    """Return the stacks of all work, in EXPECTED's form. Unmarked lines of set-up are left out."""
    tags = ["", *(line.partition("# @")[2] for line in PROGRAM.read_text().splitlines())]
    stored = read_directories([path])
    stacks, found = read_stacks(stored, 0, stored.files[0].tables["frames"]), defaultdict(set)
    tables = (stored.files[0].tables.get(name) for name in ("kernels", "memcpys", "memsets"))
    sites = {
        at for rows in filter(None, tables) for at in stacks.frames_at(rows.values("call_site"))
    }
    for site in sites:
        case, words = None, []
        for frame in reversed([stacks[at] for at in stacks.walk(site)]):
            if frame.kind == Kind.BACKWARD:
                words.append(f"[{frame.name}]")
            elif frame.file == str(PROGRAM):
                name = frame.name.rpartition(".")[2]
                case = case or (name if name in EXPECTED else None)
                words += tags[frame.line].split()
        if words or not site:
            found[case].add(" ".join(words))
    return found
