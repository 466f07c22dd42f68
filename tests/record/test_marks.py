"""NVTX marks and payloads, from the program's calls to the Python API's tables."""

import pytest
from scenarios.attribution import build_annotated

LIBRARY = "nvtx = ctypes.CDLL('./libpayloads.so'); nvtx.register_reduction(); start()"


@pytest.fixture(autouse=True)
def library(machine):
    build_annotated(machine, "payloads")


def payloads_by_name(capture):
    names = {row["range_id"]: row["name"] for row in capture.ranges.to_pylist()}
    names |= {row["mark_id"]: row["name"] for row in capture.marks.to_pylist()}
    found = {name: {} for name in names.values()}
    for row in capture.payloads.to_pylist():
        (value,) = (row[kind] for kind in ("int", "uint", "float", "text") if row[kind] is not None)
        found[names[row["event_id"]]][row["key"]] = value
    return found


def test_each_form_of_payload_is_read_and_none_past_its_end(machine):
    result = machine.launch(f"""
        import gpufl, struct
        {LIBRARY}
        with gpufl.range("step"):
            nvtx.mark(b"plain"); launch("k")
        for kind, (name, value) in enumerate(zip("QqdIif", (2**64 - 1, -5, 0.1, 7, -7, 1.5)), 1):
            bits = int.from_bytes(struct.pack(name, value).ljust(8, b"!"), "little")
            nvtx.mark_number(name.encode(), kind, ctypes.c_uint64(bits))
        nvtx.reduce(b"max", ctypes.c_size_t(2**40), 2); nvtx.reduce(b"own", ctypes.c_size_t(1), 9)
        nvtx.reduce_with_pop(); nvtx.mark_layouts(); sync()
    """).whole()
    reduction = {"communicator": 2**64 - 2, "root": -1}
    assert payloads_by_name(result.capture) == {
        "step": {},
        "plain": {},
        "Q": {"payload": 2**64 - 1},
        "q": {"payload": -5},
        "d": {"payload": 0.1},
        "I": {"payload": 7},
        "i": {"payload": -7},
        "f": {"payload": 1.5},
        "max": {**reduction, "bytes": 2**40, "operation": "Max"},
        "own": {**reduction, "bytes": 1, "operation": 9},
        "popped": {"communicator": 7, "bytes": 8, "root": 9, "operation": "Sum"},
        "from the payload": {
            **{"inner.a": -2, "inner.b": 0.5, "pair[0]": 3, "pair[1]": -4},
            **{"label": "abc", "pointer": "edge", "wild": "", "handle": "kept"},
        },
        "dynamic": {"text": "hi", "count": 2, "items[0]": 5, "items[1]": 6, "last": 7},
        "overlong count": {"text": "hi", "count": 255},
        "unterminated": {},
        "short": {"communicator": 1},
        "unknown schema": {},
        "text": {"payload": "plain"},
        "circular": {},
        "many": {f"n[{at}]": 0 for at in range(32)},
    }
    step, plain = result.capture.ranges.to_pylist()[0], result.capture.marks.to_pylist()[0]
    assert (plain["parent_id"], plain["thread"]) == (step["range_id"], step["thread"])
    assert step["start_ns"] <= plain["start_ns"] == plain["end_ns"] <= step["end_ns"]
    paths = {each["path"][0] for each in result.summary["ranges"]}
    assert paths == {"step", "max", "own", "popped"}


def test_values_and_names_that_never_repeat_stay_small_and_spare_the_ranges(machine):
    program = f"""
        {LIBRARY}
        for number in range(5000):
            nvtx.reduce(b"reduce", ctypes.c_size_t(number), 0)
        for number in range(2000):
            nvtx.mark(b"%d" % number + b"x" * 900)
        nvtx.reduce(b"late" * 200, ctypes.c_size_t(0), 0); launch("k"); sync()
    """
    result = machine.launch(program, "-q", "--max-memory", "32M").whole()
    sizes = [row["uint"] for row in result.capture.payloads.to_pylist() if row["key"] == "bytes"]
    assert sizes == [*range(5000), 0]
    assert result.capture.ranges["name"][-1].as_py() == "late" * 200
    assert 'Some marks are listed as "(too many names)"' in result.warnings
    (file,) = result.capture._stored.files
    assert file.tables["payloads"].template_count == 4


def test_only_the_marks_inside_a_capture_are_kept(machine):
    result = machine.python("""
        with gpufl.capture():
            nvtx = ctypes.CDLL("./libpayloads.so"); start(); nvtx.mark(b"first")
        nvtx.mark(b"between")
        with gpufl.capture(output=OUT):
            nvtx.mark(b"second"); launch("k")
    """).whole()
    assert result.capture.marks["name"].to_pylist() == ["second"]
