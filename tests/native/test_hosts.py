"""Hosts that are linked, wrapped or set up in unusual ways."""

import subprocess

import pytest
from support.machine import ONE_KERNEL, ROOT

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


def test_a_preloaded_exit_that_calls_another_does_not_loop(machine):
    source, shim = machine.folder / "shim.c", machine.folder / "shim.so"
    source.write_text("#include <stdlib.h>\nvoid _exit(int status) { _Exit(status); }\n")
    subprocess.run(["gcc", "-shared", "-fPIC", "-fno-builtin", source, "-o", shim], check=True)
    result = machine.launch(ONE_KERNEL + "os._exit(3)", LD_PRELOAD=shim)
    assert (result.status, result.column("launches")) == (3, {"k": 1})


def test_a_host_whose_locale_has_decimal_commas_is_recorded(machine):
    source = machine.folder / "commas.def"
    source.write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    )
    subprocess.run(["localedef", "--quiet", "-c", "-i", source, machine.folder / "commas"])
    program = f"""
        import locale
        locale.setlocale(locale.LC_NUMERIC, "commas"); say(locale.str(1.5))
        {ONE_KERNEL}
    """
    result = machine.launch(program, "--hang-after", "2.5", LOCPATH=machine.folder).whole()
    assert (result.out, result.process["readiness"]["init_ms"] > 0) == ("1,5\n", True)
