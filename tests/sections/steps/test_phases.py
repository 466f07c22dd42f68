"""A step's phases are the lines of its loop, wherever that is, and add up to it."""

from pathlib import Path

import pytest
from support.made_up import Process
from support.made_up_stacks import Frames, backward, installed, line, module
from support.played.training_step import training
from support.timeline_rows import summary

import gpufl
from gpufl.sections.steps.phases.names import function_word, source_word

US = 1000
BACKWARD_CALL = [installed("torch/_tensor.py", 631, "Tensor.backward")]
STEP_CALL = [
    installed("torch/optim/optimizer.py", 5, "wrapper"),
    installed("torch/optim/sgd.py", 9),
]
LOADER = [installed("torch/utils/data/dataloader.py", 7, "__next__")]
NET = module("Net", "Net")
UPLOAD, HOST = "upload", "host"


def own(number, function="<module>"):
    return line("/app/train.py", number, function)


def looping(body):
    """Return a process that runs each (stack, microseconds[, UPLOAD or HOST]) in turn, 12 times."""
    frames, now, calls = Frames(), 10**6, []
    tables = {"kernels": [], "memcpys": [], "host_samples": []}
    for _ in range(12):
        for number, (stack, us, *kind) in enumerate(body):
            row = {"call_site": frames.site(*stack), "start_ns": now, "end_ns": now + us * US}
            if kind == [HOST]:
                tables["host_samples"].append(row | {"state": "running", "thread": 1})
            else:
                row["correlation_id"] = len(calls) + 1
                name = "cudaMemcpyAsync" if kind else "cudaLaunchKernel"
                calls.append(row | {"name": name, "call_site": 0, "end_ns": now, "thread": 1})
                more = {"kind": "HtoD"} if kind else {"symbol": f"kernel_{number}"}
                tables["memcpys" if kind else "kernels"].append(row | more)
            now += us * US
    return frames.process(host_calls=calls, **tables)


def phases(folder, process):
    """Return each phase's name, line, and wall and busy microseconds."""
    steps = summary(folder, process)["steps"]
    found = steps["phases"]
    assert sum(each["wall_ns"] for each in found) == steps["typical"]["duration_ns"]
    assert sum(each["busy_ns"] for each in found) == steps["busy_ns"]
    return [
        (e["name"], e["call_site"] and e["call_site"]["line"], e["wall_ns"] / US, e["busy_ns"] / US)
        for e in found
    ]


@pytest.mark.parametrize("outer", [[], [own(90), own(80, "main")]])
def test_a_training_loop_with_accumulation_a_loader_and_its_own_functions(tmp_path, outer):
    forward, loss = [*outer, own(30), NET, own(3, "Net.forward")], [*outer, own(31)]
    part = [
        ([*outer, own(28), *LOADER], 2000, HOST),
        ([*outer, own(29)], 100, UPLOAD),
        (forward, 1000),
        (loss, 50),
        ([*outer, own(32), *BACKWARD_CALL], 1500, HOST),
        ([*loss, backward()], 100),
        ([*forward, backward()], 2000),
    ]
    rest = [
        ([*outer, own(33), own(10, "grad_norm")], 400),
        ([*outer, own(33), own(11, "grad_norm")], 100),
        ([*outer, own(34), *STEP_CALL], 600),
        ([*outer, own(35), module("Accuracy", "Accuracy"), own(20, "accuracy")], 300),
        ([*outer, own(36), own(25, "log")], 3000, HOST),
    ]
    assert phases(tmp_path, looping([*part, *part, *rest])) == [
        ("data", 28, 4200, 200),
        ("forward", 30, 2100, 2100),
        ("backward", 32, 7200, 4200),
        ("grad_norm", 10, 500, 500),
        ("optimizer", 34, 600, 600),
        ("accuracy", 20, 300, 300),
        ("log", 25, 3000, 0),
    ]


def test_a_librarys_loop_whose_optimizer_runs_the_model(tmp_path):
    fit = [own(50), installed("trainer/loop.py", 1, "fit")]
    step = [*fit, installed("trainer/loop.py", 10, "advance"), *STEP_CALL[:1]]
    closure = [*step, installed("torch/optim/sgd.py", 2)]
    forward = [*closure, installed("trainer/closure.py", 5), own(16, "training_step"), NET]
    hook = [*fit, installed("trainer/loop.py", 12, "advance"), installed("trainer/call.py", 7)]
    body = [
        (forward, 1000),
        ([*closure, installed("trainer/closure.py", 6), *BACKWARD_CALL], 10),
        ([*forward, backward()], 2000),
        ([*closure, installed("trainer/closure.py", 7), installed("trainer/a.py", 1, "_clip")], 90),
        ([*step, *STEP_CALL[1:]], 500),
        ([*hook, own(19, "Model.on_batch_end")], 400),
    ]
    assert phases(tmp_path, looping(body)) == [
        ("forward", 16, 1000, 1000),
        ("backward", 6, 2010, 2010),
        ("clip", 7, 90, 90),
        ("optimizer", 10, 500, 500),
        ("on_batch_end", 19, 400, 400),
    ]


def test_one_jitted_call_is_divided_by_its_compiled_frames(tmp_path):
    def compiled(name):
        return {"kind": "compiled", "name": f"jit(train)/{name}"}

    first, second = ([own(40), own(22, "train"), own(n, "loss")] for n in (15, 16))
    body = [
        ([*first, compiled("jvp()/dot_general")], 1000),
        ([*second, compiled("jvp()/reduce_sum")], 100),
        ([*second, compiled("transpose(jvp())/mul"), backward()], 200),
        ([own(40), own(23, "train"), installed("optax/_src/adam.py", 4), compiled("sqrt")], 500),
        ([*first, compiled("transpose(jvp())/dot_general"), backward()], 2000),
        ([own(40), own(24, "train"), own(5, "average"), compiled("add")], 300),
    ]
    assert phases(tmp_path, looping(body)) == [
        ("forward", 22, 1100, 1100),
        ("backward", 22, 2200, 2200),
        ("optimizer", 23, 500, 500),
        ("average", 5, 300, 300),
    ]


def test_a_loop_without_a_model_gets_its_lines_and_small_ones_are_folded(tmp_path):
    def solver(number, function):
        return [own(99), own(50, "run"), own(number, "step"), own(number + 100, function)]

    body = [(solver(number, f"part{number}"), 100 * number) for number in range(1, 11)]
    found = phases(tmp_path, looping([*body, ([own(99), own(51, "run")], 10)]))
    assert [each[:3] for each in found] == [
        *((f"part{number}", 100 + number, 100 * number) for number in range(4, 11)),
        ("other", None, 610),
    ]


def test_a_gap_in_a_full_queue_is_not_charged_to_where_the_host_waits(tmp_path):
    process = looping([([own(1), own(11, "first")], 1000), ([own(2), own(12, "second")], 1000)])
    for each in process.kernels[1::2]:
        each["start_ns"] += 300 * US
    for first, second in zip(process.host_calls[::2], process.host_calls[1::2], strict=True):
        second["start_ns"] = second["end_ns"] = first["end_ns"] + 1
    assert phases(tmp_path, process) == [("first", 11, 1000, 1000), ("second", 12, 1000, 700)]


def test_a_recorded_fine_tune_has_its_loops_lines_in_order():
    capture = gpufl.open(Path(__file__).parents[2] / "recorded" / "slips" / "float64_metric")
    found = [(e["name"], e["call_site"]["line"]) for e in capture.summary()["steps"]["phases"]]
    roles = [("data", 22), ("forward", 24), ("backward", 25), ("optimizer", 26)]
    assert found == [*roles, ("entropy", 10)]


def test_without_stacks_the_ranges_inside_the_step_are_its_phases(tmp_path):
    names = [each[0] for each in phases(tmp_path, training())]
    assert names == ["forward", "backward", "other"]


def test_without_stacks_and_ranges_there_are_none(tmp_path):
    process = training()
    steps = summary(tmp_path, Process(process.kernels, host_calls=process.host_calls))["steps"]
    assert steps["phases"] is None


@pytest.mark.parametrize(
    ("text", "computes", "word"),
    [
        ("torch.cuda.empty_cache()  # then(again)", False, "empty_cache"),
        ("logged = loss.item()", False, "item"),
        ("total += (a @ b)[0, 0].item()", True, "total"),
        ("normalize[(programs,)](x, y)", True, "normalize"),
        ("relax<float><<<grid, block>>>(field);", True, "relax"),
        ("CUDA_CHECK(cudaMemcpy(a, b, n, kind));", False, "cudaMemcpy"),
        ("if torch.isnan(loss):", True, "isnan"),
        ("}  // scratch", False, "destructors"),
        ("x @ y", True, None),
    ],
)
def test_a_line_is_named_by_a_word_of_its_source(text, computes, word):
    assert source_word(text, computes) == word


def test_a_function_that_only_wraps_gives_no_name():
    wrappers = ["f.<locals>.<lambda>", "Net.__call__", "Net.forward", "g.<locals>.wrapper"]
    assert function_word([*wrappers, "grid::relax<float>(int)"]) == "relax"
