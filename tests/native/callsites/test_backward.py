import subprocess
from pathlib import Path

import pytest
from support import backward
from support.machine import TORCH, WITH_TORCH

from gpufl.engine.stacks.tree import read_stacks
from gpufl.format.directory import read_directories


@pytest.mark.skipif(not TORCH.exists(), reason="run scripts/install-torch")
def test_backward_work_has_the_stack_that_made_its_node(machine):
    path = f"{WITH_TORCH}:{machine.variables['PYTHONPATH']}"
    result = backward.launch(machine, "cpu", PYTHONPATH=path, OMP_NUM_THREADS=1)
    assert backward.stacks_by_case(result.path) == backward.EXPECTED
    assert "PyTorch" not in result.warnings


TINY_PROGRAM = """
    tiny = ctypes.CDLL("./libtorch_cpu.so")
    tiny.forward.restype = c_void_p
    start()
    @ctypes.CFUNCTYPE(None)
    def work():
        start(); launch("k")
    def forward(count):
        return c_void_p(tiny.forward(count))
    def backward(node):
        assert tiny.backward(node, work) == 7
    backward(forward({nodes}))
"""


@pytest.fixture(scope="module")
def tiny_torch(tmp_path_factory):
    source, compiled = Path(__file__).with_name("tiny_torch.cpp"), tmp_path_factory.mktemp("torch")
    subprocess.run(["g++", "-std=c++17", "-fPIC", "-c", source], cwd=compiled, check=True)
    return compiled / "tiny_torch.o"


@pytest.mark.parametrize(
    ("build", "nodes", "expected"),
    [
        ("known", 1000, ["forward", "TinyBackward"]),
        ("known", 1_100_000, ["backward", "TinyBackward"]),  # The table has forgotten the node.
        ("shifted", 1, ["backward", "TinyBackward"]),
        ("bound", 1, ["backward", ""]),
    ],
)
def test_a_node_that_is_not_known_goes_to_the_call_of_backward(
    machine, tiny_torch, build, nodes, expected
):
    script = machine.folder / "hidden.map"
    script.write_text("{ local: *evaluate_function*; };" if build == "bound" else "{ global: *; };")
    link = ["g++", "-shared", tiny_torch, f"-Wl,--version-script={script},-soname=libtorch_cpu.so"]
    subprocess.run([*link, "-o", machine.folder / "libtorch_cpu.so"], check=True)
    variables = {"SHIFTED": 1} if build == "shifted" else {}
    result = machine.launch(TINY_PROGRAM.format(nodes=nodes), **variables).whole()
    stored = read_directories([result.path])
    tables = stored.files[0].tables
    stacks = read_stacks(stored, 0, tables["frames"])
    (site,) = stacks.frames_at(tables["kernels"].values("call_site"))
    names = [stacks[at].name for at in stacks.walk(site)]
    assert names[::-1] == ["<module>", *expected, "work", "launch", "call"]
    assert ("does not know this build of PyTorch" in result.warnings) == (build != "known")
