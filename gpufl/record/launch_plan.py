"""What a launch is to do: its command, its settings, and which passes each of its runs has."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from gpufl.errors import UsageError
from gpufl.model.passes import PASSES
from gpufl.record.output import own_rank_and_size
from gpufl.record.settings import Settings
from gpufl.record.windows import WindowPlan

Passes = tuple[str, ...]


class Launch(NamedTuple):
    """All that `gpufl launch` has been asked to run, and how."""

    command: Sequence[str]
    settings: Settings
    runs: Sequence[Passes]
    windows: WindowPlan
    manual: bool
    stop_on_failure: bool
    kill_after_s: float
    # What the user is told about the plan, besides its runs.
    remark: str | None = None

    @property
    def can_detach_cupti(self) -> bool:
        is_plain = (
            self.settings.passes == ("kernel",) and self.settings.encoded["graphs"] != "replays"
        )
        return self.windows.source == "launcher" and is_plain

    def check(self) -> None:
        """Raise UsageError for what would spoil every run."""
        self.windows.check()
        if self.settings.given.get("detach_cupti") and not self.can_detach_cupti:
            raise UsageError(
                "--detach-cupti acts between windows of the kernel pass. Give it with that pass "
                "alone, and with --light, --every, --paused, --delay or --duration. It cannot go "
                "with --graphs replays."
            )
        self.settings.check(self.runs)
        if not self.command:
            raise UsageError("No command was given. Try `gpufl launch ./app`.")
        if not self.kill_after_s >= 0:
            raise UsageError("--kill-after must be 0 or more seconds, or inf.")
        if other := os.environ.get("CUDA_INJECTION64_PATH"):
            raise UsageError(
                f"CUDA_INJECTION64_PATH is already set, to {other}, and the driver takes one tool "
                "at a time. Unset it, or run outside the other profiler."
            )


def can_run_again(windows: WindowPlan, job: str | None) -> bool:
    """Return whether a second run can be expected to start, and to show the same work."""
    # A window that a clock or a person opens falls on other work, and the job is usually long.
    if windows.source == "launcher":
        return False
    # A rank joins its job once. MPI_Init fails in its second process, even under `mpirun -n 1`.
    is_rank = job is not None or (own_rank_and_size()[1] or 1) > 1
    return not is_rank and "OMPI_COMM_WORLD_RANK" not in os.environ


def why_all_omits_counters(isolate: bool, keep_last: bool) -> str | None:
    """Return why `all` goes without the counters pass, where that would cost it something else."""
    if keep_last:
        return "--keep-last would delete the launches that it measures"
    if not isolate:
        return "it cannot share the run of kernel and pcsampling"
    return None


def plan_runs(passes: Passes, isolate: bool) -> list[Passes]:
    """Put each pass into the first run that it can share, or else into a new one.

    With `isolate`, a pass that sharing would harm gets a run of its own.
    """
    runs: list[Passes] = []
    for name in passes:
        wanted = PASSES[name]
        partners = () if isolate and wanted.harm_of_sharing else wanted.shares_run_with
        for index, run in enumerate(runs):
            if set(run) <= set(partners):
                runs[index] += (name,)
                break
        else:
            runs.append((name,))
    return runs


def plan_in_words(plan: Sequence[Passes]) -> str:
    """Say how many runs there will be and, if there are several, how to have only one."""
    runs = ", then ".join(" + ".join(passes) for passes in plan)
    if len(plan) == 1:
        return f"1 run: {runs}"
    passes = tuple(name for run in plan for name in run)
    first, *others = plan_runs(passes, isolate=False)
    apart = [name for run in others for name in run]
    ways = [f"leave out {' and '.join(apart)}"] if apart else []
    harms = (PASSES[name].harm_of_sharing for name in first if name not in plan[0])
    ways += [f"give --no-isolate, which {harm}" for harm in harms]
    return f"{len(plan)} runs: {runs}. To run once, {' and '.join(ways)}."
