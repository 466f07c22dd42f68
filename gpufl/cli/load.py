"""Put a GPU through known loads, to test dashboards, alerts and the handling of faults."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from gpufl.errors import UsageError
from gpufl.tools.output import check_writable, save_results, say

if TYPE_CHECKING:
    from gpufl.tools.load.plan import Plan, Seat
    from gpufl.tools.load.vigil import Vigil

STATUS_KILLED = 137

_LINGER_S = 45.0
_MOST_SECONDS = 1e8
_LEAST_PHASE_S, _LEAST_TIMEOUT_S = 0.01, 1.0


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument

    def seconds(name: str, default: float | None, about: str) -> None:
        about += "" if default is None else f" (default: {default:g})"
        add(name, metavar="SECONDS", type=float, default=default, help=about)

    add(
        "--regimes",
        metavar="A,B",
        help="of tensor, bandwidth, pcie, nvlink, allreduce and idle (default: the first five)",
    )
    seconds("--phase", 60.0, "how long each regime is held")
    seconds("--idle", 20.0, "the rest after each regime; 0 skips it")
    add("--cycles", metavar="N", type=int, help="walk the regimes N times (default: once)")
    seconds("--duration", None, "repeat the regimes until this time is up")
    add("--device", metavar="N", type=int, help="CUDA's ordinal (default: LOCAL_RANK, or 0)")
    add("--verify", action="store_true", help="check that each regime moves its own series")
    add(
        "--backend",
        choices=("nccl", "gloo"),
        type=str.lower,
        help="of the all-reduce under torchrun; gloo runs it on the CPUs (default: nccl)",
    )
    seconds("--timeout", 120.0, "fail when a rank has been silent for this long")
    add(
        "--trigger-xid",
        action="store_true",
        help="end with one out-of-bounds store, which faults the CUDA context and puts Xid 31 in "
        "the system log",
    )
    add(
        "--after-xid",
        choices=("return", "raise", "exit"),
        type=str.lower,
        help=f"then succeed, fail with an error, or exit at once with {STATUS_KILLED} "
        "(default: return)",
    )
    seconds("--xid-linger", None, f"first stay alive for this long (default: {_LINGER_S:g})")
    add("-o", "--output", metavar="FILE", type=Path, help="write the JSON results to FILE")
    add("-q", "--quiet", action="store_true", help="show no progress")


def _plan(arguments: argparse.Namespace, seat: Seat | None) -> Plan:
    from gpufl.tools.load.plan import WORKING_REGIMES, Plan, parse_regimes

    for name, least in (
        ("phase", _LEAST_PHASE_S),
        ("idle", 0),
        ("duration", _LEAST_PHASE_S),
        ("timeout", _LEAST_TIMEOUT_S),
        ("xid-linger", 0),
    ):
        value = getattr(arguments, name.replace("-", "_"))
        if value is not None and not least <= value <= _MOST_SECONDS:
            raise UsageError(f"--{name} must be from {least:g} to {_MOST_SECONDS:,.0f} seconds.")
    if arguments.cycles is not None and arguments.cycles < 1:
        raise UsageError("--cycles must be 1 or more. To run for a time, use --duration.")
    if arguments.device is not None and arguments.device < 0:
        raise UsageError("--device must be a CUDA ordinal: 0 or more.")
    for name in ("after-xid", "xid-linger"):
        if getattr(arguments, name.replace("-", "_")) is not None and not arguments.trigger_xid:
            raise UsageError(f"--{name} acts after the fault. Add --trigger-xid, or drop it.")
    if arguments.backend and seat is None:
        raise UsageError("--backend needs ranks. Use `torchrun ... -m gpufl load`, or drop it.")
    return Plan(
        regimes=WORKING_REGIMES if arguments.regimes is None else parse_regimes(arguments.regimes),
        phase_s=arguments.phase,
        idle_s=arguments.idle,
        cycles=arguments.cycles or (None if arguments.duration else 1),
        duration_s=arguments.duration,
        verify=arguments.verify,
        backend=(arguments.backend or "nccl") if seat else None,
        timeout_s=arguments.timeout,
        trigger_xid=arguments.trigger_xid,
    )


def run(arguments: argparse.Namespace) -> int:
    from gpufl.tools.load.plan import torchrun_seat

    seat = torchrun_seat()
    plan = _plan(arguments, seat)

    from gpufl.tools.load import fault
    from gpufl.tools.load.progress import Progress
    from gpufl.tools.load.ranks import Ranks, TorchrunRanks
    from gpufl.tools.load.results import results_of
    from gpufl.tools.load.site import why_no_device
    from gpufl.tools.load.supervision import noting_signals, supervise
    from gpufl.tools.load.vigil import Vigil
    from gpufl.tools.load.walk import Walk

    vigil = Vigil()
    ranks = TorchrunRanks(seat, plan.timeout_s, vigil) if seat else Ranks()
    leads, ordinal = ranks.rank == 0, arguments.device
    must_exist = ordinal is not None or (plan.trigger_xid and leads)
    if ordinal is None:
        ordinal = seat.local_rank if seat else 0
    if must_exist and (lack := why_no_device(ordinal)):
        raise UsageError(lack)
    if arguments.output and leads:
        check_writable(arguments.output)
    with noting_signals(vigil):
        stdout = _reserve_stdout() if seat else sys.stdout
        progress = Progress(sys.stderr if leads and not arguments.quiet else None)
        walk = Walk(plan, ordinal, ranks, vigil, progress)
        in_order = supervise(walk.run, ranks, vigil, plan.timeout_s)
        progress.close()
        results = results_of(plan, walk, vigil)
        faults = plan.trigger_xid and results["ended"] == "finished"
        results["xid"] = fault.trigger(ordinal) if faults and leads else None
        is_saved = not leads or save_results(results, arguments.output, stdout)
        status = _conclude(results, leads) or int(not is_saved)
        if not in_order:
            os._exit(status)
        if not faults:
            return status
        # Had another rank failed, torchrun would end rank 0 before its time.
        return (_after_fault(results["xid"], arguments, vigil) or status) if leads else 0


def _reserve_stdout() -> TextIO:
    """NCCL and gloo print to standard output. From here on, that goes to standard error."""
    stream = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    with contextlib.suppress(OSError):
        os.dup2(2, 1)
    return stream


def _conclude(results: dict[str, Any], leads: bool) -> int:
    from gpufl.tools.load.progress import describe_check
    from gpufl.tools.load.results import checks_in

    if results["error"]:
        say(f"error: {results['error']}")
        return 1
    if results["signal"]:
        return int(128 + results["signal"])
    if results["verification"] in (None, "passed"):
        return 0
    checks = checks_in(results["ranks"])
    wanting = [check for check in checks if check["result"] == results["verification"]]
    is_error = results["verification"] == "failed" or len(wanting) == len(checks)
    if leads:
        first = wanting[0]
        where = first["regime"] + (f" on rank {first['rank']}" if results["ranks"][1:] else "")
        say(
            f"{'error' if is_error else 'warning'}: {len(wanting)} of {len(checks)} checks "
            f"{results['verification']}, first in {where}: {describe_check(first)}"
        )
    return int(is_error)


def _after_fault(xid: dict[str, Any], arguments: argparse.Namespace, vigil: Vigil) -> int:
    from gpufl.tools.load.fault import FAULTED, NO_FAULT
    from gpufl.tools.load.pacing import rest

    if xid["outcome"] != FAULTED:
        cause = "did not fault" if xid["outcome"] == NO_FAULT else f"was not made ({xid['error']})"
        say(f"error: The out-of-bounds store {cause}, so there is no Xid. Run `gpufl doctor`.")
        return 1
    linger_s = _LINGER_S if arguments.xid_linger is None else arguments.xid_linger
    if not arguments.quiet:
        heard = "".join(f", Xid {code}" for code in xid["heard"] or ())
        say(f"faulted the context on purpose ({xid['error']}{heard}); staying for {linger_s:g} s")
    rest(linger_s, vigil, lambda seconds, rate: None)
    if vigil.signal:
        return 128 + vigil.signal
    if arguments.after_xid == "exit":
        os._exit(STATUS_KILLED)  # a container's first process cannot be killed by its own signal
    if arguments.after_xid == "raise":
        say(f"error: The GPU faulted with {xid['error']}, as --trigger-xid asked.")
        return 1
    return 0
