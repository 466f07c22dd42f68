"""Decoding the line table, and which line an instruction is charged to."""

import random
import struct

import pytest
from support.compiled import (
    DIVIDE_LINE,
    SOURCE,
    capture_of,
    compile_cubin,
    lines_by_kernel,
    listings,
    offset_of,
    printed,
    sample,
)

from gpufl.source.cubin import Cubin
from gpufl.source.line_table import CompiledFile, Frame, own_frame


def lines_of(stored, name):
    return lines_by_kernel(stored).get(name)


def sample_all(cubin, *symbols):
    code = ((symbol, each[0]) for symbol in symbols for each in printed(cubin)[symbol])
    return [sample(cubin, symbol, offset, 1 + offset % 7) for symbol, offset in code]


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


@pytest.mark.parametrize("arch", [75, 90, 120])
def test_the_compilers_division_routine_is_charged_to_the_line_that_divides(
    tmp_path, source_path, arch
):
    cubin = compile_cubin(SOURCE, source_path, arch=arch)
    inside = sample(cubin, "divide", offset_of(cubin, "divide", "RET"), 9)
    (line,) = lines_of(capture_of(tmp_path, [cubin], [inside]), "divide")
    assert (line["line"], line["samples"]) == (DIVIDE_LINE, 9)


def test_a_routine_called_from_two_lines_is_charged_to_neither(tmp_path):
    source = SOURCE.replace("values[0] = quotient;", "values[0] = quotient / values[3];")
    cubin = compile_cubin(source, "two.cu")
    samples = [sample(cubin, "divide", at, 9) for at in (0, offset_of(cubin, "divide", "RET"))]
    assert [
        each["line"] for each in lines_of(capture_of(tmp_path, [cubin], samples), "divide")
    ] == [14]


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
