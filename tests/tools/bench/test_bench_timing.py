"""--warmup and --rep, on a GPU whose time passes only when it is given work."""

import types

import pytest

from gpufl.tools.bench.catalog import Settings
from gpufl.tools.bench.measurements import harness


@pytest.fixture
def timed(monkeypatch):
    """Return the median step in ms, and how many steps ran after the two that size the trial."""

    def run(warmup_ms, rep_ms, duration_ms):
        durations = []

        class Timestamp:
            def __init__(self):
                self.ms = sum(durations)

            def ms_since(self, earlier):
                return self.ms - earlier.ms

            def destroy(self):
                del self.ms

        monkeypatch.setattr(harness, "Timestamp", Timestamp)
        monkeypatch.setattr(harness, "describe", lambda device: None)
        device = types.SimpleNamespace(synchronize=lambda: None)
        stopwatch = harness.Harness(device, Settings(0, warmup_ms, rep_ms, None, 1), None)
        timing = stopwatch.time(lambda: durations.append(duration_ms(len(durations))))
        return pytest.approx(timing.step_s * 1e3), len(durations) - 2

    return run


def test_warmup_and_rep_are_milliseconds_of_work(timed):
    assert timed(10, 40, lambda step: 2) == (2, 5 + 20)
    assert timed(10, 40, lambda step: 0.125) == (0.125, 80 + 320)


def test_a_slow_step_still_gets_one_untimed_and_three_timed_runs(timed):
    assert timed(0, 1, lambda step: 500) == (500, 1 + 3)


def test_neither_the_warmup_nor_an_outlier_moves_the_result(timed):
    assert timed(20, 5, lambda step: 9 if 2 <= step < 22 or step == 24 else 1) == (1, 20 + 5)


def test_work_that_takes_no_time_is_refused(timed):
    with pytest.raises(harness.WrongResultError, match="timer stood still"):
        timed(5, 30, lambda step: 0)
