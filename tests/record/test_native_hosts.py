"""The ways out of a C program, however it was linked."""

import subprocess

import pytest
from machine import ROOT

WAYS = {"_Exit": "_exit", "execl": "exec", "execlp": "exec", "execle": "exec", "signal": "signal"}


@pytest.mark.parametrize(
    "flags", ["-Wl,-z,lazy", "-Wl,-z,relro,-z,now", "-fno-plt", "-fno-pie -no-pie"]
)
def test_each_way_out_keeps_the_last_kernels_and_its_own_effect(machine, flags):
    source, program = ROOT / "tests" / "programs" / "leaver.c", machine.folder / "leaver"
    subprocess.run(["gcc", "-std=gnu17", *flags.split(), source, "-o", program, "-ldl"], check=True)
    for way, cause in WAYS.items():
        result = machine.launch(["env", "--default-signal=INT", program, way], "-q")
        assert result.status == (130 if way == "signal" else 7), way
        assert (result.column("launches"), result.process["ended_by"]["cause"]) == ({"k": 5}, cause)
