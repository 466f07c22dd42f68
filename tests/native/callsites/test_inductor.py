"""torch.compile with the real PyTorch, from the launch to the lines that a capture gives."""

import sys

import pytest
from support.compiled_stacks import kernel_stacks, words
from support.machine import ROOT, TORCH, WITH_TORCH


def expected(shift):
    def through(line, *paths):
        net = "OptimizedModule._orig_mod"  # torch.compile wraps the model.
        modules = " ".join(f"{net}.{path}" for path in paths)
        return (
            f"OptimizedModule {net} Net.forward:{line + shift} {modules} Block.forward:{7 + shift}"
        )

    forward = [through(14, "layers", f"layers.{number}") for number in (0, 1)]
    forward.append(through(16, "head"))
    return forward + [f"{each} backward" for each in reversed(forward)]


@pytest.mark.skipif(not TORCH.exists(), reason="run scripts/install-torch")
def test_compiled_work_has_the_lines_of_the_source_that_ran(machine):
    captured = machine.new_path()
    result = machine.launch(
        [sys.executable, ROOT / "tests" / "programs" / "compiled_cases.py", captured],
        PYTHONPATH=f"{WITH_TORCH}:{machine.variables['PYTHONPATH']}",
        TORCHINDUCTOR_CACHE_DIR=machine.folder / "cache",
        TORCHINDUCTOR_COMPILE_THREADS=1,
        OMP_NUM_THREADS=1,
    ).ok()
    assert result.out == "2 hits\n"
    for path, shift in ((captured, 0), (result.path, 100)):
        assert [words(stack, "net.py") for stack, _ in kernel_stacks(path)] == expected(shift)


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_another_python_loads_the_search_and_says_if_it_fails(machine, version):
    if not (python := ROOT / ".venv" / "pythons" / version / "bin" / "python").exists():
        pytest.skip("install micromamba, and run scripts/install-pythons")
    _, program = machine.program("""
        import sys
        sys.modules["torch._inductor.output_code"] = sys
        sys.CompiledFxGraph = None  # The rest of PyTorch is missing.
        start()
        exec(compile("launch('k')", f"/cache/c{'a' * 51}.py", "exec"))
        sync()
        print("gpufl" in sys.modules)
    """)
    result = machine.launch([python, "-B", program]).whole()
    assert result.out == "False\n"
    assert "keeps its graphs in an unknown way (ModuleNotFoundError)" in result.warnings
