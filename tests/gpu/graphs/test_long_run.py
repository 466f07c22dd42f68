"""A graph's nodes, traced for as long as a busy server takes to fill CUPTI's memory on the GPU.

CUPTI reuses that memory only once it has delivered every node's record. A tool that leaves the
copies or the fills out sees it grow by about 1 GiB, and gets times of 0 after 25 million nodes.
"""

import subprocess
from pathlib import Path

REPLAYS = 30_000


def test_30_million_nodes_all_have_times_in_flat_memory(machine):
    source, program = Path(__file__).with_name("long_run.cu"), machine.folder / "long_run"
    subprocess.run(["nvcc", "-arch=native", source, "-o", program], check=True)
    result = machine.launch([program, REPLAYS]).whole()
    (graph,) = result.summary["graphs"]
    # The totals of a graph count only the work that has both of its times.
    assert (graph["replays"], graph["node_count"]) == (REPLAYS, 1000)
    assert {node["count"] for node in graph["nodes"]} == {REPLAYS}
    assert result.column("launches") == {"empty()": 980 * REPLAYS}
    assert sum(each["count"] for each in result.summary["memcpys"]) == 10 * REPLAYS

    readings = [tuple(map(float, line.split())) for line in result.out.splitlines()]
    (first_host, first_gpu), (last_host, last_gpu) = readings[0], readings[-1]
    print(f"MiB on the host and on the GPU, after each tenth: {readings}")
    assert last_host - first_host < 32
    assert last_gpu - first_gpu < 32
