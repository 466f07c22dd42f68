"""The track of steps in a trace."""

import pytest
from exporters.rows import call, kernel
from support.made_up import Process, write_job
from support.played.training_step import uneven_steps

MS = 10**6


def test_each_rank_has_a_track_that_names_the_warm_up_and_the_slow_steps(tmp_path, trace):
    shown = trace(write_job(tmp_path / "run", uneven_steps(rank=0), uneven_steps(rank=1)))
    rows = {each.row for each in shown.steps}
    assert [row.endswith(" steps") for row in rows] == [True, True]
    for row in rows:
        steps = [(each.name, *each.times) for each in shown.steps if each.row == row]
        assert len(steps) == 12
        assert steps[:2] == [("step 0 (warm-up)", 0, 5 * MS), ("step 1", 5 * MS, 6 * MS)]
        assert steps[7] == ("step 7 (slow)", 11 * MS, 14 * MS)


def test_the_track_has_only_the_selected_steps(tmp_path, trace):
    capture = write_job(tmp_path / "run", uneven_steps())
    assert [each.name for each in trace(capture, "--steps", "3-4").steps] == ["step 3", "step 4"]
    cut = trace(capture, "--from", "5.5ms", "--to", "7ms").steps
    assert [each.times for each in cut] == [(5.5 * MS, 6 * MS), (6 * MS, 7 * MS)]


@pytest.mark.parametrize("has_calls", [True, False])
def test_steps_that_are_measured_in_batches_are_the_same(job, trace, monkeypatch, has_calls):
    """One kernel outlasts the steps that follow it, past the end of its batch."""
    starts = range(0, 6000, 100)
    kernels = [kernel("k", at + 20, at + 70, at + 1) for at in starts]
    kernels[17] = kernel("k", 1720, 2250, 1701, stream=8)
    calls = [call("cudaLaunchKernel", at, at + 10, at + 1) for at in starts] * has_calls
    capture = job(Process(kernels=kernels, host_calls=calls))

    def steps():
        return [(each.name.split(" (")[0], *each.times) for each in trace(capture).steps]

    whole = steps()
    assert len(whole) > 50
    monkeypatch.setattr("gpufl.engine.steps.batches.BATCH_TURNS", 20)
    monkeypatch.setattr("gpufl.model.blocks.BLOCK_ROWS", 7)
    assert steps() == whole
