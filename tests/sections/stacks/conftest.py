import pytest
from support.made_up import write_job
from support.made_up_stacks import backward, installed, launching, line, module, operator

from gpufl.cli import main
from gpufl.source.frame_files import stored_name

COPY = "at::native::elementwise_kernel<direct_copy_kernel_cuda>"
CALL = installed("torch/nn/modules/module.py", 1750, "Module._call_impl")
MAIN = [line("/app/train.py", 30, "<module>")]
SOURCE = {41: "k = cache[0].contiguous()", 42: "v = cache[1].contiguous()  # [b]`|<i>\x1b[2J"}


def decoder_layer(number):
    """Two copies of 450 and 440 ns, and a library's product of 40 ns with 60 ns of backward."""
    layer = [*MAIN, line("/app/train.py", 12, "train"), module("Decoder", "Decoder"), CALL]
    layer += [line("/app/model.py", 60), module(f"Decoder.layers.{number}", "Block"), CALL]
    attention = [*layer, line("/app/model.py", 50), module(f"Decoder.layers.{number}.attn", "Attn")]
    mlp = [*layer, line("/app/model.py", 51), module(f"Decoder.layers.{number}.mlp", "MLP"), CALL]
    mlp += [installed("llama/modeling.py", 231, "MLP.forward"), CALL]
    return [
        ([*attention, CALL, line("/app/model.py", 41, "Attn.forward")], COPY, 450),
        ([*attention, CALL, line("/app/model.py", 42, "Attn.forward")], COPY, 440),
        ([*mlp, operator("aten::mm")], "gemm", 40),
        ([*mlp, backward("MmBackward0"), operator("aten::mm")], "gemm_backward", 60),
    ]


def decoder_process(**fields):
    """Four layers, 40 ns without a stack, and two waits. That is 4,000 ns."""
    launches = [each for number in range(4) for each in decoder_layer(number)]
    wait = [*MAIN, line("/app/train.py", 15, "train")]
    return launching(*launches, ([], "gemm", 40), syncs=[wait, wait], **fields)


@pytest.fixture
def decoder(tmp_path):
    """Write a decoder that wastes 89% of its time in two lines, with a process for each dict."""

    def write(*processes):
        folder = write_job(tmp_path / "run", *(decoder_process(**e) for e in processes or [{}]))
        text = "".join(f"    {SOURCE.get(number, 'pass')}\n" for number in range(1, 61)).encode()
        (folder / "sources").mkdir()
        (folder / "sources" / stored_name("/app/model.py", text)).write_bytes(text)
        return folder

    return write


@pytest.fixture
def report(capsys, monkeypatch):
    """Run `gpufl report` beside a capture, and return its output, or its error if it fails."""

    def run(folder, *options, status=0):
        monkeypatch.chdir(folder.parent)
        assert main(["report", folder.name, *options]) == status
        return capsys.readouterr()[bool(status)]

    return run
