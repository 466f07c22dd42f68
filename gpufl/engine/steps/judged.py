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
    typical: int  # The step of the sample that is nearest to the median of the chosen ones.

    @classmethod
    def among(cls, steps: Steps, selected: Array, chosen: Array, launches: int) -> Judged:
        """Judge the chosen steps by a sample that has about this many launches."""
        sample, durations = spread_sample(steps, chosen, launches), steps.durations
        numbers = np.flatnonzero(sample)
        off = np.abs(durations[numbers] / max(np.median(durations[chosen]), 1) - 1)
        off += np.abs(steps.launches[numbers] / max(np.median(steps.launches[chosen]), 1) - 1)
        return cls(steps, selected, chosen, sample, int(numbers[off.argmin()]))
