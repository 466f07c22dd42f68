"""Which CUPTI is loaded, other tools in the same process, and a GPU that is nearly full."""

import shutil

import pytest
from support.machine import ONE_KERNEL

from gpufl.record.settings import cupti_search_variables


def test_a_tool_that_is_tracing_when_the_capture_begins_is_named(machine, fakes):
    result = machine.python(f"""
        start()
        cupti = ctypes.CDLL("{fakes}/cupti13/libcupti.so.13")
        cupti.fake_take_over(); cupti.cuptiActivityEnable(4)  # driver calls, as torch.profiler
        with gpufl.capture(output=OUT):
            launch("k")
    """).ok()
    assert "was tracing when the capture began" in result.err
    assert not result.summary["complete"]


def test_a_takeover_does_not_keep_capture_from_ending(machine):
    result = machine.python("""
        with gpufl.capture(output=OUT, hang_after=0.2):
            start(); launch("k", ms=50)
            ctypes.CDLL("libcupti.so.13").fake_take_over()
            time.sleep(0.6)
    """).ok()
    assert "took over CUPTI's records" in result.warnings
    assert "stood still" not in result.warnings


def test_a_second_copy_of_cupti_is_named(machine, fakes):
    result = machine.launch(f"{ONE_KERNEL}ctypes.CDLL('{fakes}/cupti12/libcupti.so.12')").whole()
    assert "Two copies of CUPTI" in result.warnings


@pytest.mark.parametrize(("cuda", "first"), [("12.8", "cuda_cupti"), ("13.0", "cu13")])
def test_of_two_wheels_the_one_that_pytorch_will_load_comes_first(
    tmp_path, monkeypatch, cuda, first
):
    for folder in ("torch", "nvidia/cu13/lib", "nvidia/cuda_cupti/lib"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "torch" / "version.py").write_text(f"cuda: Optional[str] = '{cuda}'\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("GPUFL_CUPTI_DIRS", raising=False)
    assert cupti_search_variables()["GPUFL_CUPTI_DIRS"].startswith(f"{tmp_path}/nvidia/{first}/")


@pytest.mark.parametrize(
    ("free_mib", "reason"), [(2, "out_of_memory"), (9000, "cupti_incompatible")]
)
def test_a_full_gpu_is_told_from_a_wrong_cupti(machine, free_mib, reason):
    program = """
        start()
        try:
            gpufl.capture().__enter__()
        except gpufl.NotReadyError as error:
            say(error.reason)
    """
    faults = {"FAKE_FAIL": "cuptiActivityRegisterCallbacks=15", "FAKE_FREE_MIB": free_mib}
    assert machine.python(program, **faults).ok().out == f"{reason}\n"


@pytest.mark.parametrize(("major", "version"), [(12, 26), (12, 28), (13, 130001), (13, 130500)])
def test_every_pass_takes_cupti_from_12_8_to_the_newest(machine, fakes, major, version):
    path = fakes / f"cupti{major}" / f"libcupti.so.{major}"
    cupti = {"GPUFL_CUPTI_PATH": path, "FAKE_CUPTI_VERSION": version}
    result = machine.launch(ONE_KERNEL, "--pass", "all", "--no-isolate", **cupti).whole()
    assert {each["cupti_path"] for each in result.summary["processes"]} == {str(path)}
    assert result.column("launches") == result.column("sass_launches") == {"k": 1}


def loaded(result):
    (path,) = {process["cupti_path"] for process in result.whole().summary["processes"]}
    return path


def test_cupti_12_works_in_every_pass(machine, fakes):
    result = machine.launch(
        ONE_KERNEL,
        "--pass=all",
        "--no-isolate",
        GPUFL_CUPTI_DIRS=f"{fakes}/cupti13:{fakes}/cupti12",
        FAKE_DRIVER_VERSION=12090,
    )
    assert loaded(result) == f"{fakes}/cupti12/libcupti.so.12"
    assert result.summary["processes"][0]["cupti_version"] == "12.9"
    assert result.column("launches") == result.column("sass_launches") == {"k": 1}


def test_the_copy_that_is_already_loaded_wins(machine, fakes):
    own = shutil.copytree(fakes / "cupti12", machine.folder / "own") / "libcupti.so.12"
    program = f"ctypes.CDLL({str(own)!r}); {ONE_KERNEL}"
    explicit = fakes / "cupti13" / "libcupti.so.13"
    assert loaded(
        machine.launch(program, "--pass=all", "--no-isolate", GPUFL_CUPTI_PATH=explicit)
    ) == str(own)


@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "PYTHONPATH"])
def test_it_takes_the_copy_that_the_target_would_load(machine, fakes, variable):
    folder = shutil.copytree(fakes / "cupti13", machine.folder / "site" / "nvidia" / "cu13" / "lib")
    added = folder if variable == "LD_LIBRARY_PATH" else machine.folder / "site"
    settings = {variable: f"{machine.variables[variable]}:{added}", "GPUFL_CUPTI_DIRS": ""}
    result = machine.launch(ONE_KERNEL, "--pass=pcsampling", **settings)
    assert loaded(result) == f"{folder}/libcupti.so.13"


def test_a_cupti_too_new_for_the_driver_gives_both_versions_and_the_remedy(machine, fakes):
    explicit = fakes / "cupti13" / "libcupti.so.13"
    result = machine.launch(ONE_KERNEL, GPUFL_CUPTI_PATH=explicit, FAKE_DRIVER_VERSION=12060)
    assert result.status == 125
    assert f"CUPTI 13.0 ({explicit}) on a CUDA 12.6 driver" in result.err
    assert 'pip install "nvidia-cuda-cupti-cu12==12.6.*"' in result.err
