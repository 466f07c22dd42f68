"""CUDA here orders four cards as 2, 0, 3, 1 of NVML, unless a test says otherwise."""

import json

import pytest

ORDER = {"FAKE_DEVICES": 4, "FAKE_FASTEST": "2,0,3,1"}
NO_CUDA = {"FAKE_FAIL": "cuInit=803"}  # This happens when the driver and its library differ.
LIST = """
    import json, os, sys
    from gpufl.device import identity
    every = identity.machine_gpus()
    names = {f"gpu{g.nvml_index}" + (f"_{g.gpu_instance}" if g.is_instance else ""): g.uuid
             for g in every}
    if (form := json.loads(sys.argv[1])) is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = form.format(**names)
    found = identity.cuda_gpus(every)
    assert [gpu.cuda_device for gpu in found] == list(range(len(found)))
    spelled = {uuid: name for name, uuid in names.items()}
    guessed = {gpu.guessed for gpu in found} == {True}
    print(json.dumps([[spelled[gpu.uuid] for gpu in found], guessed]))
"""


def visible(machine, form, **variables):
    """Return the visible GPUs, named gpuN or gpuN_INSTANCE as in `form`, and if it was a guess."""
    done = machine.run([*machine.program(LIST), json.dumps(form)], **variables).ok()
    names, guessed = json.loads(done.out)
    return " ".join(names), guessed


# Each case is a value of CUDA_VISIBLE_DEVICES, and the GPUs that it leaves. They are given by the
# ordinals that CUDA uses when the variable is unset.
BY_INDEX = [
    (None, [0, 1, 2, 3]),
    ("", []),
    ("2,1", [2, 1]),
    ("0,2,-1,1", [0, 2]),
    ("1,4,0", [1]),
    ("7", []),
    ("-1", []),
    ("0,0", []),
    ("1gpu2,2x", [1, 2]),
    (" 3, 0 ,1", [3, 0, 1]),
    ("1,,2", [1]),
    ("none", []),
    ("1,{gpu0}", [1]),
]
BY_UUID = [
    ("{gpu3}", "gpu3"),
    ("{gpu1},{gpu2}", "gpu1 gpu2"),
    ("{gpu3:.8},{gpu0:.12}", "gpu3 gpu0"),
    ("{gpu3:.5}", ""),  # This is a prefix of all four UUIDs.
    ("{gpu1},0,{gpu2}", "gpu1"),
    ("{gpu1},GPU-ffff,{gpu2}", "gpu1"),
    ("{gpu1},{gpu1}", ""),
    ("{gpu1} ,{gpu2}x", "gpu1 gpu2"),
    ("{gpu1}, {gpu2}", "gpu1"),  # Unlike an index, a UUID cannot follow a space.
]
UNDER_MIG = [
    ("{gpu1_2}", "gpu1_2"),
    ("{gpu1_2},{gpu1_1}", "gpu1_2"),
    ("MIG-{gpu1}/2/0", "gpu1_2"),
    ("MIG-{gpu1:.8}/1/0", "gpu1_1"),
    ("MIG-{gpu1}/5/0", ""),
    ("{gpu0},{gpu1}", "gpu1_1"),  # The first MIG instance hides the other GPU.
    ("{gpu0}", "gpu0"),
    (None, "gpu1_1"),
]


@pytest.mark.parametrize(("form", "ordinals"), BY_INDEX)
def test_an_index_counts_in_the_order_of_cuda_and_not_of_nvml(machine, form, ordinals):
    cards = " ".join(f"gpu{(2, 0, 3, 1)[ordinal]}" for ordinal in ordinals)
    assert visible(machine, form, **ORDER) == (cards, False)


def test_pci_order_makes_the_two_agree(machine):
    found = visible(machine, "3,1", **ORDER, CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert found == ("gpu3 gpu1", False)


@pytest.mark.parametrize(("form", "ordinals"), BY_INDEX)
def test_without_cuda_the_variable_is_read_and_the_result_called_a_guess(machine, form, ordinals):
    cards = " ".join(f"gpu{ordinal}" for ordinal in ordinals)
    assert visible(machine, form, **ORDER, **NO_CUDA) == (cards, bool(cards))


@pytest.mark.parametrize("trouble", [{}, NO_CUDA], ids=["asked", "guessed"])
@pytest.mark.parametrize(("form", "cards"), BY_UUID)
def test_uuids_and_their_prefixes(machine, form, cards, trouble):
    assert visible(machine, form, **ORDER, **trouble) == (cards, bool(cards and trouble))


@pytest.mark.parametrize("trouble", [{}, NO_CUDA], ids=["asked", "guessed"])
@pytest.mark.parametrize(("form", "cards"), UNDER_MIG)
def test_mig_instances(machine, form, cards, trouble):
    found = visible(machine, form, FAKE_DEVICES=2, FAKE_MIG=1, **trouble)
    assert found == (cards, bool(cards and trouble))


def test_an_instance_that_nvml_does_not_list_is_placed_on_its_card(machine, board):
    board.set(1, nvmlDeviceGetMigDeviceHandleByIndex=3)
    assert visible(machine, "1", FAKE_DEVICES=2, FAKE_MIG=1) == ("gpu1", False)


def test_a_card_outside_the_cgroup_is_passed_over(machine, board):
    board.set(0, nvmlDeviceGetHandleByIndex_v2=4)
    program = "from gpufl.device.identity import *; print([g.nvml_index for g in machine_gpus()])"
    assert machine.python(program, FAKE_DEVICES=2).ok().out == "[1]\n"
