import os
import random
import struct

import pytest
from source.compiled import (
    DIVIDE_LINE,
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
    printed,
    sample,
)
from support.made_up import Process, checksum, write_job

import gpufl
from gpufl.format.cubins import cubin_name
from gpufl.source.attribution import own_frame
from gpufl.source.cubin import Cubin
from gpufl.source.line_table import CompiledFile, Frame


def lines_of(stored, name):
    return lines_by_kernel(stored).get(name)


def sample_all(cubin, *symbols):
    code = ((symbol, each[0]) for symbol in symbols for each in printed(cubin)[symbol])
    return [sample(cubin, symbol, offset, 1 + offset % 7) for symbol, offset in code]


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


@pytest.mark.parametrize(
    ("arch", "options"), [(75, ()), (90, ()), (120, ()), (90, ("-G",)), (90, ("-rdc=true",))]
)
def test_frames_are_those_that_nvdisasm_prints(tmp_path, source_path, arch, options):
    cubin = compile_cubin(SOURCE, source_path, *options, arch=arch)
    stored = capture_of(tmp_path, [cubin], sample_all(cubin, "gather"))
    (listing,) = listings(stored, ["gather"], disassemble=False)
    ours = [[(f["file"], f["line"]) for f in each["frames"]] for each in listing["instructions"]]
    assert ours == [frames for _, _, frames in printed(cubin)["gather"]]
    assert max(map(len, ours)) == (1 if "-G" in options else 2)
    assert sum(each["samples"] for each in lines_of(stored, "gather")) == listing["samples"]


@pytest.mark.parametrize("arch", [75, 90, 120])
def test_the_compilers_division_routine_is_charged_to_the_line_that_divides(
    tmp_path, source_path, arch
):
    cubin = compile_cubin(SOURCE, source_path, arch=arch)
    inside = sample(cubin, "divide", offset_of(cubin, "divide", "RET"), 9)
    (line,) = lines_of(capture_of(tmp_path, [cubin], [inside]), "divide")
    assert (line["line"], line["samples"]) == (DIVIDE_LINE, 9)


def test_a_draining_warp_is_charged_to_its_exit_and_not_to_the_code_that_follows(tmp_path, cubin):
    after = offset_of(cubin, "gather", "EXIT") + 16
    samples = [sample(cubin, "gather", after, 9, "drain"), sample(cubin, "gather", after, 1)]
    stored = capture_of(tmp_path, [cubin], samples)
    lines = [(each["line"], each["stall"]) for each in lines_of(stored, "gather")]
    assert lines == [(13, "drain"), (SPIN_LINE, "wait")]
    (listing,) = listings(stored, ["gather"])
    assert [each["sass"] for each in listing["instructions"] if each["samples"] == 9] == ["EXIT"]


def test_a_routine_called_from_two_lines_is_charged_to_neither(tmp_path):
    source = SOURCE.replace("values[0] = quotient;", "values[0] = quotient / values[3];")
    cubin = compile_cubin(source, "two.cu")
    samples = [sample(cubin, "divide", at, 9) for at in (0, offset_of(cubin, "divide", "RET"))]
    assert [
        each["line"] for each in lines_of(capture_of(tmp_path, [cubin], samples), "divide")
    ] == [14]


def test_a_device_function_sampled_under_its_own_symbol_gets_its_own_lines(tmp_path, cubin):
    spin = Cubin(cubin).functions["$gather$_Z4spinfi"]
    sine = sample(cubin, spin.symbol, offset_of(cubin, "gather", "MUFU") - spin.start, 5)
    stored = capture_of(tmp_path, [cubin], [sine])
    assert [each["line"] for each in lines_of(stored, spin.symbol)] == [SPIN_LINE]
    (listing,) = listings(stored, [spin.symbol])
    assert [each["sass"][:4] for each in listing["instructions"] if each["samples"]] == ["MUFU"]


@pytest.mark.parametrize(
    "library",
    [
        "/usr/local/cuda/targets/x86_64-linux/include/sm_30_intrinsics.hpp",
        "/opt/cuda-12.4/include/cuda_fp16.hpp",
        "/usr/local/cuda/include/cub/block/block_reduce.cuh",
        "/usr/include/c++/12/cmath",
        "/env/lib/python3.12/site-packages/torch/include/c10/util/Half.h",
        "/env/lib/python3.12/site-packages/triton/language/standard.py",
        "/src/triton/python/triton/language/extra/cuda/libdevice.py",
        "/env/lib/python3.12/site-packages/torch/_inductor/runtime/triton_helpers.py",
    ],
)
@pytest.mark.parametrize(
    "own",
    [
        "/home/me/cuda/include/tiles.cuh",
        "/usr/local/lib/python3.12/dist-packages/mine/attention.py",
    ],
)
def test_an_instruction_belongs_to_the_users_innermost_line(library, own):
    frames = tuple(
        Frame(CompiledFile(path, 0, 0), line)
        for line, path in enumerate([library, own, own, library], 1)
    )
    assert own_frame(frames).line == 2


def test_a_kernel_that_is_all_library_code_is_not_charged_to_intrinsics():
    paths = ["sm_30_intrinsics.hpp", "cub/warp/warp_reduce.cuh", "cub/device/dispatch.cuh"]
    frames = (Frame(CompiledFile(f"/usr/local/cuda/include/{path}", 0, 0), 1) for path in paths)
    assert own_frame(tuple(frames)).file.path.endswith("warp_reduce.cuh")


def test_frames_keep_the_library_line_that_attribution_passes_over(tmp_path):
    header = "/usr/local/cuda/include/cub/fetch.cuh"
    head, _, body = SOURCE.partition("}\n")
    cubin = compile_cubin(f'#line 1 "{header}"\n{head}}}\n#line 4 "/app/k.cu"\n{body}', "k.cu")
    load = sample(cubin, "gather", offset_of(cubin, "gather", "LDG"), 3)
    (listing,) = listings(capture_of(tmp_path, [cubin], [load]), ["gather"], disassemble=False)
    (instruction,) = listing["instructions"]
    assert instruction["frames"] == [{"file": header, "line": 2}, {"file": "/app/k.cu", "line": 10}]
    assert (instruction["file"], instruction["line"]) == ("/app/k.cu", 10)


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


def test_a_line_table_far_longer_than_its_code_is_refused(tmp_path, cubin):
    parsed = Cubin(cubin)
    table, image = parsed.section(parsed.line_section), bytearray(cubin)
    # The last sequence goes on, with a million more rows at its last offset.
    long = table[4:-3] + b"\x01" * 1_000_000 + table[-3:]
    (headers,) = struct.unpack_from("<Q", cubin, 40)
    struct.pack_into(
        "<QQ", image, headers + 64 * parsed.line_section + 24, len(image), 4 + len(long)
    )
    image = bytes(image + struct.pack("<I", len(long)) + long)
    samples, cautions = [sample(image, name, 0, 1) for name in ("gather", "divide")], []
    lines_by_kernel(capture_of(tmp_path, [image], samples), cautions)
    assert "too long for its code" in cautions[0]


def test_no_damage_to_a_cubin_raises_or_loses_a_sample(tmp_path, cubin):
    chance, parsed = random.Random(1), Cubin(cubin)
    table = parsed.section(parsed.line_section)
    (headers,) = struct.unpack_from("<Q", cubin, 40)
    regions = [(4, 64), (64, cubin.index(table)), (headers, len(cubin))]
    regions += [(cubin.index(table), cubin.index(table) + len(table))] * 2
    damaged = set()
    while len(damaged) < 400:
        image = bytearray(cubin)
        for _ in range(chance.choice([1, 3, 10])):
            value = chance.choice([0, 0x80, 0xFF, chance.randrange(256)])
            image[chance.randrange(*chance.choice(regions))] = value
        damaged.add(bytes(image))
    places = [("gather", 0x50), ("gather", 0x140), ("divide", 0x400)]
    samples = [sample(image, *place, 1) for image in damaged for place in places]
    stored = capture_of(tmp_path, damaged, samples)
    cautions = []
    assert 0 < sum(each["samples"] for each in lines_by_kernel(stored, cautions)["gather"]) < 800
    assert cautions
    assert sum(each["samples"] for each in listings(stored, ["gather", "divide"], False)) == 1200
