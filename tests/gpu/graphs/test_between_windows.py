"""Whole replays are traced between windows too, where the kinds of their nodes are off."""

PROGRAM = """
start(); function("k"); pinned, device = pinned_and_device(4096)
def built(nodes):
    stream = begin_graph()
    for node in nodes:
        if node == "k":
            launch("k", stream=stream)
        elif node == "f":
            call("cuMemsetD8Async", device, 0, c_size_t(4096), stream)
        else:
            call("cuMemcpyDtoHAsync_v2", pinned, device, c_size_t(4096), stream)
    return end_graph(stream)
def run(times):
    for replay in graphs:
        replay(times)
    sync()
graphs = [built(nodes) for nodes in ("k", "kfk", "fk", "kck", "fkck", "kc")]
for _ in range(4):
    run(20_000)
    call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(c_size_t()))
    say(resident_mib(), -free.value / 2**20)
    call("cuProfilerStart"); run(5); call("cuProfilerStop")
"""


def test_the_replays_between_windows_leave_no_record_and_take_no_memory(machine):
    options = "--graphs", "replays", "--capture-range", "cuda-profiler-api"
    result = machine.launch(PROGRAM, *options).whole()
    assert list(result.column("launches").values()) == [20] * 6
    assert [each["replays"] for each in result.summary["graphs"]] == [20] * 6
    readings = [tuple(map(float, line.split())) for line in result.out.splitlines()]
    (first_host, first_gpu), (last_host, last_gpu) = readings[1], readings[-1]
    assert last_host - first_host < 8, readings
    assert last_gpu - first_gpu < 4, readings
