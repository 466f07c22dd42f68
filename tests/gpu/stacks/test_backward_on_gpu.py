from support import backward


def test_work_on_the_engines_thread_has_the_stack_that_made_its_node(machine):
    result = backward.launch(machine, "cuda")
    assert backward.stacks_by_case(result.path) == backward.EXPECTED
    assert "PyTorch" not in result.warnings
