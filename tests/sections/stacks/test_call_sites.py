"""GPU time by line, from the top down and by module, and how the report leads to it."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest
from support.made_up import Process, write_job
from support.made_up_stacks import Frames, backward, installed, launching, line, module
from support.timeline_rows import call, filtered, kernel, marked, span, stored, summary

import gpufl
from gpufl.cli import closing_summary
from gpufl.format import directory
from gpufl.model import blocks
from gpufl.sections.stacks.modules import folded
from gpufl.sections.summary import summarize

COSTS = ("launches", "gpu_ns", "backward_ns", "syncs")


def rows(entries, *keys):
    return [tuple(each[key] for key in keys) for each in entries]


def test_work_belongs_to_the_users_innermost_line(decoder):
    found = gpufl.open(decoder()).summary()
    assert rows(found["call_sites"], "file", "line", "function", *COSTS) == [
        ("/app/model.py", 41, "Attn.forward", 4, 1800, 0, 0),
        ("/app/model.py", 42, "Attn.forward", 4, 1760, 0, 0),
        ("/app/model.py", 51, "f", 8, 400, 240, 0),
        ("/app/train.py", 15, "train", 0, 0, 0, 2),
    ]
    assert rows([found["outside_call_sites"]], *COSTS) == [(1, 40, 0, 0)]
    first, _, third, last = found["call_sites"]
    assert (first["text"], first["library_lines"]) == ("k = cache[0].contiguous()", [])
    assert (third["kernel"], last["kernel"]) == ("gemm_backward", None)
    assert rows(third["library_lines"], "short_file", "line", "gpu_ns") == [
        ("modeling.py", 231, 400)
    ]


def test_a_capture_without_stacks_has_null_for_all_of_this(tmp_path):
    found = summary(tmp_path, kernels=[kernel(1, 2)])
    keys = ("call_sites", "outside_call_sites", "call_tree", "modules", "line")
    assert [found[key] for key in keys] + [found["kernels"][0]["call_sites"]] == [None] * 6


def test_waits_that_were_not_recorded_are_null(decoder, report):
    folder = decoder({"options": {"host_calls": False}})
    found = gpufl.open(folder).summary(line="model.py:41")
    costs = (*found["call_sites"], *found["call_tree"], *found["modules"], found["line"])
    assert {each["syncs"] for each in costs} == {None}
    assert "model.py:41" in report(folder)


def test_copies_and_own_time_count_and_filters_apply(tmp_path):
    frames = Frames()
    one, two, wait = (frames.site(line("/a.py", number)) for number in (1, 2, 3))
    process = frames.process(
        kernels=[kernel(0, 100, "a", 1, call_site=one), kernel(40, 130, "b", 2, call_site=two)],
        memcpys=[span(200, 220, kind="HtoD", correlation_id=3, call_site=two)],
        memsets=[span(300, 305, correlation_id=4, call_site=one)],
        host_calls=[
            *(call(10 * number - 10, number) for number in (1, 2, 3, 4)),
            {**call(250, 5, name="cudaDeviceSynchronize"), "call_site": wait},
            {**call(251, 6, name="cudaGraphLaunch"), "call_site": wait},
        ],
        ranges=[marked(5, 25, "inner", 1)],
    )
    capture = stored(tmp_path, process)

    def costs(**selection):
        sites = filtered(capture, **selection)["call_sites"]
        return rows(sites, "line", "launches", "gpu_ns", "syncs")

    assert costs() == [(1, 1, 105, 0), (2, 1, 50, 0), (3, 0, 0, 1)]
    assert costs(range="inner") == [(2, 1, 50, 0)]
    assert costs(start_ns=90, end_ns=210) == [(2, 1, 40, 0), (1, 1, 10, 0)]


def test_ranks_add_up_and_one_without_stacks_has_no_line(tmp_path):
    a, b = line("/a.py", 1), line("/b.py", 2)
    capture = stored(
        tmp_path,
        launching(([a], "k", 1), ([b], "k", 20), rank=0),
        launching(([b], "k", 300), rank=1),
        Process(kernels=[kernel(0, 4000)], rank=2),
        Process(passes=("pcsampling",), rank=0, run=1),
    )
    whole = summarize(capture)
    assert rows(whole["call_sites"], "line", "gpu_ns") == [(2, 320), (1, 1)]
    assert whole["outside_call_sites"]["gpu_ns"] == 4000
    assert rows(filtered(capture, ranks=[1])["call_sites"], "line", "gpu_ns") == [(2, 300)]
    assert filtered(capture, ranks=[2])["call_sites"] is None


def test_random_stacks_agree_with_a_plain_count_however_they_are_read(tmp_path, monkeypatch):
    rng, by_line, by_module, processes = random.Random(5), Counter(), Counter(), []
    choices = [line("/a.py", 1), line("/a.py", 2), installed("x/y.py", 3), backward()]
    choices += [installed("torch/z.py", 4)]
    choices += [module(name, "T") for name in ("A", "A.b", "A.b.0.c", "A.d", "B", "B.b", "C")]
    for rank in range(6):
        stacks = (rng.choices(choices, k=rng.randrange(9)) for _ in range(80))
        launches = [(stack, rng.choice("kl"), rng.randrange(1, 999)) for stack in stacks]
        processes.append(launching(*launches, rank=rank))
        for stack, _, ns in launches:
            lines = [each["line"] for each in stack if "line" in each]
            by_line[([n for n in lines if n < 3] or [n for n in lines if n < 4] or [0])[-1]] += ns
            names = [each["name"].split(".") for each in stack if each["kind"] == "module"]
            for root, *path in {each[0]: each for each in names}.values():
                by_module.update({(root, ".".join(path[:n])): ns for n in range(len(path) + 1)})
    folder = write_job(tmp_path / "job", *processes)
    found = gpufl.open(folder).summary()
    assert found["outside_call_sites"]["gpu_ns"] == by_line.pop(0)
    assert rows(found["call_sites"], "line", "gpu_ns") == by_line.most_common()
    assert {(m["root"], m["path"]): m["gpu_ns"] for m in found["modules"]} == by_module
    launched = (each["gpu_ns"] for one in found["kernels"] for each in one["call_sites"])
    assert sum(launched) == by_line.total()

    monkeypatch.setattr(blocks, "BLOCK_ROWS", 32)
    monkeypatch.setattr(directory, "_WORTH_WORKERS_BYTES", 0)
    on_disk = directory.read_directories([folder], in_workers=True)
    assert not any(file.tables for file in on_disk.files)
    assert summarize(on_disk) == found


def test_modules_have_their_paths_and_their_childrens_time(decoder):
    modules = gpufl.open(decoder()).summary()["modules"]
    assert rows(modules[:5], "root", "path", "type", "gpu_ns", "backward_ns") == [
        ("Decoder", "", "Decoder", 3960, 240),
        ("Decoder", "layers", None, 3960, 240),
        ("Decoder", "layers.0", "Block", 990, 60),
        ("Decoder", "layers.0.attn", "Attn", 890, 0),
        ("Decoder", "layers.0.mlp", "MLP", 100, 60),
    ]
    assert len(modules) == 14


def test_only_layers_of_one_type_are_folded(tmp_path):
    types = {"s.0": "Conv", "s.1": "Norm", "s.2": "Conv", "s.0.w": "W", "s.2.w": "W", "fc1": "L"}
    launches = [([module(f"N.{path}", kind)], "k", 10) for path, kind in types.items()]
    groups = folded(summary(tmp_path, launching(*launches))["modules"])
    assert [(e.depth, e.label, len(e.members), e.cost["gpu_ns"]) for e in groups] == [
        (1, "N", 1, 60),
        (2, "s.*", 2, 40),
        (3, "s.*.w", 2, 20),
        (2, "fc1", 1, 10),
        (2, "s.1", 1, 10),
    ]


def test_the_tree_folds_chains_and_frameworks_and_drops_small_branches(tmp_path):
    start = [line("/a.py", 1), *[line("/a.py", 2)] * 1000, installed("x/train.py", 3)]
    layer = [
        *start,
        installed("x/net.py", 4),
        installed("torch/m.py", 5),
        installed("x/wrap.py", 6),
    ]
    process = launching(
        ([*layer, installed("x/net.py", 7)], "k", 500),
        (
            [*layer, installed("x/net.py", 8), installed("x/net.py", 9), installed("x/f.py", 10)],
            "k",
            300,
        ),
        ([*start, installed("x/step.py", 11)], "k", 199),
        ([*start, installed("x/log.py", 12)], "k", 1),
    )
    assert rows(summary(tmp_path, process)["call_tree"], "depth", "line", "gpu_ns") == [
        (1, 2, 1000),
        (2, 4, 800),
        (3, 7, 500),
        (3, 8, 300),
        (4, 10, 300),
        (2, 11, 199),
    ]


def test_the_first_screen_leads_to_the_lines(decoder, report):
    printed = report(decoder())
    screen = printed.partition("\nCommand")[0].splitlines()
    assert "Look closer with `gpufl report run --line model.py:41`" in printed
    assert "Next: gpufl report run --line model.py:41" in screen
    first, second = (each.split() for each in screen if "contiguous()" in each)
    assert first[:4] == ["model.py:41", "1.80", "us", "45.0%"]
    assert second[:4] == ["model.py:42", "1.76", "us", "44.0%"]
    assert "No rule applies, so start with the largest cost: model.py:41" in screen
    assert "40 ns of GPU time (1.0%) has no line." in printed
    assert "\x1b" not in "".join(screen)


def test_the_summary_of_a_launch_ends_with_the_command_for_its_top_line(decoder, capsys):
    folder = decoder()
    closing_summary.summarize(folder, SimpleNamespace(own_part=None, member=False), quiet=False)
    printed = capsys.readouterr().err
    assert printed.index("contiguous()") < printed.index(" --line model.py:41\n")
    assert printed.endswith(f"`gpufl report {folder}`\n")


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_line_that_holds_most_time_shows_the_librarys_lines(tmp_path, report, form):
    train, small = line("/t.py", 9), line("/t.py", 3)
    process = launching(
        ([train, installed("hf/llama.py", 231, "MLP.forward")], "k", 600),
        ([train, installed("hf/llama.py", 77)], "k", 300),
        ([small, installed("hf/data.py", 5)], "k", 100),
    )
    printed = report(write_job(tmp_path / "run", process), "--format", form)
    table = printed.rpartition("--line llama.py:231`")[2].partition("Kernel time")[0]
    expected = ["t.py:9", "llama.py:231", "MLP.forward", "llama.py:77", "t.py:3"]
    assert sorted(expected, key=table.index) == expected
    assert "data.py" not in table


def test_markdown_and_notebooks_indent_a_tree(tmp_path, report):
    stacks = ([line("/t.py", 9), installed("hf/net.py", number)] for number in (1, 2))
    folder = write_job(tmp_path / "run", launching(*((each, "k", 5) for each in stacks)))
    tree = report(folder, "--format", "markdown").partition("## Call tree")[2]
    assert "\n| `t.py:9` |" in tree
    assert "\n| &emsp;`net.py:1` |" in tree
    assert ">&emsp;net.py:1<" in gpufl.open(folder)._repr_html_()


def test_a_librarys_lines_leave_room_for_the_users_on_the_first_screen(tmp_path, report):
    model = [([line("/t.py", 1), installed("hf/net.py", n)], f"k{n}", 7) for n in range(1, 11)]
    own = [([line("/t.py", number)], "k", 10) for number in (2, 3, 4)]
    screen = report(write_job(tmp_path / "run", launching(*model, *own))).splitlines()
    named = [each.split()[0] for each in screen[:14] if " in f " in each]
    assert named == ["t.py:1", "net.py:1", "net.py:2", "net.py:3", "t.py:2", "t.py:3", "t.py:4"]


def test_the_line_with_most_waits_is_named_even_if_its_row_is_cut(decoder, report):
    assert "most synchronizations is train.py:15: 2 of 2." in report(decoder(), "--top", "2")
