"""Describes the steps of one process."""

from __future__ import annotations

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.steps.judged import Judged
from gpufl.sections.section import Context
from gpufl.sections.steps.types import Steps


def steps_entry(context: Context, process: ProcessView, judged: Judged) -> Steps:
    steps, typical = judged.steps, judged.typical
    durations, first = steps.durations[judged.chosen], int(steps.steady.argmax())
    duration_ns = int(steps.durations[typical])
    busy_ns = min(int(steps.kernel_ns[typical]), duration_ns)
    return {
        "count": len(durations),
        "total": len(steps),
        "warm_up_steps": first,
        "warm_up_ns": max(int(steps.start[first]) - (process.file.first_ns or 0), 0),
        "warm_up_causes": [],
        "median_ns": round(np.median(durations)),
        "p95_ns": round(np.quantile(durations, 0.95)),
        "typical": {
            "process": process.index,
            "number": typical,
            "start_ns": int(steps.start[typical]),
            "duration_ns": duration_ns,
        },
        "launches": int(steps.launches[typical]),
        "busy_ns": busy_ns,
        "idle_ns": duration_ns - busy_ns,
        "flops": None,
        "tflops": None,
        "mfu": None,
        "slow": [],
        "slow_count": 0,
        "other_ns": int(steps.durations[first:][~steps.steady[first:]].sum()),
        "sampled": int(judged.sample.sum()),
        "sampled_processes": 1,
    }
