"""The jobs of tests/gpu/slips, as an H200 ran them."""

import json

import pytest
from gpu.slips.judging import Run, assert_found
from gpu.slips.running import JOBS
from support.machine import ROOT

import gpufl

FOLDER = ROOT / "tests" / "recorded" / "slips"
CLOCKS = json.loads((FOLDER / "clocks.json").read_text())


def run(name):
    path = FOLDER / name if (FOLDER / name).is_dir() else FOLDER / f"{name}.tar.xz"
    return Run(gpufl.open(path).summary(), CLOCKS[name])


@pytest.mark.parametrize("name", JOBS)
def test_the_slip_is_found_with_its_line_and_its_saving(name):
    assert_found(name, run(name), run(f"{name}-mended"))
