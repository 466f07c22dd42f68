"""The track of steps in a trace."""

from support.made_up import write_job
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
