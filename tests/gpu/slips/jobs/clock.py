"""What the jobs share: which twin to be, a turn on the GPU, and a clock of their own."""

import fcntl
import json
import os
import sys
import time

MENDED = "mended" in sys.argv[1:]

_turn = os.open(os.environ.get("TURN_FILE", os.devnull), os.O_RDONLY)
_ends = []


def take_turn():
    """Wait until no other job uses the GPU. Their imports may overlap, which saves minutes."""
    print("ready", flush=True)
    fcntl.flock(_turn, fcntl.LOCK_EX)


def tick():
    """Note that a step has ended."""
    _ends.append(time.perf_counter_ns())


def finish():
    print(json.dumps(_ends), flush=True)
    fcntl.flock(_turn, fcntl.LOCK_UN)
