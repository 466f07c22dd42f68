"""Run `gpufl bench`: check the options and the GPU, run each benchmark, and save the results."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pynvml

from gpufl.device.identity import Gpu, find_cuda_device
from gpufl.device.sampler import Sampler
from gpufl.errors import GpuflError, UsageError
from gpufl.record.options import parse_size
from gpufl.tools.bench.catalog import (
    BENCHMARKS,
    DESCRIBE,
    LATENCY,
    Benchmark,
    Measurement,
    Settings,
)
from gpufl.tools.bench.results import (
    ArchFile,
    Outcome,
    Progress,
    Results,
    make_arch_file,
    share_of_peak,
)
from gpufl.tools.bench.worker_client import WorkerClient
from gpufl.tools.output import check_writable, save_results, say
from gpufl.tools.signals import catching_interrupts

_MOST_MS, _MOST_TIMEOUT_S = 60_000, 86_400
_LEAST_TABLE_BYTES, _MOST_TABLE_BYTES = 16 << 10, 8 << 30

_IDLE_PERCENT = 5
# NVML averages utilization over up to a second, so it stays high after a job has just ended.
_SETTLING_S, _POLL_S = 2.5, 0.1


class Options(NamedTuple):
    """The options as the user gave them."""

    output: Path | None
    device: int
    warmup: float
    rep: float
    timeout: float
    table_size: str | None
    latency_only: bool
    skip_latency: bool
    allow_busy: bool


def run_bench(options: Options) -> int:
    """Return the exit status. Raise UsageError, before any work, if an option is invalid."""
    settings = _make_settings(options)
    if options.output:
        check_writable(options.output)
    chosen = [
        benchmark
        for key, benchmark in BENCHMARKS.items()
        if not (options.skip_latency if key == LATENCY else options.latency_only)
    ]
    runner = Runner(chosen, settings)
    progress = Progress(sys.stderr, len(chosen))
    with catching_interrupts(runner.interrupt), contextlib.closing(progress):
        runner.run(options.allow_busy, progress)

    is_saved = True
    if runner.results:
        for warning in runner.results.warnings:
            say(f"warning: {warning}")
        is_saved = _save(make_arch_file(runner.results), options.output)
    if runner.signal:
        return 128 + runner.signal
    outcomes = runner.results.outcomes if runner.results else []
    if failed := [each.benchmark.key for each in outcomes if each.failed]:
        say(f"error: Could not measure {', '.join(failed)}.")
    return int(bool(failed) or not is_saved)


def _make_settings(options: Options) -> Settings:
    if options.device < 0:
        raise UsageError("--device must be a CUDA ordinal: 0 or more.")
    for flag, value, least, most, unit in (
        ("--warmup", options.warmup, 0, _MOST_MS, "milliseconds"),
        ("--rep", options.rep, 1, _MOST_MS, "milliseconds"),
        ("--timeout", options.timeout, 1, _MOST_TIMEOUT_S, "seconds"),
    ):
        if not least <= value <= most:
            raise UsageError(f"{flag} must be from {least} to {most:,} {unit}.")
    if options.table_size is not None and options.skip_latency:
        raise UsageError("--table-size is for the latency. Drop it, or drop --skip-latency.")
    table_bytes = None if options.table_size is None else _parse_table_size(options.table_size)
    return Settings(options.device, options.warmup, options.rep, table_bytes, options.timeout)


def _parse_table_size(text: str) -> int:
    with contextlib.suppress(UsageError):
        if _LEAST_TABLE_BYTES <= (size := parse_size("table_size", text)) <= _MOST_TABLE_BYTES:
            return size
    raise UsageError(f"--table-size must be from 16KiB to 8GiB, such as 64MiB, not {text[:80]!r}.")


def _save(arch: ArchFile, path: Path | None) -> bool:
    """Write the JSON. A run that was cut short or measured nothing replaces no earlier file."""
    is_complete = arch["gpufl"]["measurements"] and not arch["gpufl"]["not_reached"]
    if path and not is_complete and os.path.isfile(path) and path.stat().st_size:
        say(f"note: {path} is left as it was. This run's partial JSON is on standard output.")
        path = None
    if (is_saved := save_results(arch, path, sys.stdout)) and path:
        say(f"wrote {path}")
    return is_saved


class CannotMeasureError(GpuflError):
    status = 1


class _InterruptedError(Exception):
    """Unwinds the run after a signal."""


class Runner:
    """Checks that the GPU is free, then runs each benchmark in a worker and samples the clock."""

    def __init__(self, benchmarks: Sequence[Benchmark], settings: Settings) -> None:
        self._benchmarks, self._settings = benchmarks, settings
        self._gpu: Gpu | None = None  # This stays None if NVML does not know the device.
        self.results: Results | None = None  # This is set once CUDA has described the device.
        self.signal: int | None = None

    def interrupt(self, signal: int) -> None:
        """Make run() return early, with the results so far."""
        self.signal = self.signal or signal

    def run(self, allow_busy: bool, progress: Progress) -> None:
        """Fill in `results`. Raise CannotMeasureError if the GPU is busy or missing."""
        plain = WorkerClient(self._settings, needs_torch=False)
        with_torch = WorkerClient(self._settings, needs_torch=True)
        with contextlib.suppress(_InterruptedError), contextlib.ExitStack() as workers:
            workers.callback(plain.stop)
            workers.callback(with_torch.stop)
            plain.start()
            if any(each.needs_torch for each in self._benchmarks):
                with_torch.start()
            warnings = self._check_gpu_is_free(allow_busy)
            answer = plain.ask(DESCRIBE, self._raise_if_interrupted)
            if "failed" in answer:
                raise CannotMeasureError(answer["failed"])
            nvml_index = self._gpu.nvml_index if self._gpu else None
            results = self.results = Results(
                self._benchmarks, self._settings, answer["card"], nvml_index, warnings
            )
            progress.show_card(results.card)
            for benchmark in self._benchmarks:
                if benchmark.needs_torch:
                    plain.stop()  # In exclusive mode, a GPU takes one context at a time.
                progress.begin(benchmark)
                worker = with_torch if benchmark.needs_torch else plain
                results.outcomes.append(self._measure(benchmark, worker, results))
                progress.end(results.outcomes[-1])

    def _raise_if_interrupted(self) -> None:
        if self.signal:
            raise _InterruptedError

    def _check_gpu_is_free(self, allow_busy: bool) -> list[str]:
        """Return any warnings. No worker may have a context yet, or it would count as a user."""
        ordinal = self._settings.device
        try:
            gpu = find_cuda_device(ordinal)
            if gpu is None or gpu.guessed:
                raise GpuflError(f"NVML lists no GPU with the UUID of CUDA's device {ordinal}.")
            self._gpu = gpu
            busy, doubt = self._wait_until_free(gpu)
        except GpuflError as error:
            busy, doubt = None, str(error)
        if busy and not allow_busy:
            raise CannotMeasureError(
                f"GPU {ordinal} is busy: {busy}. Wait for it, choose another with --device, or add "
                "--allow-busy."
            )
        if busy:
            return [f"The GPU was busy ({busy}), so it may be faster than this."]
        return [f"The GPU may have been busy. {doubt}"] if doubt else []

    def _wait_until_free(self, gpu: Gpu) -> tuple[str | None, str | None]:
        sampler, deadline = Sampler([gpu], ["utilization"]), time.monotonic() + _SETTLING_S
        while True:
            is_last = time.monotonic() >= deadline
            busy, doubt = _signs_of_use(gpu, sampler)
            if is_last or not busy:
                return busy, doubt
            self._raise_if_interrupted()
            time.sleep(_POLL_S)

    def _measure(self, benchmark: Benchmark, worker: WorkerClient, results: Results) -> Outcome:
        key, needed, capability = benchmark.key, benchmark.since, results.card["capability"]
        if float(capability) < needed:
            reason = f"It needs compute capability {needed}, not {capability}."
            return Outcome(benchmark, skipped=reason)
        # NVML takes locks in the driver, which would slow launches down. Only the arithmetic rates
        # need the clock, so it is sampled only for them.
        gpus = [self._gpu] if self._gpu and benchmark.is_arithmetic else []
        sampler, clocks = Sampler(gpus, ["sm_clock"]), []

        def sample_clock() -> None:
            self._raise_if_interrupted()
            for reading in sampler.read():
                if mhz := reading.values["sm_clock"]:
                    clocks.append((reading.time_ns, mhz))

        answer = worker.ask(key, sample_clock)
        if "measured" not in answer:
            return Outcome(benchmark, skipped=answer.get("skipped"), failed=answer.get("failed"))
        measured = Measurement(*answer["measured"])  # JSON has turned it into a list.
        if measured.warning:
            results.warnings.append(f"{key}: {measured.warning}")
        if not benchmark.is_arithmetic:
            return Outcome(benchmark, measured)
        start_ns, end_ns = measured.timed_ns or (0, 0)
        clocks_mhz = [mhz for time_ns, mhz in clocks if start_ns <= time_ns <= end_ns]
        share = share_of_peak(key, measured.value, results.card, clocks_mhz)
        if share["status"] == "faulty":
            results.warnings.append(
                f"{key}: {share['percent']}% of the peak at {share['clock_mhz']} MHz is a faulty "
                "measurement, of the rate or of the clock. Run it again."
            )
        return Outcome(benchmark, measured, share)


def _signs_of_use(gpu: Gpu, sampler: Sampler) -> tuple[str | None, str | None]:
    """Return the evidence that the GPU is busy, if any, and what NVML could not tell, if any."""
    (reading,) = sampler.read()
    utilization = reading.values["utilization"]
    # The sampler survives a GPU that hangs, but the query for processes would block.
    pids = None if reading.error else _compute_pids(gpu)
    signs = []
    if utilization is not None and utilization > _IDLE_PERCENT:
        signs.append(f"its utilization is {utilization:.0f}%")
    if pids:
        others = f" and {len(pids) - 1} more are" if pids[1:] else " is"
        signs.append(f"process {pids[0]}{others} computing on it")
    parts = (("utilization", utilization), ("processes", pids))
    unknown = " or ".join(name for name, found in parts if found is None)
    doubt = f"NVML does not give this GPU's {unknown}." if unknown else None
    return ", and ".join(signs) or None, doubt


def _compute_pids(gpu: Gpu) -> list[int] | None:
    """Leave out graphics processes, or a GPU that drives a display could never be measured."""
    try:
        return [each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu.handle)]
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None
