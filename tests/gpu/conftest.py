"""Tests on a real GPU. `scripts/gpu-check` runs them; `scripts/test` leaves them out."""

import os
import subprocess
from pathlib import Path

import pytest
from support.machine import Machine


@pytest.fixture
def machine(tmp_path):
    """GPUFL_CUPTI_PATH is passed on, to try another CUPTI on programs that bring none."""
    return Machine(tmp_path, GPUFL_CUPTI_PATH=os.environ.get("GPUFL_CUPTI_PATH", ""))


def compiled(name, folder):
    """An ordinary nvcc binary, with the runtime linked statically."""
    source, program = Path(__file__).parent / "programs" / f"{name}.cu", folder / name
    subprocess.run(["nvcc", "-arch=native", "-cudart=static", source, "-o", program], check=True)
    return program


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    return compiled("app", tmp_path_factory.mktemp("app"))


@pytest.fixture(scope="session")
def hard_cases(tmp_path_factory):
    return compiled("hard_cases", tmp_path_factory.mktemp("hard_cases"))
