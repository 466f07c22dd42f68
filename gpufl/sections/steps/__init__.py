"""How long a step takes, what the warm-up went to, and which steps were slow."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.engine.process_view import ProcessView
from gpufl.model.table import Table
from gpufl.sections.section import Context, Report, Scope, Section
from gpufl.sections.steps.entry import steps_entry
from gpufl.sections.steps.tables import step_tables
from gpufl.sections.steps.types import Keys, Steps


class StepTimes(Section[Keys]):
    """Describes the steps of one process: the first of those that do about the most work."""

    scope = Scope.STEADY
    position = 55
    title = "Steps"

    def __init__(self) -> None:
        self._entries: list[tuple[int, Steps]] = []
        self._processes = 0

    def add_process(self, context: Context, process: ProcessView) -> None:
        if not (judged := process.judged):
            return
        self._processes += 1
        magnitude = int(judged.steps.kernel_ns[judged.chosen].sum()).bit_length() // 2
        if not self._entries or magnitude > self._entries[-1][0]:
            self._entries.append((magnitude, steps_entry(context, process, judged)))

    def summarize(self, context: Context, summary: Keys) -> None:
        if self._entries:
            entry = summary["steps"] = max(self._entries, key=lambda each: each[0])[1]
            entry["sampled"], entry["sampled_processes"] = context.steps, self._processes

    @staticmethod
    def tables(report: Report[Keys]) -> Iterator[Table]:
        if steps := report.summary["steps"]:
            yield from step_tables(report, steps)
