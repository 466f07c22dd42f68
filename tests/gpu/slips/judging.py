"""Holds a job's findings and step time to what its own clock and its mended twin show."""

import statistics
from itertools import pairwise
from typing import NamedTuple

from gpu.slips.running import JOBS

KINDS = {
    "contiguous_cache": "layout_copies",
    "cublas_pageable": "pageable_copies",
    "eager_attention": "unfused_attention",
    "float32_products": "float32_products",
    "float64_metric": "float64",
    "handwritten_activation": "elementwise_chain",
    "item_per_parameter": "sync_in_loop",
    "jax_highest_precision": "float32_products",
    "jax_recompiles": "recompilation",
    "lightning_empty_cache": "allocator_calls",
    "loader_without_workers": "data_loading",
    "thrust_allocates": "allocator_calls",
    "trainer_collects_garbage": "garbage_collection",
    "triton_small_grid": "small_grid",
    "unfused_optimizer": "unfused_optimizer",
}


class Run(NamedTuple):
    summary: dict
    step_ends: list[int]  # By the program's own clock.

    @property
    def step_ns(self):
        return statistics.median(end - start for start, end in pairwise(self.step_ends[1:]))


def assert_found(name, slip, mended):
    source = JOBS[name]
    lines = enumerate(source.read_text().splitlines(), 1)
    marked = {number for number, text in lines if text.endswith(("# slip", "// slip"))}
    for run in (slip, mended):
        assert run.summary["complete"], run.summary["warnings"]
        assert abs(run.summary["steps"]["median_ns"] / run.step_ns - 1) < 0.02
    (finding,) = (each for each in slip.summary["findings"][:3] if each["kind"] == KINDS[name])
    assert finding["call_site"]["file"].endswith(source.name)
    assert finding["call_site"]["line"] in marked
    assert KINDS[name] not in [each["kind"] for each in mended.summary["findings"]]
    # The saving is an upper bound, which the gain may pass only by the noise of two runs.
    assert 0.45 < (slip.step_ns - mended.step_ns) / finding["saves_ns"] <= 1.1
