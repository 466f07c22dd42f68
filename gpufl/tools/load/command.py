"""Run `gpufl load`: start the runner, write the results, and choose the exit status."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TextIO

from gpufl.device.cuda import why_no_device
from gpufl.errors import UsageError
from gpufl.tools.load import verification
from gpufl.tools.load.fault import trigger_fault
from gpufl.tools.load.plan import (
    IDLE,
    STATUS_KILLED,
    XID_LINGER_S,
    Options,
    Plan,
    make_plan,
    read_torchrun_environment,
)
from gpufl.tools.load.ranks import Ranks, TorchrunRanks
from gpufl.tools.load.results import (
    SCHEMA,
    Check,
    Fault,
    Progress,
    RankResults,
    Results,
    describe_check,
)
from gpufl.tools.load.runner import Runner, idle
from gpufl.tools.load.supervision import RunState, supervise
from gpufl.tools.output import check_writable, save_results, say
from gpufl.tools.signals import catching_interrupts


def run_load(options: Options) -> int:
    """Return the exit status. Only rank 0 shows progress, writes results and triggers the fault."""
    torchrun = read_torchrun_environment()
    plan, state = make_plan(options, under_torchrun=torchrun is not None), RunState()
    ranks = TorchrunRanks(torchrun, options.timeout, state) if torchrun else Ranks()
    is_first, ordinal = ranks.rank == 0, options.device
    needs_device = ordinal is not None or (options.trigger_xid and is_first)
    if ordinal is None:
        ordinal = torchrun.local_rank if torchrun else 0
    if needs_device and (reason := why_no_device(ordinal)):
        raise UsageError(reason)
    if options.output and is_first:
        check_writable(options.output)

    with catching_interrupts(state.interrupt):
        stdout = _reserve_stdout() if torchrun else sys.stdout
        progress = Progress(sys.stderr if is_first and not options.quiet else None)
        runner = Runner(plan, ordinal, ranks, state, progress)
        prefix = f"Rank {ranks.rank}: " if ranks.size > 1 else ""
        ended_cleanly = supervise(runner.run, state, options.timeout, prefix)
        progress.close()
        results = _collect_results(plan, runner, state)
        will_fault = options.trigger_xid and results["ended"] == "finished"
        fault = results["xid"] = trigger_fault(ordinal) if will_fault and is_first else None
        is_saved = not is_first or save_results(results, options.output, stdout)
        status = _report_outcome(results, is_first) or int(not is_saved)
        if not ended_cleanly:
            os._exit(status)
        if fault:
            return _after_fault(fault, options, state) or status
        # If another rank failed, torchrun would end rank 0 while it lingers after the fault.
        return 0 if will_fault else status


def _reserve_stdout() -> TextIO:
    """Return a private copy of standard output, and send what NCCL and gloo print to stderr."""
    stream = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    with contextlib.suppress(OSError):
        os.dup2(2, 1)
    return stream


def _collect_results(plan: Plan, runner: Runner, state: RunState) -> Results:
    # The list is copied, since a thread that was stuck may still add to it.
    phases, error = runner.phases[:], state.error
    # A signal after the last phase interrupted nothing. torchrun sends one to the remaining ranks
    # when the first has exited with a failed check.
    signal = None if runner.finished else state.signal
    of_first_rank = [by_rank[0] for by_rank in phases]
    ran = {phase["regime"] for phase in of_first_rank if not phase["skipped"]}
    skipped = {phase["regime"]: phase["skipped"] for phase in of_first_rank if phase["skipped"]}
    if skipped and ran <= {IDLE} and not (error or signal):
        reasons = " ".join(f"{regime}: {reason}" for regime, reason in skipped.items())
        error = f"Every regime was skipped. {reasons}"
    ranks: list[RankResults] = [
        {**identity, "phases": [by_rank[rank] for by_rank in phases]}
        for rank, identity in enumerate(runner.identities)
    ]
    checks = [check for _, _, check in _all_checks(ranks)]
    return Results(
        schema=SCHEMA,
        ended="error" if error else "interrupted" if signal else "finished",
        error=error,
        signal=signal,
        verification=verification.verdict(checks) if plan["verify"] else None,
        xid=None,
        options=plan,
        ranks=ranks,
    )


def _all_checks(ranks: list[RankResults]) -> list[tuple[int, str, Check]]:
    """Return every check with its rank and regime."""
    return [
        (rank["rank"], phase["regime"], check)
        for rank in ranks
        for phase in rank["phases"]
        for check in phase["checks"] or ()
    ]


def _report_outcome(results: Results, is_first: bool) -> int:
    """Say what went wrong, if anything did, and return the exit status."""
    if results["error"]:
        say(f"error: {results['error']}")
        return 1
    if results["signal"]:
        return 128 + results["signal"]
    verdict = results["verification"]
    if verdict in (None, "passed"):
        return 0
    checks = _all_checks(results["ranks"])
    not_passed = [each for each in checks if each[2]["result"] == verdict]
    is_error = verdict == "failed" or len(not_passed) == len(checks)
    if is_first:
        rank, regime, check = not_passed[0]
        where = f"{regime} on rank {rank}" if len(results["ranks"]) > 1 else regime
        say(
            f"{'error' if is_error else 'warning'}: {len(not_passed)} of {len(checks)} checks "
            f"{verdict}, first in {where}: {describe_check(check)}"
        )
    return int(is_error)


def _after_fault(fault: Fault, options: Options, state: RunState) -> int:
    """Stay alive so that monitoring can see the Xid, then end as --after-xid asks."""
    outcome, error = fault["outcome"], fault["error"]
    if outcome != "faulted":
        cause = "did not fault" if outcome == "no fault" else f"was not made ({error})"
        say(f"error: The out-of-bounds store {cause}, so there is no Xid. Run `gpufl doctor`.")
        return 1
    linger_s = XID_LINGER_S if options.xid_linger is None else options.xid_linger
    if not options.quiet:
        heard = "".join(f", Xid {code}" for code in fault["heard"] or ())
        say(f"faulted the context on purpose ({error}{heard}); staying for {linger_s:g} s")
    idle(linger_s, state, lambda seconds, rate: None)
    if state.signal:
        return 128 + state.signal
    if options.after_xid == "exit":
        # Sending itself SIGKILL would not do, since a container's first process is immune to that.
        os._exit(STATUS_KILLED)
    if options.after_xid == "raise":
        say(f"error: The GPU faulted with {error}, as --trigger-xid asked.")
        return 1
    return 0
