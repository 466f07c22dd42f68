"""`report --line`, and the lines that `--kernel` shows."""

import json
import random

import pytest
from reporters.reading import Parsed
from support.machine import ROOT
from support.made_up import Process, write_job
from support.made_up_stacks import Frames, installed, launching, line
from support.timeline_rows import kernel

import gpufl
from gpufl.errors import UsageError
from gpufl.format.directory import read_directories
from gpufl.model.names.families import is_prebuilt
from gpufl.sections.summary import summarize


def rows(entries, *keys):
    return [tuple(each[key] for key in keys) for each in entries]


def test_a_line_has_all_the_work_beneath_it(decoder, report):
    folder = decoder({"options": {"ops": True}})
    found = gpufl.open(folder).summary(line="app/model.py:51")["line"]
    assert (
        json.loads(report(folder, "--line", "./model.py:51", "--format", "json"))["line"] == found
    )
    assert rows([found], "file", "line", "gpu_ns", "backward_ns") == [
        ("/app/model.py", 51, 400, 240)
    ]
    assert rows(found["source"], "line", "gpu_ns")[3:7] == [(49, 0), (50, 3560), (51, 400), (52, 0)]
    assert rows(found["callers"], "line", "gpu_ns") == [(60, 400)]
    assert [each["line"] for each in found["stack"]] == [30, 12, 60, 51]
    assert rows(found["callees"], "depth", "line", "gpu_ns") == [(1, 231, 400)]
    assert rows(found["modules"][2:4], "path", "gpu_ns") == [
        ("layers.0", 100),
        ("layers.0.mlp", 100),
    ]
    assert rows(found["operators"], "name", "gpu_ns") == [("aten::mm", 400)]
    assert rows(found["kernels"], "name", "launches") == [("gemm_backward", 4), ("gemm", 4)]


def test_a_frameworks_line_can_be_named_and_recursion_counts_once(decoder):
    found = gpufl.open(decoder()).summary(line="module.py:1750")["line"]
    assert (found["gpu_ns"], found["operators"]) == (3960, None)
    assert rows(found["callers"], "line", "gpu_ns") == [(12, 3960)]
    assert "no copy" in found["note"]


def test_callers_and_callees_look_past_decorators_and_the_frameworks_plumbing(tmp_path):
    wrapper = installed("hf/generic.py", 2, "can_return_tuple.<locals>.wrapper")
    start = [line("/t.py", 1), wrapper, installed("hf/net.py", 3)]
    linear = [installed("torch/module.py", 4), installed("torch/linear.py", 5)]
    process = launching(
        ([*start, *linear], "k", 7), ([*start[:2], installed("hf/utils.py", 6)], "k", 2)
    )
    capture = gpufl.open(write_job(tmp_path / "run", process))
    inner, outer = (capture.summary(line=each)["line"] for each in ("net.py:3", "t.py:1"))
    assert [rows(inner[key], "line") for key in ("callers", "callees")] == [[(1,)], [(5,)]]
    assert rows(outer["callees"], "depth", "line") == [(1, 3), (1, 6)]
    assert rows(outer["innermost_lines"], "short_file", "gpu_ns") == [
        ("net.py", 7),
        ("hf/utils.py", 2),
    ]


def test_a_line_with_only_waits_can_be_named(decoder):
    found = gpufl.open(decoder()).summary(line="train.py:15")["line"]
    assert (found["syncs"], found["kernels"]) == (2, [])


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_every_format_shows_the_line_with_its_source_as_text(decoder, report, form):
    printed = report(decoder(), "--line", "model.py:42", "--format", form)
    text = Parsed(printed).text if form == "html" else printed
    text = text.partition("/app/model.py:42")[2].partition("Nothing repeats")[0].replace(r"\|", "|")
    for part in ("> 42", r"# [b]`|<i>\x1b[2J", "model.py:50", "layers.*.attn", "direct_copy"):
        assert part in text
    assert "gemm" not in text


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("model.py", "takes FILE:LINE"),
        ("model.py:4x", "takes FILE:LINE"),
        ("odel.py:41", "no stack has a file odel.py. The nearest names: model.py"),
        ("zzz:1", "The files with the most GPU time: model.py, train.py."),
        ("model.py:44", "The nearest lines that have some: model.py:42, model.py:41, model.py:50"),
    ],
)
def test_a_line_that_is_not_there_gets_the_nearest(decoder, report, given, message):
    assert message in report(decoder(), "--line", given, status=2)


def test_a_line_is_found_however_its_path_is_spelled(tmp_path):
    # Python keeps the dots of `python ./train.py` and of `sys.path.append("..")`.
    files = ["/app/./train.py", "/app/tests/../net/model.py", "/app/old/model.py"]
    launches = (([line(file, 7)], "k", 5) for file in files)
    capture = gpufl.open(write_job(tmp_path / "run", launching(*launches)))
    spellings = {
        files[0]: ["/app/train.py", "app/train.py", "./train.py", "net/../train.py"],
        files[1]: ["/app/net/model.py", "net//model.py", "../net/model.py", "~/copy/net/model.py"],
        files[2]: ["/home/me/copy/old/model.py"],
    }
    for file, each in spellings.items():
        assert {capture.summary(line=f"{end}:7")["line"]["file"] for end in each} == {file}
    for other in ("/app/new/model.py", "copy/old/model.py", ".."):
        with pytest.raises(UsageError, match="no stack has a file"):
            capture.summary(line=f"{other}:7")


def test_an_ambiguous_line_gets_the_choices(tmp_path, report):
    stacks = [line("/app/utils.py", 7)], [installed("hf/utils.py", 7)], [line("/app/utils.py", 8)]
    folder = write_job(tmp_path / "run", launching(*((each, "k", 5) for each in stacks)))
    assert "app/utils.py:7, hf/utils.py:7" in report(folder, "--line", "utils.py:7", status=2)
    assert "site-packages/hf/utils.py:7" in report(folder, "--line", "hf/utils.py:7")
    assert "/app/utils.py:8" in report(folder, "--line", "utils.py:8")


def test_a_line_obeys_the_filters(decoder, report):
    folder = decoder({"rank": 0}, {"rank": 1})
    capture = gpufl.open(folder)
    assert capture.summary(line="model.py:41")["line"]["gpu_ns"] == 3600
    assert capture.summary(line="train.py:15")["line"]["syncs"] == 4
    assert capture.summary(line="model.py:41", ranks=[1], end_ns=300)["line"]["gpu_ns"] == 300
    assert "within the filters" in report(
        folder, "--line", "model.py:42", "--to", "300ns", status=2
    )


def test_a_line_needs_stacks(tmp_path, report):
    folder = write_job(tmp_path / "run", Process(kernels=[kernel(1, 2)]))
    assert "--line needs stacks" in report(folder, "--line", "a.py:1", status=2)


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_kernel_shows_its_lines_even_without_samples(decoder, report, form):
    printed = report(decoder(), "--kernel", "direct_copy|gemm_b", "--format", form)
    _, copies, product = printed.split("Lines that launched")
    assert copies.index("model.py:41") < copies.index("50.6%") < copies.index("model.py:42")
    assert product.index("model.py:51") < product.index("modeling.py:231")
    assert "--pass all" in product


def test_what_a_compiler_fused_is_shown(tmp_path, report):
    fused = {"kind": "compiled", "name": "add, relu", "detail": "fused with net.py:9"}
    folder = write_job(
        tmp_path / "run", launching(([line("/net.py", 7), fused], "triton_poi_0", 5))
    )
    assert "fused with net.py:9" in report(folder, "--line", "net.py:7")
    assert "add, relu; fused with net.py:9" in report(folder, "--kernel", "triton")


def test_an_operation_with_only_idle_time_is_not_listed(tmp_path):
    frames = Frames()
    add, loop = (
        frames.site(line("/net.py", 7), {"kind": "compiled", "name": name})
        for name in ("add", "while")
    )
    # The gap is charged to the replay, and the replay's work to the line that captured it.
    calls = [("cudaLaunchKernel", 1, 1, 0), ("cudaGraphLaunch", 3 * 10**6, 3, loop)]
    process = frames.process(
        kernels=[kernel(n * 10**6 + 9, n * 10**6 + 99, "k", n or 1, call_site=add) for n in (0, 3)],
        host_calls=[
            {"name": name, "start_ns": at, "end_ns": at + 5, "correlation_id": n, "call_site": site}
            for name, at, n, site in calls
        ],
    )
    found = gpufl.open(write_job(tmp_path / "run", process)).summary(line="net.py:7")["line"]
    assert rows(found["compiled"], "name") == [("add",)]


def test_the_kernels_of_a_real_model_are_known_to_be_prebuilt_and_the_users_are_not():
    def names(*captures):
        paths = (ROOT / "tests/recorded" / each for each in captures)
        summaries = (summarize(read_directories([each]), details=False) for each in paths)
        return [kernel["name"] for each in summaries for kernel in each["kernels"]]

    xla = ["loop_add_fusion_3", "input_reduce_fusion", "gemm_fusion_dot_1", "wrapped_transpose"]
    supplied = [
        *names("transformer", "transformer-compiled"),
        *xla,
        "triton_softmax_2",
        "ncclDevKernel_AllReduce",
    ]
    assert [name for name in supplied if not is_prebuilt(name)] == []
    own = [*names("planted-spills"), "gemm_kernel", "fusion_kernel", "ampere_gemm"]
    own += ["void cutlass::Kernel<MyGemm>(Params)", "loop_unrolled(float*)", "gemv::naive(float*)"]
    assert [name for name in own if is_prebuilt(name)] == []


def test_nonsense_in_the_frames_and_a_very_deep_stack_are_reported_whole(tmp_path, report):
    rng, count = random.Random(2), 20_000
    kinds = ["python", "module", "backward", "operator", "compiled", "native", "source", "new"]
    texts = ["", ".", "A.", "A..1", "A" + ".b" * 500, "/", "<string>", "-x.py", "é\n:1", "/a.py"]
    frames = {
        "frame_id": list(range(1, count + 1)),
        "parent_id": list(range(count)),
        "kind": ["python", *rng.choices(kinds, k=count - 1)],
        "file": ["/a.py", *rng.choices(texts, k=count - 1)],
        "line": [1, *rng.choices([0, 1, 2**31 - 1, 2**32 - 1], k=count - 1)],
        **{name: rng.choices(texts, k=count) for name in ("name", "detail")},
    }
    kernels = [kernel(n, n + 1, call_site=rng.randrange(1, count)) for n in range(50)]
    folder = write_job(tmp_path / "run", Process(kernels=kernels, frames=frames))
    found = gpufl.open(folder).summary(line="a.py:1")
    assert sum(each["gpu_ns"] for each in found["call_sites"]) == found["line"]["gpu_ns"] == 50
    assert "Your lines: 50 ns" in report(folder)
    assert "Callees" in report(folder, "--line", "a.py:1", "--format", "markdown")
