"""PC samples of a kernel that waits for the one before it, in a real cubin."""

import pytest
from support.compiled import compile_cubin, offset_of, sample
from support.made_up import Process, write_job

import gpufl
from gpufl.cli import main

SOURCE = """\
extern "C" __global__ void producer(float* values) {
  values[threadIdx.x] = __sinf(values[0]);
}
extern "C" __global__ void consumer(float* values) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  values[threadIdx.x] += 1;
}
"""


@pytest.fixture(scope="module")
def cubin():
    return compile_cubin(SOURCE, "dependent.cu")


@pytest.mark.parametrize(
    ("opcode", "further", "found"),
    [("ACQBULK", 0, []), ("ACQBULK", 16, []), ("FADD", 0, ["memory_latency"])],
)
def test_samples_at_the_wait_give_no_advice_without_times(tmp_path, cubin, opcode, further, found):
    offset = offset_of(cubin, "consumer", opcode) + further
    row = sample(cubin, "consumer", offset, 1000, "long_scoreboard") | {"not_issued_samples": 1000}
    job = write_job(tmp_path, Process(pc_samples=[row], passes=("pcsampling",)), cubins=[cubin])
    assert [each["kind"] for each in gpufl.open(job).summary()["findings"]] == found


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_the_wait_is_not_the_hottest_line(tmp_path, capsys, cubin, form):
    process = Process(
        kernels=[
            {"symbol": "producer", "start_ns": 1000, "end_ns": 9900, "grid_x": 1024},
            {"symbol": "consumer", "start_ns": 2000, "end_ns": 10_000, "grid_x": 1024},
        ],
        pc_samples=[
            sample(cubin, "producer", offset_of(cubin, "producer", "MUFU"), 1000),
            sample(cubin, "consumer", offset_of(cubin, "consumer", "ACQBULK"), 4000),
        ],
        passes=("kernel", "pcsampling"),
    )
    main(["report", str(write_job(tmp_path, process, cubins=[cubin])), "--format", form])
    out = capsys.readouterr().out
    assert out.index("dependent.cu:2") < out.index("dependent.cu:5")
    assert "waits for an earlier kernel 99%" in out
