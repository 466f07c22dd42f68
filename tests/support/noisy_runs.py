"""Made-up runs of a program on a noisy GPU.

`PYTHONPATH=tests python -m support.noisy_runs [TRIALS]` prints how often the gate of `gpufl diff`
does not pass them.
"""

import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpufl.engine.steps.steady import steady_steps
from gpufl.engine.steps.types import NO_STEP
from gpufl.model.workers import cores, in_processes
from gpufl.tools.diff.comparison import compare
from gpufl.tools.diff.gate import Rules
from gpufl.tools.diff.launches import Launches, Series
from gpufl.tools.diff.measurement import Kernel, Measurement
from gpufl.tools.diff.timelines import Loop, Timeline

PATTERNS = ("even", "three shapes", "two lengths in turn", "two lengths at random", "growing")
TICK_NS = 32
STEPS = 50
GAP_NS = 2_000  # The GPU is idle for so long before each launch.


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
ERRATIC = replace(QUIET, launch=0.3)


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
    """Each launch's length."""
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
    return (lengths // TICK_NS * TICK_NS).astype(np.int64)


def run(random, program, gpu, steps, idle=0):
    """Spread each kernel's launches over the steps. Without steps, the kernels run one by one.

    `idle` makes each step longer by this share.
    """
    drift = random.lognormal(0, gpu.run)
    lengths = [launches(random, work, gpu, drift) for work in program.values()]
    turns = [np.arange(len(each)) * steps // len(each) for each in lengths]
    turn, busy = np.concatenate(turns), np.concatenate(lengths)
    parts, loop, index = busy + drift * GAP_NS, None, np.array([NO_STEP])
    if steps:
        pieces, busy_ns, parts = (np.bincount(turn, each) for each in (None, busy, parts))
        parts *= 1 + idle
        steady = steady_steps(parts, pieces, busy_ns, np.arange(steps) == 0)
        loop = Loop(steps, np.ones(steps, bool), steady, parts, busy_ns, busy_ns)
        index = np.where(steady, np.arange(steps), NO_STEP)
    kernels = {
        name: Kernel(len(own), Launches.of(Series(own, index[at])), {}, 0, None, None)
        for name, own, at in zip(program, lengths, turns, strict=True)
    }
    return Measurement(["run"], kernels, [Timeline(0, None, parts, busy.sum(), loop)], {"kernel"})


@dataclass(frozen=True)
class Case:
    kernels: int = 10
    steps: int = STEPS
    slower: Work | str | None = None  # One more kernel, "all" of them, or the "idle" time.
    each: Work | None = None  # All kernels are like this one, and not random.

    def programs(self, random):
        before = random_program(random, self.kernels)
        if self.each:
            before = dict.fromkeys(before, self.each)
        elif self.steps:
            before["k0"] = replace(before["k0"], launches=self.steps)
        if isinstance(self.slower, str):  # Random work would move the total by over 10% by itself.
            before = {
                k: replace(w, pattern=w.pattern.replace("at random", "in turn"))
                for k, w in before.items()
            }
        if isinstance(self.slower, Work):
            before["slowed"] = self.slower
        slowed = before if self.slower == "all" else before.keys() & {"slowed"}
        return before, before | {k: replace(before[k], ns=1.1 * before[k].ns) for k in slowed}


def failure_rate(trials, case, gpu, captures=1, seed=1):
    """Any verdict but a pass is a false alarm. Only a regression in the right place is a catch."""
    random, failures = np.random.default_rng(seed), 0
    for _ in range(trials):
        programs = zip(case.programs(random), (0, 0.1 * (case.slower == "idle")), strict=True)
        sides = [
            [run(random, program, gpu, case.steps, idle) for _ in range(captures)]
            for program, idle in programs
        ]
        gate = compare(*sides, Rules(fail_above=5, min_duration_ns=10_000), explained=False)["gate"]
        if isinstance(case.slower, Work):
            failures += any(each["kernel"] == "slowed" for each in gate["regressions"])
        else:
            failures += (
                gate["result"] == "regression" if case.slower else gate["result"] != "passed"
            )
    return failures / trials


LOGNORMAL = Case(steps=5, each=Work(launches=5))
CASES = {
    "Nothing, 10 kernels": Case(),
    "Nothing, 300 kernels": Case(300),
    "Nothing, 10 kernels, no steps": Case(steps=0),
    "Nothing, 300 kernels, no steps": Case(300, steps=0),
    "All 10 kernels": Case(slower="all"),
    "All 300 kernels": Case(300, slower="all"),
    "The step, by idle time": Case(slower="idle"),
    **{f"One kernel, {each}": Case(slower=Work(pattern=each)) for each in PATTERNS},
    "One kernel among 300": Case(300, slower=Work()),
    "One kernel of 5 us": Case(slower=Work(5_000)),
    "No steps, 50 launches": Case(steps=0, slower=Work()),
    "No steps, 1 launch of 1 ms": Case(steps=0, slower=Work(1_000_000, 1)),
}


def cell(trials, case, setup):
    """False alarms with one capture a side get the most trials, since they must be rare."""
    gpu, captures = setup
    if captures > 1 and (case.kernels > 10 or case.slower not in (None, "all", Work())):
        return "-"
    trials //= (8 if case.kernels > 10 else 1) * (20 if captures > 1 else 5 if case.slower else 1)
    return f"{failure_rate(max(trials, 1), case, gpu, captures):.1%}"


def main(trials):
    setups = [(gpu, captures) for gpu in (QUIET, SPIKY, DRIFTING) for captures in (1, 3)]
    print("| Slower by 10% | Quiet, 1 | 3 | Spiky, 1 | 3 | Drifting, 1 | 3 |")
    for title, case in CASES.items():
        cells = in_processes(partial(cell, trials, case), setups, cores())
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
    for case in (LOGNORMAL, replace(LOGNORMAL, steps=0)):
        print(f"Lognormal, {case.steps} steps: {cell(trials, case, (ERRATIC, 1))}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
