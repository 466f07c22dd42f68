"""Which of a process's steps the headline and the findings judge."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpufl.engine.steps.sample import spread_sample
from gpufl.engine.steps.types import Steps
from gpufl.model.arrays import Array


@dataclass(eq=False)
class Judged:
    steps: Steps
    selected: Array  # A mask of the steps within the filters.
    chosen: Array  # A mask of the steady ones among them, or of all if --steps names them.
    sample: Array  # A mask of those among them that the steady pass reduces.
    typical: int  # The median of the chosen steps, which is always in the sample.

    @classmethod
    def among(cls, steps: Steps, selected: Array, chosen: Array, launches: int) -> Judged:
        """Judge the chosen steps by a sample that has about this many launches."""
        numbers = np.flatnonzero(chosen)
        middle = (len(numbers) - 1) // 2
        typical = int(numbers[np.argsort(steps.durations[numbers], kind="stable")[middle]])
        sample = spread_sample(steps, chosen, launches).copy()
        sample[typical] = True
        return cls(steps, selected, chosen, sample, typical)
