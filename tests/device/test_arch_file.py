import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.machine import RECORDED

import gpufl
from gpufl.device.arch_file import read_arch

# With TraceLens's keys, and its 0 for what it did not measure.
USUAL = {
    "name": "Gerät",
    "mem_bw_gbps": 5300,
    "memory_gb": 192,
    "mem_latency_us": 0.3,
    "max_achievable_tflops": {"matrix_bf16": 708, "matrix_fp4": 0, "vector_fp32": 81},
    "_reference": "a page",
}
TEXT = json.dumps(USUAL, indent=2, ensure_ascii=False)


def read(tmp_path, data):
    (tmp_path / "arch.json").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_arch(tmp_path / "arch.json")


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n") + "\r\n",
        TEXT.replace("5300", '" 5300 "').replace("708", '"7.08e2"').replace("0.3", '".3"'),
        TEXT.replace(": 0,", ': "0", "matrix_fp8": null, "matrix_fp6": "", "notes": ["x"],'),
        TEXT.replace('"mem_bw_gbps"', '"MEM_BW_GBPS "'),
        TEXT.replace('"memory_gb": 192', '"mem_bw_gbps": 5300.0, "extra": {"x": NaN}'),
    ],
)
def test_a_file_as_people_keep_it_is_read_rightly(tmp_path, data):
    arch = read(tmp_path, data)
    assert (arch.mem_bw_gbps, arch.mem_latency_us, arch.empty_kernel_us) == (5300, 0.3, None)
    assert arch.tflops == {"matrix_bf16": 708, "vector_fp32": 81}


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        *(("5300", bad, "`mem_bw_gbps`") for bad in ('"5,300"', '"5300 GB/s"', "-1", "true")),
        *(
            ("5300", bad, "`mem_bw_gbps`")
            for bad in ("NaN", "1e999", "[5300]", "5.3e12", "9" * 5000)
        ),
        ("0.3", "NaN", "`mem_latency_us` must be a plain number"),
        ("0.3", '"0,3"', "`mem_latency_us`"),
        ("0.3", "300", "`mem_latency_us` must be a plain number of microseconds"),
        ("708", '"fast"', "`matrix_bf16`"),
        ('"memory_gb": 192', '"mem_bw_gbps": 192', "`mem_bw_gbps` is given twice"),
        (
            '"max_achievable_tflops": {',
            '"max_achievable_tflops": 7, "x": {',
            "`max_achievable_tflops`",
        ),
        ('"a page"', '"a page",', "line 12"),
        (TEXT, "", "it is not JSON"),
        (TEXT, "[]", "not a JSON object"),
        (TEXT, '{"mem_bw_gbps": 0, "schema": 1}', "it has no value for `mem_bw_gbps`"),
        (TEXT, "[" * 100_000, "nested too deeply"),
        (TEXT, " " * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_else_is_refused_with_the_key_named(tmp_path, old, new, named):
    with pytest.raises(gpufl.UsageError, match="gpufl bench") as refusal:
        read(tmp_path, TEXT.replace(old, new))
    assert named in str(refusal.value)


@pytest.mark.parametrize("path", ["missing.json", ".", "", "/dev/zero"])
def test_a_path_that_is_no_such_file_is_refused_before_the_report_is_written(machine, path):
    result = machine.gpufl(
        "report", RECORDED, "--arch", path, "-o", "out", path=machine.folder / "out"
    )
    assert "for the roofline" in result.refused().err


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["matrix_bf16", ""]), inner)
    ),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(sorted(USUAL)), values))
@settings(deadline=None, derandomize=True)
def test_any_content_gives_positive_finite_ceilings_or_a_refusal(changes):
    try:
        arch = read_arch({**USUAL, **changes})
    except gpufl.UsageError:
        return
    found = [arch.mem_bw_gbps, arch.mem_latency_us, *arch.tflops.values()]
    assert all(each is None or 0 < each <= 1e6 for each in found)
