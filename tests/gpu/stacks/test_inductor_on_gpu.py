"""A torchvision model under torch.compile. Only the first run has a cold cache."""

import linecache
import sys
from pathlib import Path

import pytest
from support.compiled_stacks import kernel_stacks

from gpufl.engine.stacks.frames import Kind

PROGRAM = Path(__file__).parents[1] / "programs" / "compiled_resnet.py"
# The text of the line that calls each convolution, by the module's path.
CONVOLUTIONS = {
    "conv1": "x = self.conv1(x)",
    **{f"layer{n}.0.conv1": "out = self.conv1(x)" for n in (1, 2, 3, 4)},
    **{f"layer{n}.0.conv2": "out = self.conv2(out)" for n in (1, 2, 3, 4)},
    **{f"layer{n}.0.downsample.0": "identity = self.downsample(x)" for n in (2, 3, 4)},
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("inductor")


@pytest.mark.parametrize(
    ("mode", "by"), [("default", "capture"), ("default", "launch"), ("reduce-overhead", "launch")]
)
def test_each_convolution_has_its_line_and_module_in_both_directions(machine, cache, mode, by):
    command, variables = [sys.executable, PROGRAM, mode], {"TORCHINDUCTOR_CACHE_DIR": cache}
    if by == "launch":
        result = machine.launch(command, "--capture-range", "cuda-profiler-api", **variables)
    else:
        path = machine.new_path()
        result = machine.run([*command, path], path=path, **variables)
    found, all_ns, placed_ns = set(), 0, 0
    for stack, ns in kernel_stacks(result.whole().path):
        if any("AccumulateGrad" in each.name or "_copy_inputs" in each.name for each in stack):
            continue  # PyTorch makes these copies outside the compiled code.
        lines = [each for each in stack if each.file.endswith("torchvision/models/resnet.py")]
        text = linecache.getline(lines[-1].file, lines[-1].line).strip() if lines else "def "
        all_ns, placed_ns = all_ns + ns, placed_ns + ns * (not text.startswith("def "))
        modules = [each for each in stack if each.kind == Kind.MODULE]
        if modules and modules[-1].detail == "Conv2d":
            path = modules[-1].name.replace("._orig_mod", "").partition(".")[2]
            found.add((path, text, any(each.kind == Kind.BACKWARD for each in stack)))
    assert found == {(*each, back) for each in CONVOLUTIONS.items() for back in (False, True)}
    assert placed_ns >= 0.99 * all_ns
    assert "ompiled code" not in result.warnings
