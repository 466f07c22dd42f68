"""Long tables are analysed a block at a time, which must not show in any result."""

import numpy as np
import pytest
from support.made_up import Process
from support.random_jobs import SELECTIONS, random_job
from support.timeline_rows import filtered, kernel, stored, summary

import gpufl
from gpufl.engine.value_counts import ValueCounts, count_values
from gpufl.model import blocks
from gpufl.sections import graphs


def outcomes(capture):
    for selection in SELECTIONS:
        try:
            yield filtered(capture, **selection)
        except gpufl.UsageError as error:
            yield str(error)


@pytest.mark.parametrize("seed", range(12))
def test_the_size_of_a_block_changes_no_summary(tmp_path, monkeypatch, seed):
    capture = stored(tmp_path, *random_job(seed)[:2])
    expected = list(outcomes(capture))
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 17)
    assert list(outcomes(capture)) == expected


def test_a_fault_in_any_block_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        blocks.in_threads(lambda item: 1 / (item - 30), range(50), 50)


@pytest.mark.parametrize("outlier", [10**6, 2**62])
def test_merged_counts_give_the_quantiles_of_all_values(monkeypatch, outlier):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 1000)
    draw, merged = np.random.default_rng(0), ValueCounts()
    groups = draw.integers(0, 3, (3, 20_000))
    values = draw.integers(0, 300, groups.shape) + 5000 * groups
    values[:, ::97] = outlier
    for own, amounts in zip(groups, values, strict=True):
        merged.merge(count_values(lambda at, g=own, v=amounts: (g[at], v[at]), len(own), 3))
    shares = (0, 0.5, 0.95, 1)
    for share, found in zip(shares, merged.quantiles(3, shares), strict=True):
        assert found.tolist() == [round(np.quantile(values[groups == n], share)) for n in range(3)]


def test_nodes_that_are_dropped_early_are_none_of_the_heaviest(tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 3)
    monkeypatch.setattr(graphs, "MOST_NODES", 2)
    # The first graphs have the heaviest nodes, and lose their places to the later ones.
    lengths = [[900, 800, *[1] * 20], [700, *[60] * 20], [100] * 21, [101] * 21, [150, *[99] * 20]]
    processes = (
        Process(
            kernels=[
                kernel(0, ns, graph_id=1, graph_node_id=n, stream=n) for n, ns in enumerate(own, 1)
            ]
        )
        for own in lengths
    )
    listed = summary(tmp_path, *processes)["graphs"]
    assert [(each["process"], [node["total_ns"] for node in each["nodes"]]) for each in listed] == [
        (4, [150]),
        (3, [101]),
        (2, []),
    ]
