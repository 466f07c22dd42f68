"""Telemetry beside the kernels. Only the stand-ins use the `board`."""

import numpy as np

BURST = (
    "start(); function('spin'); time.sleep(0.6); "
    "launch('spin', 15, ms=100, grid=(1, 1, 1)); sync(); time.sleep(0.6)"
)


def columns(table, *names):
    return (np.array(table[name].to_pylist(), float) for name in names)


def check_alignment(capture):
    """An interval that ends before the kernels or begins after them is idle, and no other is."""
    first, last = (
        min(capture.kernels["start_ns"].to_pylist()),
        max(capture.kernels["end_ns"].to_pylist()),
    )
    times, active = columns(capture.telemetry, "time_ns", "sm_active")
    begins, ends, active, margin = times[:-1], times[1:], active[1:], 30e6
    lag = 150e6  # GPM reports work this many nanoseconds late at most.
    within = active[(begins > first + lag) & (ends < last - margin)]
    before = active[(ends < first - margin) & (begins > first - 500e6)]
    after = active[begins > last + lag]
    print(np.round((ends - first) / 1e9, 3).tolist(), active.tolist())
    assert min(map(len, (before, within, after))) > 0
    assert max(*before, *after) < 0.1 < within.min()


class Telemetry:
    def test_samples_lie_on_the_clock_of_the_kernels(self, machine, board):
        result = machine.launch(BURST, "--telemetry=default,gpm").whole()
        check_alignment(result.capture)
        (entry,) = result.summary["telemetry"]
        print(result.err, entry)
        assert entry["uuid"] == f"GPU-{result.process['devices'][0]['uuid']}"
        assert entry["series"]["utilization"]["max"] > 95
        assert 1.4e9 < entry["covered_ns"] < 1.6e9
        assert "SM active" in machine.gpufl("report", result.path).out

    def test_a_block_of_python_gets_them_too(self, machine, board):
        program = f"""
            with gpufl.capture(output=OUT, telemetry="sm_active,power"):
                {BURST}
            import psutil
            assert not psutil.Process().children()
        """
        result = machine.python(program).whole()
        check_alignment(result.capture)
        assert result.capture.telemetry["power"].null_count == 0
        assert set(result.capture.telemetry["temperature"].to_pylist()) == {None}

    def test_a_plain_launch_hears_that_there_was_no_xid(self, machine):
        result = machine.launch("start(); launch('k', ms=1); sync()").whole()
        assert (result.summary["xids"], result.summary["telemetry"]) == ([], None)
        assert result.summary["warnings"] == []
        assert "Xids     none" in machine.gpufl("report", result.path).out
