import os

import pytest
from support.compiled import (
    LOAD_LINE,
    SCALE_LINE,
    SOURCE,
    SPIN_LINE,
    capture_of,
    compile_cubin,
    executions,
    lines_by_kernel,
    listings,
    offset_of,
    sample,
)
from support.made_up import Process, checksum, write_job

import gpufl
from gpufl.format.cubins import cubin_name
from gpufl.source.cubin import Cubin

pytestmark = pytest.mark.usefixtures("beside_sources")


def lines_of(stored, name):
    return lines_by_kernel(stored).get(name)


def test_the_hottest_line_comes_first_and_needs_no_nvdisasm(stored, source_path, monkeypatch):
    monkeypatch.setenv("GPUFL_NVDISASM", "/nonexistent")
    first, *rest = lines_of(stored, "gather")
    assert first == {
        "file": str(source_path),
        "line": SCALE_LINE,
        "samples": 750,
        "stall": "long_scoreboard",
        "inst_executed": 40,
        "thread_inst_executed": 1280,
        "text": "  v = v * 2.5f;",
    }
    assert [(each["line"], each["samples"], each["inst_executed"]) for each in rest] == [
        (SPIN_LINE, 200, 123_456),
        (LOAD_LINE, 50, 0),
        (9, 0, 40),
    ]


def test_a_draining_warp_is_charged_to_its_exit_and_not_to_the_code_that_follows(tmp_path, cubin):
    after = offset_of(cubin, "gather", "EXIT") + 16
    samples = [sample(cubin, "gather", after, 9, "drain"), sample(cubin, "gather", after, 1)]
    stored = capture_of(tmp_path, [cubin], samples)
    lines = [(each["line"], each["stall"]) for each in lines_of(stored, "gather")]
    assert lines == [(13, "drain"), (SPIN_LINE, "wait")]
    (listing,) = listings(stored, ["gather"])
    assert [each["sass"] for each in listing["instructions"] if each["samples"] == 9] == ["EXIT"]


def test_a_device_function_sampled_under_its_own_symbol_gets_its_own_lines(tmp_path, cubin):
    spin = Cubin(cubin).functions["$gather$_Z4spinfi"]
    sine = sample(cubin, spin.symbol, offset_of(cubin, "gather", "MUFU") - spin.start, 5)
    stored = capture_of(tmp_path, [cubin], [sine])
    assert [each["line"] for each in lines_of(stored, spin.symbol)] == [SPIN_LINE]
    (listing,) = listings(stored, [spin.symbol])
    assert [each["sass"][:4] for each in listing["instructions"] if each["samples"]] == ["MUFU"]


def test_kernels_that_share_a_name_share_their_lines_and_are_listed_apart(
    tmp_path, source_path, cubin
):
    other = compile_cubin(SOURCE, source_path, arch=75)
    samples = [
        sample(each, "gather", offset_of(each, "gather", "LDG"), count)
        for each, count in ((cubin, 10), (other, 30))
    ]
    stored = capture_of(tmp_path, [cubin, other], samples)
    assert [(each["line"], each["samples"]) for each in lines_of(stored, "gather")] == [(2, 40)]
    assert [each["samples"] for each in listings(stored, ["gather"], False)] == [30, 10]


def test_cubins_that_share_a_checksum_are_told_apart_by_symbol_or_not_at_all(tmp_path, cubin):
    twin = compile_cubin("\n" + SOURCE.replace("gather", "gather2"), "twin.cu")
    samples = [sample(cubin, name, 0, 5) for name in ("gather", "gather2", "divide")]
    capture_of(tmp_path, [cubin], samples)
    (tmp_path / "cubins" / cubin_name(checksum(cubin), twin)).write_bytes(twin)
    stored, cautions = gpufl.open(tmp_path)._stored, []
    lines = lines_by_kernel(stored, cautions)
    assert {name: each[0]["line"] for name, each in lines.items()} == {"gather": 9, "gather2": 10}
    (warning,) = cautions
    assert "divide" in warning
    twinned, ambiguous = listings(stored, ["gather2", "divide"], disassemble=False)
    assert twinned["instructions"][0]["line"] == 10
    assert "cannot be told apart" in ambiguous["note"]


def test_the_samples_of_all_processes_are_added_up(tmp_path, cubin):
    ranks = [
        Process(pc_samples=[sample(cubin, name, 0, 5)], passes=("pcsampling",), rank=rank)
        for rank, name in enumerate(["gather", "divide", "gather"])
    ]
    stored = gpufl.open(write_job(tmp_path, *ranks, cubins=[cubin]))._stored
    assert [lines_of(stored, name)[0]["samples"] for name in ("gather", "divide")] == [10, 5]


def test_what_a_pass_did_not_measure_is_null(tmp_path, cubin):
    sampled = capture_of(tmp_path / "a", [cubin], [sample(cubin, "gather", 0, 5)])
    counted = capture_of(tmp_path / "b", [cubin], counts=executions(cubin, "gather", 0, 2, 64))
    keys = ("samples", "stall", "inst_executed", "thread_inst_executed")
    assert [lines_of(sampled, "gather")[0][key] for key in keys] == [5, "wait", None, None]
    assert [lines_of(counted, "gather")[0][key] for key in keys] == [None, None, 2, 64]


def test_no_line_table_and_no_cubin_give_no_lines_and_no_warning(tmp_path, cubin):
    plain = compile_cubin(SOURCE, "plain.cu", lines=False)
    samples = [sample(plain, "gather", 0, 5), sample(cubin, "divide", 0, 5)]
    cautions = []
    assert lines_by_kernel(capture_of(tmp_path, [plain], samples), cautions) == {}
    assert not cautions


@pytest.mark.parametrize("keep", [0, 20, 3000])
def test_a_cubin_that_was_cut_short_is_named_and_leaves_the_capture_complete(stored, keep):
    (path,) = (stored.directories[0] / "cubins").iterdir()
    os.truncate(path, keep)
    cautions = []
    assert lines_by_kernel(stored, cautions) == {}
    summary = gpufl.open(stored.directories[0]).summary()
    assert cautions[0] in summary["warnings"]
    assert summary["complete"]
    assert path.stem[:8] in cautions[0]
    (listing,) = listings(stored, ["gather"])
    assert "damaged" in listing["note"]
    assert [each["samples"] for each in listing["instructions"]] == [0, 50, 750, 200]
