import pytest
from support.machine import TORCH


@pytest.mark.skipif(not TORCH.is_dir(), reason="run scripts/install-torch")
def test_it_counts_a_block_s_forward_and_backward_and_the_count_reaches_the_capture(machine):
    program = f"""
        import sys; sys.path.append({str(TORCH)!r})
        import torch
        a, b = torch.ones(8, 16, requires_grad=True), torch.ones(16, 32)
        with gpufl.count_flops() as counted:
            try:
                counted.flops
            except gpufl.UsageError as error:
                say(error)
            (a @ b).sum().backward()
        with gpufl.capture(output=OUT), gpufl.range("step", flops=counted.flops, dtype=a.dtype):
            start(); launch("k")
    """
    result = machine.python(program).whole()
    (entry,) = result.summary["roofline"]["ranges"]
    assert (entry["flops"], entry["ceilings"]["kind"]) == (2 * (2 * 8 * 16 * 32), "matrix_fp32")
    assert "after the `with`" in result.out


def test_without_pytorch_it_says_so(machine):
    result = machine.python("import sys; sys.modules['torch'] = None; gpufl.count_flops()")
    assert "UsageError: count_flops() needs PyTorch" in result.err
