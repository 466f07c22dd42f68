"""Made-up runs of a program on a noisy GPU.

`PYTHONPATH=tests python -m support.noisy_runs [TRIALS]` prints how often the gate of `gpufl diff`
fails on them.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np

from gpufl.tools.diff.comparison import compare
from gpufl.tools.diff.gate import Rules
from gpufl.tools.diff.launches import find_ceilings
from gpufl.tools.diff.measurement import Kernel, Measurement

PATTERNS = ("even", "three shapes", "two lengths in turn", "two lengths at random", "growing")
TICK_NS = 32


@dataclass(frozen=True)
class Work:
    ns: float = 100_000
    launches: int = 50
    pattern: str = "even"


@dataclass(frozen=True)
class Gpu:
    """Standard deviations, as shares, and the chance that a launch is an outlier."""

    launch: float
    run: float
    kernel_in_run: float
    outliers: float
    slow_first: float  # the most by which a first launch is longer


QUIET = Gpu(launch=0.01, run=0.005, kernel_in_run=0.003, outliers=0, slow_first=0)
SPIKY = replace(QUIET, launch=0.03, outliers=0.01, slow_first=4)
DRIFTING = replace(QUIET, run=0.03, kernel_in_run=0.01)


def random_program(random, kernels):
    return {
        f"k{number}": Work(
            10 ** random.uniform(3.5, 6),
            random.choice([1, 2, 5, 20, 50, 200]),
            random.choice(PATTERNS),
        )
        for number in range(kernels)
    }


def launches(random, work, gpu, drift=1):
    """Each launch's shape and length."""
    turns = np.arange(work.launches)
    shapes = turns % 3 * (work.pattern == "three shapes")
    factors = {
        "two lengths in turn": 1 + 3 * (turns % 2),
        # A few launches of random length are a different workload in each run.
        "two lengths at random": 1 + 3 * random.integers(2, size=len(turns)) * (len(turns) > 5),
        "growing": 1 + 4 * turns / len(turns),
    }.get(work.pattern, 4.0**shapes)
    lengths = work.ns * factors * drift * random.lognormal(0, gpu.kernel_in_run)
    lengths *= random.lognormal(0, gpu.launch, len(turns))
    lengths *= np.where(
        random.random(len(turns)) < gpu.outliers, random.uniform(2, 10, len(turns)), 1
    )
    lengths += random.exponential(50, len(turns))
    lengths[0] = lengths[0] * (1 + gpu.slow_first * random.random()) + random.uniform(0, 2000)
    return shapes, (lengths // TICK_NS * TICK_NS).astype(np.int64)


def run(random, program, gpu):
    drift = random.lognormal(0, gpu.run)
    kernels = {
        name: Kernel(
            work.launches, find_ceilings(*launches(random, work, gpu, drift)), {}, 0, None, None
        )
        for name, work in program.items()
    }
    return Measurement("run", True, [], None, None, {"kernel"}, [], kernels)


def failure_rate(trials, gpu, kernels, captures, slowed=None, limit=5):
    """With `slowed`, only a failure that names that work, made 10% longer, counts."""
    random, failures = np.random.default_rng(1), 0
    for _ in range(trials):
        before = after = random_program(random, kernels)
        if slowed:
            after = {**before, "slowed": replace(slowed, ns=1.1 * slowed.ns)}
            before = {**before, "slowed": slowed}
        sides = ([run(random, each, gpu) for _ in range(captures)] for each in (before, after))
        gate = compare(*sides, Rules(fail_above=limit, min_duration_ns=10_000))["gate"]
        failures += any(not slowed or each["kernel"] == "slowed" for each in gate["regressions"])
    return failures / trials


def main(trials):
    setups = [(QUIET, 1), (QUIET, 3), (SPIKY, 1), (SPIKY, 3), (DRIFTING, 1), (DRIFTING, 3)]
    cases = {
        "Nothing, 10 kernels": (10, None),
        "Nothing, 300 kernels": (300, None),
        **{f"50 launches, {each}": (10, Work(pattern=each)) for each in PATTERNS},
        "50 launches, even, among 300": (300, Work()),
        "50 launches of 5 us": (10, Work(5_000)),
        "5 launches": (10, Work(launches=5)),
        "1 launch of 1 ms": (10, Work(1_000_000, 1)),
    }
    print("| Slower by 10% | Quiet, 1 | 3 | Spiky, 1 | 3 | Drifting, 1 | 3 |")
    for title, (kernels, slowed) in cases.items():
        count = trials if kernels <= 10 else max(trials // 5, 1)
        rates = (failure_rate(count, gpu, kernels, captures, slowed) for gpu, captures in setups)
        print(f"| {title} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
