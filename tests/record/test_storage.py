"""Slow and full disks, the limits on size and memory, and the cubins stored within them."""

import shlex

import pytest
from support.machine import ONE_KERNEL

from gpufl.format.cubins import StoredCubins, read_cubin
from gpufl.record import native


@pytest.fixture
def disk(fakes):
    return {"LD_PRELOAD": fakes / "disk" / "libdisk.so", "FAKE_STALL": "stall"}


@pytest.mark.skip_sanitized(reason="it measures memory")
@pytest.mark.parametrize(
    ("options", "cap_mib", "launches"), [((), 256, 4e6), (("--max-memory", "32M"), 32, 1e6)]
)
def test_a_stalled_disk_costs_counted_records_and_bounded_memory(
    machine, disk, options, cap_mib, launches
):
    program = f"""
        start(); replay = graph(*["k"] * 1000); before = resident_mib()
        open("stall", "w").close()
        replay({int(launches) // 1000}); sync(); time.sleep(0.3)
        say(resident_mib() - before)
        os.remove("stall")
    """
    result = machine.launch(program, "-q", *options, **disk).ok()
    assert float(result.out) < cap_mib
    assert 0 < result.process["dropped"] == launches - result.column("launches")["k"]
    assert not result.summary["complete"]


def test_a_disk_that_never_answers_holds_up_neither_the_job_nor_its_exit(machine, disk):
    program = "start(); open('stall', 'w').close(); launch('k', 500); sync(); say('done')"
    result = machine.launch(program, "--no-stacks", **disk).ok()  # Samples would vary the count.
    assert (result.out, result.process["end"]) == ("done\n", "unfinished")
    assert "too slow to take the last 1002 records" in result.warnings


@pytest.mark.parametrize("passes", ["kernel", "kernel,pcsampling"])
def test_a_full_disk_ends_the_recording_at_once_and_not_the_job(machine, disk, passes):
    program = """
        start(); graph(*["k"] * 100)(1000); sync()
        while ctypes.CDLL("libcupti.so.13").fake_traces_kernels():
            time.sleep(0.01)
        launch("k"); sync(); say("done")
    """
    result = machine.launch(
        program, "--pass", passes, "--no-isolate", FAKE_DISK_BYTES=400_000, **disk
    ).ok()
    assert result.out == "done\n"
    assert 0 < result.column("launches")["k"] < 100_000
    assert result.process["stopped_early"]
    assert result.warnings.count("No space left on device") == 1


def test_capture_warns_when_it_reaches_max_size(machine):
    result = machine.python("""
        with gpufl.capture(output=OUT, max_size="64K"):
            start(); launch("k", 10_000)
    """).ok()
    assert "size_limit" in result.err
    assert not result.summary["complete"]


def test_keep_last_leaves_a_small_capture_whole_in_every_pass(machine):
    result = machine.launch(
        ONE_KERNEL, "--pass", "all", "--no-isolate", "--max-size", "1M", "--keep-last"
    ).whole()
    assert result.column("launches") == result.column("sass_launches") == {"k": 1}


def test_names_stay_within_their_share_of_the_memory_cap(machine):
    program = "start(); [launch(f'k{n}' + 'x' * 100_000) for n in range(30)]"
    result = machine.launch(program, "-q", "--max-memory", "32M").ok()
    assert result.column("launches")["(too many names)"] == 10
    assert not result.summary["complete"]


@pytest.mark.parametrize(
    ("size", "count"), [("70000", 70_000), ("1.5m", 3 << 19), ("2GiB", 2 << 30), ("1 MB", 10**6)]
)
def test_sizes_take_the_usual_units(machine, size, count):
    assert machine.launch(ONE_KERNEL, "--max-size", size).process["options"]["max_size"] == count


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--max-size lots", "such as 500M"),
        ("--max-size 10K", "64 KiB or more"),
        ("--max-memory 1M", "32 MiB or more"),
        ("--keep-last", "Give that too"),
        ("--hang-after=-1", "0 for never"),
        ("--hang-after nan", "0 for never"),
        ("--pass sass --skip-kernel (", "--skip-kernel '('"),
    ],
)
def test_a_bad_limit_is_refused_before_anything_runs(machine, options, words):
    assert words in machine.launch(["echo", "ran"], *options.split()).refused().err


def test_a_stalled_disk_does_not_hold_up_cuda_profiler_stop(machine, disk):
    program = """
        start(); open("stall", "w").close(); began = time.monotonic()
        for _ in range(10):
            call("cuProfilerStart"); launch("k"); sync(); call("cuProfilerStop")
        say(time.monotonic() - began < 10); os.remove("stall")
    """
    result = machine.launch(program, "--capture-range", "cuda-profiler-api", **disk).whole()
    assert (result.out, result.column("launches")) == ("True\n", {"k": 10})


@pytest.mark.parametrize("stacks", [False, True])
def test_discarded_calls_are_counted_apart_from_discarded_kernels(machine, stacks):
    program = "start(); [(launch('k', 2000), sync(), time.sleep(0.02)) for _ in range(10)]"
    options = ["-q", "--max-size", "128K", "--keep-last", *([] if stacks else ["--no-stacks"])]
    result = machine.launch(program, *options).ok()
    assert 0 < result.process["dropped"] == 20_000 - result.column("launches")["k"]
    lost_calls = 20_011 - result.capture.host_calls.num_rows
    lost_samples = result.process["dropped_host_records"] - lost_calls
    assert lost_calls > 0
    assert 0 < lost_samples < 1000 if stacks else lost_samples == 0
    assert (result.capture.host_samples.num_rows > 0) == stacks


UNLOAD_FOUR = """
    start(); open("stall", "w").close()
    for name in "abcd":
        launch(name, ms=5); sync(); unload(name)
    os.remove("stall")
"""


def stored(result):
    images = [read_cubin(file) for file in (result.path / "cubins").iterdir()]
    return {name for name in "abcdk" for image in images if f".text.{name}\0".encode() in image}


def test_a_cubin_that_is_unloaded_before_its_turn_is_stored_intact(machine, disk):
    result = machine.launch(UNLOAD_FOUR, "--pass", "pcsampling", **disk).whole()
    assert (stored(result), result.warnings) == (set("abcd"), "")


def test_unloaded_cubins_stay_within_the_memory_cap(machine, disk):
    options = ["--pass", "pcsampling", "--max-memory", "32M"]
    result = machine.launch(UNLOAD_FOUR, *options, FAKE_CUBIN_BYTES=3 << 20, **disk).whole()
    assert 0 < len(stored(result)) <= 2  # One was being written, and one fits in 4 MiB.
    assert "they would pass the memory cap" in result.warnings
    assert set(result.column("samples")) == set("abcd")


@pytest.mark.parametrize("cubin_kib", [100, 400])  # The larger ones are compressed to the same.
def test_cubins_count_towards_max_size(machine, cubin_kib):
    program = "start(); [launch(name, ms=5) for name in 'abcd']; sync()"
    options = ["--pass", "pcsampling", "--max-size", "1M"]
    result = machine.launch(program, *options, FAKE_CUBIN_BYTES=cubin_kib << 10).whole()
    assert stored(result) == set("ab")
    assert "a quarter of --max-size" in result.warnings


def test_a_full_disk_leaves_no_half_written_cubin(machine, disk):
    faults = {"FAKE_CUBIN_BYTES": 1 << 20, "FAKE_DISK_BYTES": 200_000, **disk}
    result = machine.launch(ONE_KERNEL, "--pass", "sass", **faults).ok()
    assert list((result.path / "cubins").iterdir()) == []
    assert "No space left on device" in result.warnings


def test_a_checksum_that_fails_costs_only_the_cubin(machine):
    result = machine.launch(ONE_KERNEL, "--pass", "sass", FAKE_FAIL="cuptiGetCubinCrc=1").whole()
    assert result.column("sass_launches") == {"k": 1}
    assert "their cubins were not stored" in result.warnings


LARGE = {"FAKE_CUBIN_BYTES": 1 << 20}
INJECTED = {"CUDA_INJECTION64_PATH": native.library_path(), "GPUFL_PASSES": "sass"}


def only_cubin(capture):
    (file,) = (capture / "cubins").iterdir()
    image = StoredCubins([capture]).find(int(file.name[:8], 16), "k")
    assert b".text.k\0" in image
    assert len(image) > 1 << 20
    return file


@pytest.mark.parametrize("route", ["launcher", "capture()", "injection"])
def test_a_large_cubin_is_compressed(machine, route):
    if route == "launcher":
        capture = machine.launch(ONE_KERNEL, "--pass", "sass", **LARGE).whole().path
    elif route == "capture()":
        program = f"with gpufl.capture('sass', OUT): {ONE_KERNEL}"
        capture = machine.python(program, **LARGE).whole().path
    else:
        (capture := machine.new_path()).mkdir()
        machine.run(machine.program(ONE_KERNEL), GPUFL_OUTPUT=capture, **INJECTED, **LARGE).ok()
    file = only_cubin(capture)
    assert (file.suffix, file.stat().st_mode & 0o777) == (".zst", 0o600)
    assert file.stat().st_size < 300_000


def test_ranks_store_one_copy_of_a_large_cubin(machine):
    rank = shlex.join(map(str, machine.program(ONE_KERNEL)))
    command = ["sh", "-c", f"{rank} & {rank} & {rank} & wait"]
    result = machine.launch(command, "--pass", "sass", **LARGE).whole()
    assert result.column("sass_launches") == {"k": 3}
    assert only_cubin(result.path).suffix == ".zst"


def test_without_zstd_a_large_cubin_is_stored_plain(machine, tmp_path):
    (tmp_path / "libzstd.so.1").write_bytes(b"")  # The loader gives up at this file.
    libraries = f"{tmp_path}:{machine.environment()['LD_LIBRARY_PATH']}"
    (capture := machine.new_path()).mkdir()
    variables = {"GPUFL_OUTPUT": capture, "LD_LIBRARY_PATH": libraries, **INJECTED, **LARGE}
    machine.run(machine.program(ONE_KERNEL), **variables).ok()
    assert only_cubin(capture).suffix == ".cubin"
