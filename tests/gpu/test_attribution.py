"""Ranges, calls and lines in the programs that people run."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import planted

TRANSFORMER = [sys.executable, planted.PROGRAMS / "transformer.py"]
AFTER_WARM_UP = ["--capture-range", "cuda-profiler-api"]
LEADING = 24


def by_path(result):
    return {"/".join(each["path"]): each for each in result.summary["ranges"]}


def assert_hot_line_is_first(machine, result, kernel, source, marker):
    lines = source.read_text().splitlines()
    (hot,) = (number for number, text in enumerate(lines, 1) if text.endswith(marker))
    (found,) = (each for each in result.summary["kernels"] if kernel in each["name"])
    first = found["lines"][0]
    print(f"{first['samples']} of {found['samples']} samples on {source.name}:{hot}")
    assert (Path(first["file"]).name, first["line"]) == (source.name, hot)
    assert first["inst_executed"] > 0
    listing = machine.gpufl("report", result.path, "--kernel", kernel).ok().out
    assert marker in listing
    assert "EXIT" in machine.gpufl("report", result.path, "--kernel", kernel, "--top", 0).out


def test_the_hot_line_of_a_cuda_kernel_comes_first(machine):
    program = machine.folder / "planted"
    subprocess.run(
        ["nvcc", "-O3", "-lineinfo", "-arch=native", planted.SOURCE, "-o", program], check=True
    )
    result = machine.launch([program, "memory_latency"], "--pass", "all").whole()
    assert_hot_line_is_first(
        machine, result, "sum_linked_nodes", planted.SOURCE, "hot: memory_latency"
    )
    assert "cudaLaunchKernel" in result.capture.host_calls["name"].to_pylist()


def test_the_hot_line_of_a_triton_kernel_comes_first(machine):
    source = planted.PROGRAMS / "planted_triton.py"
    result = machine.launch([sys.executable, source], "--pass", "all").whole()
    assert_hot_line_is_first(machine, result, "settle", source, "hot: triton")


@pytest.mark.parametrize("flags", [[], ["--compile"]], ids=["eager", "compiled"])
def test_a_training_step_shows_its_three_largest_costs_on_the_first_screen(machine, flags):
    result = machine.launch([*TRANSFORMER, *flags], "--pass", "all", *AFTER_WARM_UP)
    summary, ranges = result.whole().summary, by_path(result)
    screen = machine.gpufl("report", result.path).ok().out.splitlines()[:LEADING]
    print(*screen, sep="\n")
    for site in summary["call_sites"][:3]:
        assert any(line.startswith(f"{site['short_file']}:{site['line']} ") for line in screen)
    parts = [ranges[f"step/{part}"]["launches"] for part in ("forward", "backward", "optimizer")]
    assert min(parts) > 0
    assert sum(parts) == ranges["step"]["launches"] == result.capture.kernels.num_rows


def test_emit_nvtx_gives_each_operator_its_kernels_also_after_a_warm_up(machine):
    result = machine.python("""
        import torch
        tensor = torch.rand(1 << 16, device="cuda")
        tensor.sort(); tensor.cumsum(0); tensor.sin_()  # CUB calls NVTX
        with gpufl.capture("kernel", OUT), torch.autograd.profiler.emit_nvtx():
            for _ in range(3):
                with torch.cuda.nvtx.range("step"):
                    tensor.sin_(); tensor.cos_()
    """).whole()
    found = {path: each["launches"] for path, each in by_path(result).items()}
    assert found == {"step": 6, "step/aten::sin_": 3, "step/aten::cos_": 3}
    assert "NVTX" not in result.err + result.warnings


def test_times_are_nanoseconds_after_torch_profiler_and_late_nvtx_is_named(machine):
    result = machine.python("""
        import torch
        tensor = torch.ones(8, device="cuda")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            with torch.cuda.nvtx.range("early"):
                tensor.cos_()
        with gpufl.capture("kernel", OUT), gpufl.range("timed"):
            say(time.time_ns()); launch("k", ms=50)
    """).whole()
    (kernel,) = result.capture.kernels.to_pylist()
    assert 0 < kernel["start_ns"] - int(result.out) < 5e9
    assert by_path(result)["timed"]["gpu_ns"] == pytest.approx(50e6, rel=0.02)
    assert "NVTX ranges of libtorch_python.so" in result.err


def test_occupancy_and_nvrtc_lines_agree_with_the_driver_and_the_source(machine):
    source = machine.folder / "scale.cu"
    source.write_text(
        'extern "C" __global__ void scale(float* x) {\n'
        "  float v = x[threadIdx.x];\n"
        "  for (int i = 0; i < 20000; ++i) v = __sinf(v) * 1.5f;\n"
        "  x[threadIdx.x] = v;\n}\n"
    )
    result = machine.python("""
        from cuda.bindings import nvrtc
        start()
        program = nvrtc.nvrtcCreateProgram(open("scale.cu", "rb").read(),
                                           os.path.abspath("scale.cu").encode(), 0, [], [])[1]
        major, minor = ctypes.c_int(), ctypes.c_int()
        call("cuDeviceComputeCapability", byref(major), byref(minor), 0)
        flags = [b"-lineinfo", b"-arch=sm_%d%d" % (major.value, minor.value)]
        nvrtc.nvrtcCompileProgram(program, 2, flags)
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        module, kernel, memory, blocks = c_void_p(), c_void_p(), c_void_p(), ctypes.c_int()
        call("cuModuleLoadData", byref(module), bytes(cubin))
        call("cuModuleGetFunction", byref(kernel), module, b"scale")
        call("cuMemAlloc_v2", byref(memory), c_size_t(4096))
        arguments = (c_void_p * 1)(ctypes.addressof(memory))
        with gpufl.capture("kernel,pcsampling", OUT):
            call("cuLaunchKernel", kernel, 4096, 1, 1, 96, 1, 1, 20000, None, arguments, None)
        call("cuOccupancyMaxActiveBlocksPerMultiprocessor", byref(blocks), kernel, 96,
             c_size_t(20000))
        say(blocks.value)
    """).whole()
    (kernel,) = result.summary["kernels"]
    assert kernel["occupancy"]["blocks_per_sm"] == int(result.out)
    assert kernel["occupancy"]["limiter"] == "shared_memory"
    assert (kernel["lines"][0]["file"], kernel["lines"][0]["line"]) == (str(source), 3)


def test_names_stay_true_after_a_reset_through_the_runtime(machine):
    source, program = machine.folder / "reset.cu", machine.folder / "reset"
    source.write_text("""
        __global__ void a() {}
        __global__ void b() {}
        int main() { a<<<1, 1>>>(); cudaDeviceReset(); b<<<1, 1>>>(); cudaDeviceSynchronize(); }
    """)
    subprocess.run(["nvcc", "-arch=native", source, "-o", program], check=True)
    assert machine.launch([program]).whole().column("launches") == {"a()": 1, "b()": 1}
