"""The lines of work that JAX, Triton, CuPy and Numba launch."""

import sys
from collections import Counter
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[1] / "programs" / "compilers"
LOOP = PROGRAMS / "jax_loop.py"
SMALL = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def named_lines(program):
    lines = enumerate(program.read_text().splitlines(), 1)
    return {text.partition("# line: ")[2]: at for at, text in lines if "# line: " in text}


def gpu_ns_of_training(summary):
    return next(each["own_ns"] for each in summary["ranges"] if each["path"] == ["train"])


@pytest.mark.parametrize("how", ["graphs", "no graphs", "capture()"])
def test_a_jax_loops_work_has_the_lines_that_were_traced(machine, how):
    flags = "--xla_gpu_enable_command_buffer=" if how == "no graphs" else ""
    if how == "capture()":
        path = machine.new_path()
        result = machine.run([sys.executable, LOOP, path], path=path, **SMALL)
    else:
        result = machine.launch([sys.executable, LOOP], XLA_FLAGS=flags, **SMALL)
    summary = result.whole().capture.summary(range="^train$")
    sites = {each["line"]: each for each in summary["call_sites"] if each["file"] == str(LOOP)}
    line = named_lines(LOOP)
    total_ns = gpu_ns_of_training(summary)
    traced_ns = sum(each["gpu_ns"] for at, each in sites.items() if at < line["update"] + 1)
    assert sum(each["gpu_ns"] for each in sites.values()) > 0.99 * total_ns
    assert traced_ns > 0.9 * total_ns
    for name in ("embed", "layer", "scores", "softmax", "mix", "head"):
        assert 0 < sites[line[name]]["backward_ns"] < sites[line[name]]["gpu_ns"], name
    # Each of three layers has a product, and two more for its gradients, in each of 200 steps.
    assert sites[line["layer"]]["launches"] >= 200 * 3 * 3
    assert [sites[line[name]]["launches"] for name in ("first sin", "second sin")] == [1, 1]
    assert (result.capture.kernels["graph_id"].null_count == len(result.capture.kernels)) == (
        how == "no graphs"
    )
    assert result.capture.payloads.num_rows == 0


def test_launches_of_triton_cupy_and_numba_have_their_users_lines(machine):
    program = PROGRAMS / "own_kernels.py"
    kernels = machine.launch([sys.executable, program]).whole().capture.kernels.to_pylist()
    lines = named_lines(program)
    found = Counter(
        (name, row["file"], row["line"]) for row in kernels for name in lines if name in row["name"]
    )
    assert found == {(name, str(program), at): 3 for name, at in lines.items()}


def test_a_flax_model_with_optax_has_its_layers_lines(machine):
    program = PROGRAMS / "flax_model.py"
    result = machine.launch([sys.executable, program], **SMALL).whole()
    summary = result.capture.summary(range="^train$")
    sites = {each["line"]: each for each in summary["call_sites"] if each["file"] == str(program)}
    line = named_lines(program)
    total_ns = gpu_ns_of_training(summary)
    assert sum(each["gpu_ns"] for each in sites.values()) > 0.99 * total_ns
    assert sites.get(line["call"], {"gpu_ns": 0})["gpu_ns"] < 0.1 * total_ns
    for name in ("convolution", "attention", "up", "down"):
        assert 0 < sites[line[name]]["backward_ns"] < sites[line[name]]["gpu_ns"], name
    assert sum(sites[line[name]]["gpu_ns"] for name in ("adam", "apply") if line[name] in sites) > 0
