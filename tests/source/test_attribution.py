import pytest
from support.compiled import (
    DIVIDE_LINE,
    SOURCE,
    capture_of,
    compile_cubin,
    lines_by_kernel,
    listings,
    offset_of,
    sample,
)

from gpufl.source.attribution import own_frame
from gpufl.source.line_table import CompiledFile, Frame


def lines_of(stored, name):
    return lines_by_kernel(stored).get(name)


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
