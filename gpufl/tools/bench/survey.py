"""Takes a GPU through the benchmarks, each in a worker, and keeps what comes of them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from gpufl.device.identity import Gpu
from gpufl.errors import GpuflError
from gpufl.tools.bench import guard
from gpufl.tools.bench.catalog import DESCRIBE, Benchmark, Card, Measurement, Options
from gpufl.tools.bench.child import Child
from gpufl.tools.bench.shares import ClockLog, share_of_peak
from gpufl.tools.load.vigil import Vigil


class CannotMeasureError(GpuflError):
    status = 1


class _SignalledError(Exception):
    pass


class Outcome(NamedTuple):
    """It has one of `measured`, `skipped` and `failed`."""

    benchmark: Benchmark
    measured: Measurement | None = None
    share: dict[str, Any] | None = None
    skipped: str | None = None
    failed: str | None = None


class Watcher(Protocol):
    def found(self, card: Card) -> None: ...
    def begin(self, benchmark: Benchmark) -> None: ...
    def end(self, outcome: Outcome) -> None: ...


class Survey:
    def __init__(self, benchmarks: Sequence[Benchmark], options: Options, vigil: Vigil) -> None:
        self.benchmarks, self.options, self._vigil = benchmarks, options, vigil
        self.card: Card | None = None
        self.gpu: Gpu | None = None
        self.outcomes: list[Outcome] = []
        self.warnings: list[str] = []

    def run(self, allow_busy: bool, watcher: Watcher) -> None:
        """A signal ends it early. Raises CannotMeasureError if the GPU is busy or missing."""
        plain, with_torch = Child(self.options, False), Child(self.options, True)
        with contextlib.suppress(_SignalledError), contextlib.ExitStack() as children:
            children.callback(plain.stop)
            children.callback(with_torch.stop)
            plain.start()
            if any(each.needs_torch for each in self.benchmarks):
                with_torch.start()
            self._check_use(allow_busy)
            answer = plain.ask(DESCRIBE, self._heed_signals)
            if "failed" in answer:
                raise CannotMeasureError(answer["failed"])
            self.card = card = Card(*answer["card"])
            watcher.found(card)
            for benchmark in self.benchmarks:
                if benchmark.needs_torch:
                    plain.stop()  # in exclusive mode, a GPU takes one context at a time
                watcher.begin(benchmark)
                child = with_torch if benchmark.needs_torch else plain
                self.outcomes.append(self._outcome(benchmark, card, child))
                watcher.end(self.outcomes[-1])

    def _heed_signals(self) -> None:
        if self._vigil.signal:
            raise _SignalledError

    def _check_use(self, allow_busy: bool) -> None:
        try:
            self.gpu = guard.find_gpu(self.options.device)
            busy, doubt = guard.use_of(self.gpu, self._heed_signals)
        except GpuflError as error:
            busy, doubt = None, str(error)
        if busy and not allow_busy:
            raise CannotMeasureError(
                f"GPU {self.options.device} is busy: {busy}. Wait for it, choose another with "
                "--device, or add --allow-busy."
            )
        if busy:
            self.warnings.append(f"The GPU was busy ({busy}), so it may be faster than this.")
        elif doubt:
            self.warnings.append(f"The GPU may have been busy. {doubt}")

    def _outcome(self, benchmark: Benchmark, card: Card, child: Child) -> Outcome:
        if float(card.capability) < benchmark.since:
            reason = f"It needs compute capability {benchmark.since}, not {card.capability}."
            return Outcome(benchmark, skipped=reason)
        # NVML takes locks in the driver, so it is left alone while launches are timed.
        log = ClockLog(self.gpu if benchmark.is_arithmetic else None)

        def on_tick() -> None:
            self._heed_signals()
            log.sample()

        answer = child.ask(benchmark.key, on_tick)
        if "measured" not in answer:
            return Outcome(benchmark, skipped=answer.get("skipped"), failed=answer.get("failed"))
        measured = Measurement(*answer["measured"])
        if measured.warning:
            self.warnings.append(f"{benchmark.key}: {measured.warning}")
        if not benchmark.is_arithmetic:
            return Outcome(benchmark, measured)
        share = share_of_peak(benchmark.key, measured, card, log)
        if share["status"] == "faulty":
            self.warnings.append(
                f"{benchmark.key}: {share['percent']}% of the peak at {share['clock_mhz']} MHz is "
                "a faulty measurement, of the rate or of the clock. Run it again."
            )
        return Outcome(benchmark, measured, share)
