"""Made-up jobs that mix every shape of timeline, odd ones too, for tests that compare two ways."""

import itertools
import random

from support.made_up import Process
from support.timeline_rows import ALL_REDUCE, call, marked, span, windows

SELECTIONS = [
    {},
    {"start_ns": 700_000},
    {"start_ns": 300_000, "end_ns": 9_000_000},
    {"range": "inner"},
    {"range": "step", "end_ns": 30_000_000},
    {"ranks": [0, 2]},
]
_NAMES = ["add", "mul", "_Z4gemmPf", "norm", ALL_REDUCE]


def random_job(seed):
    draw = random.Random(seed)
    return [
        _process(draw, rank)
        for rank in [None, *range(4)][draw.choice([0, 1]) :][: draw.randint(1, 4)]
    ]


def _process(draw, rank):
    """A loop of steps. Times are multiples of a grain, so that many are equal."""
    tables = {name: [] for name in ("kernels", "memcpys", "memsets", "host_calls", "ranges")}
    grain, pause = draw.choice([1, 500]), draw.choice([0, 20_000, 2_000_000, 400_000_000])
    odd, pace = draw.choice([0, 0, 0.03]), draw.choice([1000, 8000, 30_000])
    devices, streams, ids = draw.choice([1, 1, 2]), draw.choice([1, 3]), itertools.count(1)
    host, free = 0, {}

    def about(length):
        return int(length * draw.uniform(0.5, 1.5)) // grain * grain

    def launch(name, thread):
        nonlocal host
        number = next(ids) * 3
        for _ in range(draw.choice([0, 2]) if draw.random() < odd else 1):
            tables["host_calls"].append(call(host, number, thread, name, about(pace)))
            host += about(pace) + pace
        return number

    def run(table, length, place, **fields):
        start = max(host + about(3000), free.get(place, 0) + about(1000))
        free[place] = end = start + about(length)
        row = span(start, end, device=place[0], stream=place[1], **fields)
        if draw.random() < odd:
            row |= draw.choice(
                [{"end_ns": 0}, span(end, start), span(start, start), span(start, end + 10**7)]
            )
        tables[table].append(row)

    plan = [
        (
            draw.choice(["kernel"] * 6 + ["upload", "download", "fill", "wait", "graph"]),
            draw.choice(_NAMES),
            (draw.randrange(devices), draw.randrange(streams)),
            draw.choice([1, 1, 1, 2]),
            draw.choice([1, 8, 500]),
            draw.choice([2000, 15_000, 90_000]),
        )
        for _ in range(draw.randint(1, 20))
    ]
    for _ in range(draw.randint(1, 25)):
        step, begun = next(ids), host
        for at, (what, name, place, thread, grid, length) in enumerate(plan):
            opened = host
            if what == "kernel":
                number = launch("cudaLaunchKernel", thread)
                run(
                    "kernels",
                    length,
                    place,
                    symbol=name,
                    correlation_id=number,
                    grid_x=grid,
                    block_x=64,
                    registers=32,
                )
            elif what == "graph":
                graph = {
                    "correlation_id": launch("cudaGraphLaunch", thread),
                    "graph_id": 1 + at % 2,
                }
                for node in range(3):
                    run("kernels", length, place, symbol=name, graph_node_id=node, **graph)
                run("memsets", length, place, graph_node_id=3, **graph)
            elif what == "fill":
                run(
                    "memsets",
                    length,
                    place,
                    bytes=grid,
                    correlation_id=launch("cudaMemsetAsync", thread),
                )
            elif what == "wait":
                waited = max(0, *free.values(), host) + 2000 - host
                tables["host_calls"].append(
                    call(host, next(ids) * 3, thread, "cudaDeviceSynchronize", waited)
                )
                host += waited + about(pace)
            else:
                kind, side = ("HtoD", "source") if what == "upload" else ("DtoH", "destination")
                fields = {"kind": kind, "bytes": grid << 16, f"{side}_memory": "pageable"}
                run("memcpys", length, place, correlation_id=launch("cudaMemcpy", thread), **fields)
            if at % 3 == 0:
                tables["ranges"].append(
                    marked(opened, host, f"inner{at % 2}", next(ids), parent_id=step, flops=grid)
                )
        host += about(pause)
        tables["ranges"].append(marked(begun, host, "step", step, all_threads=len(plan) % 2))

    for rows in tables.values() if odd else ():
        if draw.random() < 0.5:
            draw.shuffle(rows)
    options = draw.choice(
        [{}] * 3 + [windows(0, host // 3, host // 2, host), {"passes": ("kernel", "pcsampling")}]
    )
    if "passes" in options and tables["host_calls"]:
        tables["host_calls"][0]["end_ns"] += 1_500_000
    if draw.random() < 0.15:
        tables["host_calls"], options = [], {"options": {"host_calls": False}}
    if draw.random() < 0.2:
        tables["ranges"] = []
    return Process(**tables, **options, rank=rank, host=draw.choice("ab"))
