import shutil

import pytest
from support.machine import ONE_KERNEL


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
