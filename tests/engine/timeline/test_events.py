from support.made_up import Process
from support.timeline_rows import T0, call, kernel, stored

from gpufl.engine.selection import select
from gpufl.engine.timeline.events import read_events
from gpufl.model.selection import Selection


def job(folder):
    """Each rank launches three kernels. The first call ends before the period that tests select."""
    calls = [call(0, 1), call(20, 2), call(30, 3)]
    ranks = (
        Process(
            rank=rank,
            host_calls=calls,
            kernels=[kernel(5, 15, "a", 1), kernel(25, 28, f"b{rank}", 2), kernel(40, 60, "a", 3)],
        )
        for rank in range(3)
    )
    return select(stored(folder, *ranks), Selection(10, 50, ranks={0, 2}))


def test_work_refers_to_its_launch_call_among_the_selected_calls_of_all_processes(tmp_path):
    events = read_events(job(tmp_path), clipped=())
    calls, kernels = events["host_calls"], events["kernels"]
    assert calls.values("correlation_id").tolist() == [2, 3, 2, 3]
    assert kernels.call.tolist() == [-1, 0, 1, -1, 2, 3]
    assert kernels.values("process").tolist() == [0, 0, 0, 2, 2, 2]
    assert kernels.texts("symbol", [0, 1, 4]) == ["a", "b0", "b2"]


def test_only_the_named_tables_are_cut_to_the_period(tmp_path):
    def times(clipped):
        kernels = read_events(job(tmp_path), clipped)["kernels"]
        return (kernels.start[:3] - T0).tolist(), (kernels.end[:3] - T0).tolist()

    assert times(["kernels"]) == ([10, 25, 40], [15, 28, 50])
    assert times(["ranges"]) == ([5, 25, 40], [15, 28, 60])
