"""From NCCL's ranges to the report and the exports, with the stand-in for NCCL."""

import json

import pytest
from scenarios.attribution import build_annotated
from support.machine import eventually

import gpufl

# The stand-in is imported from a path that makes it an installed library.
START = """
    import sys; sys.path.insert(0, "site-packages"); del sys.modules["host"]
    from host import *; import nccl
    rank = int(os.environ.get("RANK", 0))
    start()
"""


@pytest.fixture(autouse=True)
def library(machine):
    build_annotated(machine, "nccl/ranges")
    (machine.folder / "site-packages").symlink_to(machine.variables["PYTHONPATH"])


def ranks(machine, count, code):
    program = " ".join(machine.program(START + code))
    return ["bash", "-c", f"for r in $(seq 0 {count - 1}); do RANK=$r {program} & done; wait"]


def rows(capture, *columns):
    return list(zip(*(capture.collectives[name].to_pylist() for name in columns), strict=True))


def test_each_operation_finds_its_kernel_its_communicator_and_its_line(machine):
    code = """
    world = nccl.Communicator(2**64 - 5, 3, 1)
    world("AllReduce", 1, ms=1)
    lazy = nccl.Communicator(7, 8, 5, blocking=False)
    lazy("AllGather", 2, ms=2)
    with nccl.group():
        world("Send", 3, 2); world("Recv", 4, 0, ms=3)
        with nccl.group():
            world("AllReduceConfig", 5, ms=3); lazy("Reduce", 6, 7, ms=4)
    with nccl.group():
        for peer in range(3):
            world("Send", 7, peer); world("Recv", 7, peer, ms=5)
    nccl.Communicator(9, 1, 0)("Broadcast", 8)
    world.shrink(11, 2, 0)("ReduceScatter", 9, ms=6)
    part = world.split(13, 2, 1); part("AlltoAll", 10, ms=7); part.destroy()
    sync(); function("ncclDevKernel_AllReduce_Sum_f32_RING_LL"); stream = begin_graph()
    for size in (11, 12):
        world("AllReduce", size, ms=size, stream=stream)
    end_graph(stream)(2); sync()
    """
    result = machine.launch(START + code).whole()
    columns = "operation", "ranks", "rank", "peer", "bytes", "sequence", "line"
    ms = [
        end and round((end - start) / 1e6)
        for start, end in rows(result.capture, "start_ns", "end_ns")
    ]
    assert [(*row, time) for row, time in zip(rows(result.capture, *columns), ms, strict=True)] == [
        ("all_reduce", 3, 1, None, 1, 1, 9, 1),
        ("all_gather", 8, 5, None, 16, 1, 11, 2),
        ("reduce", 8, 5, 7, 6, 2, 15, 4),
        ("all_reduce", 3, 1, None, 5, 2, 15, 3),
        ("send", 3, 1, 2, 3, 1, 13, 3),
        ("recv", 3, 1, 0, 4, 1, 13, 3),
        ("all_to_all", 3, 1, None, 21, 1, 18, 5),
        ("broadcast", 1, 0, 0, 8, 1, 19, None),
        ("reduce_scatter", 2, None, None, 18, 1, 20, 6),
        ("all_to_all", 2, 1, None, 20, 1, 21, 7),
        *[("all_reduce", 3, 1, None, size, None, 24, size) for size in (11, 12, 11, 12)],
    ]
    entries = result.summary["communication"]
    assert sum(each["total_ns"] for each in entries) == pytest.approx(
        sum(result.column("total_ns").values()), abs=len(entries)
    )


def test_a_call_that_went_into_a_graph_is_no_operation_where_the_nodes_are_unseen(machine):
    code = """
    world = nccl.Communicator(5, 4, 3); world("AllReduce", 1); sync()
    stream = begin_graph(); world("AllReduce", 2, stream=stream); end_graph(stream)(2); sync()
    """
    result = machine.launch(START + code, "--graphs", "replays").whole()
    assert rows(result.capture, "operation", "bytes") == [("all_reduce", 1)]
    assert result.summary["collective_hangs"] == []


def test_a_window_knows_the_communicators_and_the_counts_from_before_it(machine):
    code = """
    with gpufl.capture(output=OUT + "-first"):
        world = nccl.Communicator(5, 4, 3); world("AllGather", 1); sync()
    world("AllGather", 1); sync()
    with gpufl.capture(output=OUT, host_calls=False):
        world("AllGather", 2); sync()
    """
    result = machine.python(START + code).whole()
    assert rows(result.capture, "ranks", "bytes", "sequence") == [(4, 8, 3)]
    assert result.summary["communication"][0]["total_ns"] > 0


def test_an_old_nccl_gives_sizes_but_no_communicator(machine):
    code = """
    nccl.gives_ids = False
    world = nccl.Communicator(5, 4, 3); world("Broadcast", 1, 2); world("AllGather", 2); sync()
    """
    capture = machine.launch(START + code, "--no-stacks").whole().capture
    assert rows(capture, "communicator", "ranks", "bytes") == [(None, 4, 1), (None, 4, 8)]


def test_split_ranks_are_counted_matched_and_exported_as_torch_profiler_does(machine):
    code = """
    world = nccl.Communicator(2**64 - 5, 3, rank)
    world("AllReduce", 4096, ms=1 if rank == 2 else 30)
    part = world.split(7 + (rank == 1), 2 - (rank == 1), rank == 0, key=-rank)
    part("ReduceScatter", 64, ms=1); sync()
    """
    result = machine.launch(ranks(machine, 3, code)).whole()
    entries = {(e["operation"], e["ranks"]): e for e in result.summary["communication"]}
    assert entries["all_reduce", 3]["waited_ns"] == pytest.approx(58e6, rel=0.02)
    assert (
        entries["reduce_scatter", 2]["members"],
        result.summary["collectives"]["straggler"],
    ) == ("0,2", 2)

    machine.gpufl("export", result.path, "--format", "chrome", "--per-rank", "-o", "traces").ok()
    traces = [json.loads((machine.folder / f"traces/rank-{n}.json").read_text()) for n in (0, 1)]
    groups = traces[0]["distributedInfo"]["pg_config"]
    assert sorted(each["ranks"] for each in groups) == [[0, 1, 2], [2, 0]]
    keys = "Collective name", "In msg nelems", "Out msg nelems", "dtype", "Process Group Ranks"
    assert [
        (event["cat"], *map(args.get, keys), args["Group size"], "External id" in args)
        for trace in traces
        for event in sorted(trace["traceEvents"], key=lambda event: event["ts"])
        if "Collective name" in (args := event.get("args", {}))
    ] == [
        ("kernel", "allreduce", 1024, 1024, "Float", "[0, 1, 2]", 3, True),
        ("kernel", "_reduce_scatter_base", 64, 32, "BFloat16", "[2, 0]", 2, True),
        ("kernel", "allreduce", 1024, 1024, "Float", "[0, 1, 2]", 3, True),
        ("user_annotation", "_reduce_scatter_base", 64, 64, "Byte", "[1]", 1, False),
    ]


def test_a_hang_is_named_in_the_first_lines_while_the_job_hangs(machine):
    code = """
    world = nccl.Communicator(2**64 - 5, 2, rank)
    world("AllReduce", 4096); sync()
    if rank == 1:
        time.sleep(60)
    world("AllReduce", 4096, ms=60_000); sync()
    """
    with machine.start(ranks(machine, 2, code), "--hang-after", "0.3") as job:
        eventually(lambda: "has not moved" in job.err)

        def is_asleep():
            hangs = gpufl.open(job.path).summary()["collective_hangs"]
            return any(e["last_line"]["line"] == 11 for hang in hangs for e in hang["absent"])

        eventually(is_asleep)
        first_lines = "\n".join(machine.gpufl("report", job.path).out.splitlines()[:30])
    assert "all_reduce number 2 on communicator fffffb did not finish: rank 1" in first_lines
    assert "rank 1 was last seen at program0.py:11: time.sleep(60)" in first_lines
    assert "rank 0: all_reduce of 4.00 KiB at program0.py:12" in first_lines
