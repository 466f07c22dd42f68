"""How long a step takes, what the warm-up went to, and which steps were slow."""

from __future__ import annotations

from gpufl.engine.process_view import ProcessView
from gpufl.sections.section import Context, Scope, Section
from gpufl.sections.steps.entry import steps_entry
from gpufl.sections.steps.types import Keys, Steps


class StepTimes(Section[Keys]):
    scope = Scope.STEADY
    position = 5

    def __init__(self) -> None:
        self._entries: list[Steps] = []

    def add_process(self, context: Context, process: ProcessView) -> None:
        if process.judged:
            self._entries.append(steps_entry(context, process, process.judged))

    def summarize(self, context: Context, summary: Keys) -> None:
        if self._entries:
            entry = summary["steps"] = max(self._entries, key=lambda each: each["busy_ns"])
            entry["sampled"], entry["sampled_processes"] = context.steps, len(self._entries)
