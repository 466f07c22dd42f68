"""Python's frames and module paths, with the machine's own Python, PyTorch and driver."""

import sys

from native.callsites.witnessed import CASES, assert_as_witnessed, of_kind, recorded_stacks


def test_stacks_are_those_that_python_itself_sees(machine):
    result = machine.launch([sys.executable, CASES / "real_torch.py"], "-q").whole()
    assert {"reused_modules", "dynamo"} <= assert_as_witnessed(machine, recorded_stacks(result))


def test_each_module_of_a_hugging_face_model_has_its_path_also_when_it_is_recomputed(machine):
    result = machine.launch([sys.executable, CASES / "llama.py"], "-q").whole()
    stacks, recomputed = recorded_stacks(result), set()
    for number, path in enumerate(result.out.split()):
        for stack in stacks[f"module{number}"]:
            assert of_kind("module", stack)[-1]["name"] == path
            if of_kind("backward", stack):
                recomputed.add(path)
    assert "LlamaForCausalLM.model.layers.2.mlp.up_proj" in recomputed
