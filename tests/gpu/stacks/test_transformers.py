"""Models of Hugging Face's get their lines and modules, in training and in generate()."""

import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[1] / "programs"


def launched(machine, name):
    """Return the summary, and the GPU time of each line of the program by its text."""
    program = PROGRAMS / name
    result = machine.launch([sys.executable, program]).whole()
    summary, source = result.summary, program.read_text().splitlines()
    lines = {source[each["line"] - 1].strip(): each for each in summary["call_sites"]}
    assert {each["file"] for each in lines.values()} == {str(program)}
    kernel_ns = sum(each["own_ns"] for each in summary["kernels"])
    assert sum(each["gpu_ns"] for each in lines.values()) >= kernel_ns
    assert result.capture.kernels["line"].null_count == 0
    return summary, lines


def test_a_fine_tune_has_its_lines_backward_and_modules(machine):
    summary, lines = launched(machine, "finetune.py")
    forward = lines["output = model(input_ids=tokens, labels=tokens)"]
    assert 0.5 < forward["backward_ns"] / forward["gpu_ns"] < 0.75
    assert lines["output.loss.backward()"]["gpu_ns"] < forward["gpu_ns"] / 1000
    (norms,) = (each for text, each in lines.items() if "grad.norm()" in text)
    assert (norms["syncs"], norms["launches"]) == (750, 750)
    modules = {each["path"]: each for each in summary["modules"]}
    layers = [modules[f"model.layers.{number}.mlp"] for number in range(8)]
    assert {each["type"] for each in layers} == {"LlamaMLP"}
    assert all(0.5 < each["backward_ns"] / each["gpu_ns"] < 0.75 for each in layers)
    assert modules[""]["gpu_ns"] == pytest.approx(forward["gpu_ns"], rel=0.001)


def test_generate_has_the_librarys_lines_beneath_the_users_one(machine):
    summary, _ = launched(machine, "generate.py")
    files = [Path(each["file"]).name for each in summary["call_sites"][0]["library_lines"]]
    assert {"modeling_qwen2.py", "sdpa_attention.py", "logits_process.py"} <= set(files)
    assert "model.layers.5.self_attn.q_proj" in {each["path"] for each in summary["modules"]}


def test_a_pytorch_graph_from_before_the_window_has_its_forward_and_backward_lines(machine):
    program = """
        import torch
        layer, batch = torch.nn.Linear(512, 512).cuda(), torch.randn(64, 512, device="cuda")
        def product(): return layer(batch)
        def activation(x): return x.sin()
        def step(): activation(product()).sum().backward()
        with torch.cuda.stream(torch.cuda.Stream()): step()
        torch.cuda.synchronize(); layer.zero_grad()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): step()
        torch.cuda.profiler.start()
        graph.replay(); torch.cuda.synchronize()
    """
    result = machine.launch(program, "--capture-range", "cuda-profiler-api").whole()
    places = {(each["function"], each["backward"]) for each in result.capture.kernels.to_pylist()}
    both = {(name, backward) for name in ("product", "activation") for backward in (False, True)}
    assert both <= places
    assert "<module>" not in dict(places)
