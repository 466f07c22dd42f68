import pytest
from support import backward
from support.machine import TORCH, WITH_TORCH


@pytest.mark.skipif(not TORCH.exists(), reason="run scripts/install-torch")
def test_backward_work_has_the_stack_that_made_its_node(machine):
    path = f"{WITH_TORCH}:{machine.variables['PYTHONPATH']}"
    result = backward.launch(machine, "cpu", PYTHONPATH=path, OMP_NUM_THREADS=1)
    assert backward.stacks_by_case(result.path) == backward.EXPECTED
    assert "PyTorch" not in result.warnings
