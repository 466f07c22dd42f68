import html
import shutil

import pytest
from support.compiled import capture_of, compile_cubin, sample
from support.machine import ROOT
from support.made_up import checksum

import gpufl
from gpufl.cli import main

RECORDED = ROOT / "tests" / "recorded"
REMEDY = "Copy it from the original, or capture again."


def copied(name, tmp_path):
    return shutil.copytree(RECORDED / name, tmp_path / "copy")


def about_cubins(capture, **filters):
    summary = gpufl.open(capture).summary(**filters)
    assert summary["complete"]
    return [warning for warning in summary["warnings"] if "cubins/" in warning]


@pytest.mark.parametrize(
    "options", [[], ["--kernel", "sum_rows"], ["--format", "markdown"], ["--format", "html"]]
)
def test_every_report_begins_by_saying_that_the_folder_is_missing(tmp_path, capsys, options):
    shutil.rmtree((capture := copied("planted-uncoalesced", tmp_path)) / "cubins")
    assert main(["report", str(capture), *options]) == 0
    printed = html.unescape(capsys.readouterr().out).replace("`", "")
    start = printed.partition('id="findings"')[0] if "html" in options else printed[:300]
    assert f"No source lines or SASS for 1 kernel: cubins/ is missing. {REMEDY}" in " ".join(
        start.split()
    )


def test_it_is_said_where_no_line_would_have_been_shown():
    """These are PyTorch's own kernels, and a period has no samples."""
    (warning,) = about_cubins(RECORDED / "transformer", end_ns=40_000_000)
    assert "cubins/ is missing" in warning


def test_one_missing_cubin_is_enough(tmp_path, cubin):
    other = compile_cubin('extern "C" __global__ void other() {}', "other.cu")
    samples = [sample(other, "other", 0, 1), sample(cubin, "gather", 0, 1)]
    capture_of(capture := tmp_path / "capture", [other, cubin], samples)
    assert about_cubins(capture) == []
    next(capture.glob("cubins/*")).unlink()
    assert about_cubins(capture) == [
        f"No source lines or SASS for 1 kernel: cubins/ lacks their files. {REMEDY}"
    ]


def test_another_cubin_with_the_same_checksum_does_not_hide_the_loss(tmp_path, cubin):
    twin = compile_cubin('extern "C" __global__ void twin() {}', "twin.cu")
    samples = [sample(twin, "twin", 0, 1), sample(cubin, "gather", 0, 1)]
    samples[1]["cubin_crc"] = checksum(twin)
    capture_of(tmp_path / "capture", [twin], samples)
    assert "for 1 kernel: cubins/ lacks" in about_cubins(tmp_path / "capture")[0]


def test_a_linked_folder_is_named_as_the_cause(tmp_path):
    folder = copied("planted-triton", tmp_path) / "cubins"
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    assert "cubins/ is a link" in about_cubins(folder.parent)[0]


def test_a_loop_does_not_hide_that_a_cubins_link_leads_out(tmp_path):
    (cubin,) = (capture := copied("planted-uncoalesced", tmp_path)).glob("cubins/*")
    cubin.rename(tmp_path / "outside")
    cubin.with_name("loop").symlink_to("loop")
    cubin.with_name("out").symlink_to(tmp_path)
    cubin.symlink_to("loop/../out/outside")
    summary = gpufl.open(capture).summary()
    assert summary["kernels"][0]["lines"] is None
    assert "Cannot read" in summary["warnings"][0]


def test_a_capture_of_times_alone_needs_no_cubins():
    assert about_cubins(RECORDED / "transformer-nvtx") == []
