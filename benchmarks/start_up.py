"""How long gpufl takes to do nothing."""

from __future__ import annotations

import sys
import time
from pathlib import Path

from benchmarks.figures import Measure, Target
from benchmarks.workers import checked

_EMPTY, _IMPORT, _LAUNCH = "python -c pass", "import gpufl", "gpufl launch true"


def measure(scratch: Path, rounds: int) -> list[Measure]:
    commands: dict[str, list[str | Path]] = {
        _EMPTY: [sys.executable, "-c", "pass"],
        _IMPORT: [sys.executable, "-c", _IMPORT],
        _LAUNCH: [Path(sys.executable).with_name("gpufl"), "launch", "true"],
    }
    start_up = Measure("Start-up", "ms", [Target(_IMPORT, 4, _EMPTY), Target(_LAUNCH, 12, _EMPTY)])
    for _ in range(rounds):
        for name, command in commands.items():
            with start_up.noting_absence(name):
                began = time.perf_counter()
                checked(command, scratch)
                start_up.add(name, (time.perf_counter() - began) * 1e3)
    return [start_up]
