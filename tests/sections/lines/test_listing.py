import json

import pytest
from support.compiled import (
    SOURCE,
    capture_of,
    compile_cubin,
    listings,
    printed,
    sample,
)

pytestmark = pytest.mark.usefixtures("beside_sources")


def test_every_instruction_is_listed_with_its_counts_and_without_the_padding(stored, cubin):
    (listing,) = json.loads(json.dumps(listings(stored, ["gather"])))
    assert (listing["samples"], listing["note"]) == (1000, None)
    code = listing["instructions"]
    theirs = [(at, sass.split()) for at, sass, _ in printed(cubin)["gather"][: len(code)]]
    assert [(each["offset"], each["sass"].split()[0]) for each in code] == [
        (at, words[0]) for at, words in theirs
    ]
    assert code[-1]["sass"].startswith("RET")
    hottest = max(code, key=lambda each: each["samples"])
    assert hottest["sass"].startswith("FMUL")
    assert list(hottest["stalls"].items()) == [("long_scoreboard", 700), ("selected", 50)]
    assert (hottest["inst_executed"], hottest["thread_inst_executed"]) == (40, 1280)
    targets = {each["sass"].split("`(")[1][:-1] for each in code if "`(" in each["sass"]}
    assert targets - {"gather"} == {each["label"] for each in code} - {None}


def test_listings_follow_the_order_of_the_names_across_cubins(tmp_path, cubin):
    plain = compile_cubin(SOURCE, "plain.cu", lines=False)
    samples = [sample(cubin, "gather", 0, 9), sample(plain, "divide", 0, 1)]
    found = listings(capture_of(tmp_path, [cubin, plain], samples), ["divide", "none", "gather"])
    assert [each["name"] for each in found] == ["divide", "gather"]
    assert all(each["instructions"][0]["sass"] for each in found)
    assert found[0]["files"] == []
    for word in ("-lineinfo", "nvcc", "NVRTC", "CuPy", "Triton"):
        assert word in found[0]["note"]


def test_a_separately_compiled_callee_is_named(tmp_path, source_path):
    cubin = compile_cubin(SOURCE, source_path, "-rdc=true")
    samples = [sample(cubin, "gather", 0, 1), sample(cubin, "_Z4spinfi", 0, 1)]
    caller, callee = listings(
        capture_of(tmp_path, [cubin], samples), ["gather", "spin(float, int)"]
    )
    assert "spin(float, int)" in caller["note"]
    assert any(each["sass"].startswith("MUFU") for each in callee["instructions"])


@pytest.mark.parametrize(
    ("stores", "symbol", "offset", "words"),
    [
        (False, "gather", 16, "capture again"),
        (True, "unknown", 16, "no cubin with this function"),
        (True, "gather", 1 << 40, "outside the function"),
    ],
)
def test_counts_that_fit_no_code_are_kept_by_offset(tmp_path, cubin, stores, symbol, offset, words):
    stored = capture_of(tmp_path, [cubin] * stores, [sample(cubin, symbol, offset, 7)])
    (listing,) = listings(stored, [symbol])
    (found,) = (each for each in listing["instructions"] if each["samples"])
    assert [found[key] for key in ("offset", "samples", "sass", "line")] == [offset, 7, None, None]
    assert words in listing["note"]
