"""Steps are found in seeded made-up programs, and none in work that does not repeat."""

import os
import random

import numpy as np
import pytest
from support.made_up import Process, write_job
from support.made_up_stacks import backward, installed, line, module
from support.played.made_up_loops import KERNEL_NS, Program, views

import gpufl
from gpufl.engine import process_view
from gpufl.engine.steps import batches, finding
from gpufl.model import blocks

SEEDS = range(int(os.environ.get("GPUFL_TEST_SEEDS", "3")))
ADAM = "FusedAdamMathFunctor"


def names(draw, prefix, least, most):
    """Return some kernels' names, a few of which all parts of a program share."""
    pool = [f"{prefix}{n}" for n in range(most)] + ["gemm", "add"]
    return [f"{prefix}_own", *draw.choices(pool, k=draw.randint(least, most) - 1)]


class Model:
    def __init__(self, draw):
        self.draw, self.layers = draw, draw.randint(2, 6)
        self.embed, self.layer, self.head, self.back = (
            names(draw, prefix, 2, 7) for prefix in ("embed", "layer", "head", "back")
        )

    def forward(self, program):
        program.launch(*self.embed, *self.layer * self.layers, *self.head)

    def backward(self, program):
        program.launch("loss_back", *self.back * self.layers)

    def load(self, program):
        for _ in range(self.draw.randint(0, 30)):
            program.launch("distribution_normal")
        for _ in range(self.draw.randint(0, 30)):
            program.upload()
            program.wait()
        program.pause(10**8)


def training(program, draw):
    model, accumulated = Model(draw), draw.choice([1, 1, 2, 5])
    every = draw.choice([4, 7, 100])
    model.load(program)
    for step in range(draw.randint(8, 20)):
        with program.step():
            for _ in range(accumulated):
                program.upload()
                model.forward(program)
                model.backward(program)
            program.launch(*["FillFunctor"] * 20 * (step == 0), ADAM, ADAM)
            program.item()
            for _ in range(3 * (step % every == every - 1)):
                program.upload()
                model.forward(program)
                program.item()


def a_long_evaluation_at_the_end(program, draw):
    model = Model(draw)
    for _ in range(draw.randint(5, 7)):
        with program.step():
            program.upload()
            model.forward(program)
            model.backward(program)
            program.launch(ADAM)
    for _ in range(40):
        program.upload()
        model.forward(program)


def accumulation_without_names(program, draw):
    model, accumulated = Model(draw), draw.randint(2, 5)
    for _ in range(draw.randint(6, 12)):
        with program.step():
            for _ in range(accumulated):
                program.upload()
                model.forward(program)
                model.backward(program)
            program.launch(*["scale", "subtract"] * 3)


def inference(program, draw):
    model, waits = Model(draw), draw.random() < 0.5
    model.load(program)
    for _ in range(draw.randint(4, 20)):
        with program.step():
            model.forward(program)
            if waits:
                program.item()


def epochs(program, draw):
    model, steps = Model(draw), draw.randint(6, 9)
    for _ in range(draw.randint(3, 4)):
        program.launch("shuffle")
        for _ in range(steps):
            with program.step():
                program.upload()
                model.forward(program)
                program.item()


def varying_shapes(program, draw):
    body = names(draw, "body", 30, 40)
    for _ in range(draw.randint(10, 20)):
        with program.step():
            size = draw.randrange(4)
            program.upload()
            for at, name in enumerate(body):
                program.launch(f"gemm{size}" if at % 8 == 4 else name)
                program.launch(*["split"] * (draw.random() < 0.02 and at < 20))
            program.item()


def decoding(program, draw):
    model, tokens = Model(draw), draw.randint(5, 9)
    for _ in range(draw.randint(3, 12)):
        program.upload()
        program.launch("mask", *model.embed, *["big_gemm", *model.layer] * model.layers, ns=10**5)
        for _ in range(tokens):
            with program.step():
                program.launch("position")
                model.forward(program)
                program.item()


def xla_autotuning(program, draw):
    with program.at(*[line("/t.py", 4)] * draw.randrange(2)):
        for trial in range(60):
            program.launch("RedzoneAllocatorKernelImpl", "DelayKernel", f"fusion{trial // 20}")
            program.item()
            program.launch("RedzoneAllocatorKernelImpl")
    for _ in range(draw.randint(5, 9)):
        with program.step():
            program.replay("fusion0", "fusion1", "fusion2")
            program.item()


def one_replay(program, draw):
    body = names(draw, "node", 1, 9)
    program.launch(*body * 2)
    for _ in range(draw.randint(10, 30)):
        with program.step():
            program.replay(*body)


def a_whole_step_of_training_in_a_graph(program, draw):
    with program.at(line("/t.py", 3), module("N", "N"), *[backward()] * draw.randrange(2)):
        program.launch("gemm", "relu", "gemm_back", ADAM)
        for _ in range(draw.randint(10, 30)):
            with program.step():
                program.replay("gemm", "relu", "gemm_back", ADAM)


def a_model_that_fills_a_cache_in_its_first_call(program, draw):
    for step in range(draw.randint(10, 30)):
        with program.at(line("/t.py", 3), module("N", "N")):
            with program.at(line("/t.py", 20)):
                program.launch(*["cosine"] * (step == 0))
            with program.step(), program.at(line("/t.py", 21)):
                program.launch("gemm", "rotate")


def one_kernel(program, draw):
    program.launch("prepare")
    for _ in range(draw.randint(5, 50)):
        with program.step():
            program.launch("solve")
    program.item()


def no_kernel_comes_once(program, draw):
    first, second = draw.randint(2, 5), draw.randint(2, 5)
    for _ in range(draw.randint(8, 20)):
        with program.step():
            program.launch(*["a"] * first, *["b"] * second)


def two_devices(program, draw):
    body = names(draw, "body", 10, 20)
    for _ in range(draw.randint(6, 12)):
        with program.step():
            program.launch("scatter")
            done = [0, 0]
            for device in draw.sample([0, 1] * len(body), 2 * len(body)):
                program.launch(body[done[device]], device=device)
                done[device] += 1
            program.item()


def many_small_launches(program, draw):
    """Most launches are those of an inner loop, which takes little of the time."""
    count, waits = draw.choice([40, 140]), draw.random() < 0.5
    for _ in range(draw.randint(4, 5)):
        with program.step():
            program.launch("gemm", "relu", "gemm", ns=10**7)
            for _ in range(count):
                program.launch("norm", ns=3000)
                if waits:
                    program.item()
            program.launch("log")


def sweeps_and_a_residual(program, draw, after_sweep=lambda program: None):
    sweeps = draw.randint(10, 30)
    for _ in range(draw.randint(5, 8)):
        with program.step():
            for _ in range(sweeps):
                program.launch("stencil", "damp")
                after_sweep(program)
            program.launch("residual")
            program.item()


def sweeps_that_wait(program, draw):
    sweeps_and_a_residual(program, draw, Program.wait)


def sweeps_that_read(program, draw):
    sweeps_and_a_residual(program, draw, Program.item)


def steps_in_ranges(program, draw):
    body = names(draw, "body", 3, 6)
    for step in range(draw.randint(4, 6)):
        with program.step(), program.range(f"step {step}"):
            for _ in range(9):
                program.launch(*body)
                program.item()
            program.launch("finish")


def nothing_but_the_range_marks_a_step(program, draw):
    kernels = draw.randint(2, 6)
    for _ in range(draw.randint(4, 9)):
        with program.step(), program.range("iteration"):
            program.launch(*["relax"] * kernels)


def a_range_around_the_optimizer(program, draw):
    model = Model(draw)
    for _ in range(draw.randint(4, 9)):
        with program.step():
            model.forward(program)
            with program.range("step"):
                program.launch("update")


def with_stacks(program, draw):
    """The same kernel runs everywhere, and the loop begins in the middle of the recording."""
    accumulated, layers = draw.randint(1, 3), draw.randint(2, 5)
    adam = installed("torch/optim/adam.py", 9)

    def at(number, *frames, times=1):
        with program.at(line("/t.py", number), *frames):
            program.launch(*["k"] * times)

    at(2, installed("torch/nn/init.py", 5), times=100)
    at(12, adam, times=5)
    for _ in range(draw.randint(4, 9)):
        with program.step():
            at(7)
            for _ in range(accumulated):
                for frames in ((), (backward("Node"),)):
                    for layer in range(layers):
                        at(9, module("N", "N"), module(f"N.{layer}", "L"), *frames, times=3)
            at(12, adam, times=20)
            at(13)


LOOPS = [
    *(training, accumulation_without_names, inference, epochs, varying_shapes),
    *(xla_autotuning, one_replay, one_kernel, no_kernel_comes_once, two_devices),
    *(nothing_but_the_range_marks_a_step, a_range_around_the_optimizer),
    *(a_whole_step_of_training_in_a_graph, a_model_that_fills_a_cache_in_its_first_call),
    *(a_long_evaluation_at_the_end, many_small_launches, steps_in_ranges, with_stacks),
    *(sweeps_and_a_residual, sweeps_that_wait, sweeps_that_read),
]


def played(play, seeds=SEEDS):
    programs = [Program(seed) for seed in seeds]
    for seed, program in zip(seeds, programs, strict=True):
        play(program, random.Random(seed))
    return programs


@pytest.mark.parametrize("play", LOOPS)
def test_each_turn_of_the_main_loop_is_a_step(tmp_path, play):
    programs = played(play)
    found = views(tmp_path, [each.process() for each in programs])
    for seed, program, view in zip(SEEDS, programs, found, strict=True):
        steps = view.steps
        assert (steps and steps.first.tolist()) == program.first_ids, seed
        steady = steps.steady[1:]
        assert steady.mean() > 0.5, seed
        own_clock = np.median(np.diff(program.ends)[steady])
        assert np.median(steps.durations[steps.steady]) == pytest.approx(own_clock, rel=0.02), seed


def test_a_decoded_token_is_the_step_and_no_steady_step_holds_a_prefill(tmp_path):
    programs = played(decoding)
    found = views(tmp_path, [each.process() for each in programs])
    for seed, program, view in zip(SEEDS, programs, found, strict=True):
        steps, in_prefill = view.steps, view.rows["kernels"].duration > 2 * KERNEL_NS
        assert set(steps.first[steps.steady].tolist()) <= set(program.first_ids), seed
        assert steps.steady.sum() > 0.7 * len(program.first_ids), seed
        assert not np.append(steps.steady, False)[view.steps_of("kernels")[in_prefill]].any(), seed


@pytest.mark.parametrize("lacks", [("host_calls",), ("host_calls", "correlation_id")])
def test_steps_need_neither_host_calls_nor_ids(tmp_path, lacks):
    programs = played(training)
    found = views(tmp_path, [each.process(lacks) for each in programs])
    for program, view in zip(programs, found, strict=True):
        assert view.steps.end[:-1].tolist() == program.ends[:-1]


def shuffled(program, draw):
    pool = [f"k{n}" for n in range(draw.choice([2, 3, 10, 50, 1000]))]
    for name in draw.choices(pool, k=draw.choice([60, 200, 600])):
        program.launch(name)
        if draw.random() < 0.05:
            program.item()


def one_step_of_training(program, draw):
    model = Model(draw)
    model.load(program)
    model.forward(program)
    model.backward(program)
    program.launch(*["scale", ADAM] * 10)


def one_pass_of_a_transformer(program, draw):
    Model(draw).load(program)
    program.launch("embed", *["norm", "gemm", "flash_fwd", "gemm", "add"] * 24, "norm", "head")


def one_call_of_a_recurrent_module(program, draw):
    with program.at(line("/t.py", 3), module("N", "N")):
        program.launch("embed")
        with program.at(line("/t.py", 20)):
            program.launch(*["gemm", "tanh"] * draw.randint(20, 200))
        with program.at(line("/t.py", 21)):
            program.launch("head")


def one_kernel_from_many_lines(program, draw):
    for number in range(1, draw.randint(10, 50)):
        with program.at(line("/t.py", number)):
            program.launch("k")


@pytest.mark.parametrize(
    "play",
    [
        one_kernel_from_many_lines,
        shuffled,
        one_step_of_training,
        one_pass_of_a_transformer,
        one_call_of_a_recurrent_module,
    ],
)
def test_work_that_does_not_repeat_has_no_steps(tmp_path, play):
    seeds = range(len(SEEDS) * (4 if play is shuffled else 1))
    found = views(tmp_path, [each.process() for each in played(play, seeds)])
    assert [seed for seed, view in zip(seeds, found, strict=True) if view.steps] == []


def simple_step(program, pause_ns=0, extra=0):
    with program.step():
        program.pause(pause_ns)
        program.upload()
        program.launch("a", "b", "c", "d", *["extra"] * extra)
        program.item()


@pytest.mark.parametrize(
    ("pauses", "extras", "unsteady"),
    [
        ({1: 10**7, 2: 10**5}, {}, [0, 1, 2]),
        ({7: 10**7}, {12: 3}, [0, 7, 12]),
        (dict.fromkeys((4, 9, 14), 10**7), {}, [0]),
        (dict.fromkeys(range(20), 10**9), {}, [0]),
        ({}, dict.fromkeys(range(1, 20, 2), 3), [0]),
    ],
    ids=["warm-up", "one stall and other work", "a stall that recurs", "all are slow", "two kinds"],
)
def test_steady_steps_follow_the_warm_up_and_do_the_usual_work(tmp_path, pauses, extras, unsteady):
    program = Program()
    for step in range(20):
        simple_step(program, pauses.get(step, 0), extras.get(step, 0))
    (view,) = views(tmp_path, [program.process()])
    assert np.flatnonzero(~view.steps.steady).tolist() == unsteady


def test_a_step_with_a_checkpoint_is_not_steady_but_one_that_logs_is(tmp_path):
    program = Program()
    for step in range(40):
        simple_step(program)
        for _ in range({3: 1, 7: 10}.get(step % 10, 0)):
            program.item()
    (view,) = views(tmp_path, [program.process()])
    assert np.flatnonzero(~view.steps.steady).tolist() == [0, 7, 17, 27, 37]


def test_no_step_spans_a_gap_between_windows(tmp_path):
    program, toggles = Program(), [3, 50, 121, 166, 240, 290]
    program.record(False)
    for at in range(300):
        if at in toggles:
            program.record(not program.is_recording)
        program.launch("abcdefg"[at % 7])
    (view,) = views(tmp_path, [program.process()])
    steps, times = view.steps, [each["realtime_ns"] for each in program.notes]
    assert set(steps.launches.tolist()) == {7}
    assert len(steps) >= sum((b - a) // 7 - 1 for a, b in np.reshape(toggles, (3, 2)))
    window = np.searchsorted(times, steps.start, "right")
    assert (window == np.searchsorted(times, steps.end)).all()
    assert set(window.tolist()) == {2, 4, 6}


def test_a_step_is_timed_on_the_gpu_when_the_host_runs_far_ahead(tmp_path):
    program = Program()
    for _ in range(30):
        program.launch("a", "b", "c", ns=10**6)
    (view,) = views(tmp_path, [program.process()])
    assert set(view.steps.durations.tolist()) == {3 * 10**6}
    assert view.steps.host_end[-1] < view.steps.end[0]
    assert view.steps_of("host_calls").tolist() == np.repeat(np.arange(30), 3).tolist()


@pytest.mark.parametrize("play", [training, no_kernel_comes_once, with_stacks, one_replay])
def test_a_stretch_of_a_long_run_gives_the_steps_of_all_of_it(tmp_path, monkeypatch, play):
    program = Program()
    while len(program.tables["kernels"]) < 3500:
        play(program, random.Random(1))
    (whole,) = views(tmp_path / "whole", [program.process()])
    ends = whole.steps.end.tolist()
    monkeypatch.setattr(finding, "STRETCHES", (1024,))
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 500)
    (view,) = views(tmp_path / "stretch", [program.process()])
    assert len(view.steps) == pytest.approx(len(ends), abs=1)
    assert np.median(view.steps.durations) == np.median(np.diff(ends))


def test_a_step_that_outgrows_the_first_stretch_is_found_in_the_second(tmp_path, monkeypatch):
    monkeypatch.setattr(finding, "STRETCHES", (256, 4096))
    program, model = Program(), Model(random.Random(0))
    for _ in range(4):
        with program.step():
            for _ in range(12):
                program.upload()
                model.forward(program)
            program.launch(ADAM)
    (view,) = views(tmp_path, [program.process()])
    assert len(view.rows["kernels"]) > 3 * 256
    assert view.steps.first.tolist() == program.first_ids


def test_of_very_many_steps_a_report_measures_some_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(process_view, "MOST_MEASURED_STEPS", 64)
    program = Program(0)
    for _ in range(300):
        simple_step(program)
    (view,) = views(tmp_path, [program.process()])
    some, every = view.some_steps, view.steps
    assert len(some) < 64 < some.total == len(every) == 300
    assert some.number[[0, -1]].tolist() == [0, 299]
    assert (some.durations == every.durations[some.number]).all()


@pytest.mark.parametrize(("lost", "untimed"), [(0, 0), (2, 0), (0, 12)])
def test_very_many_steps_are_numbered_without_being_held(tmp_path, monkeypatch, lost, untimed):
    """The first and the last turn may lack launches, and some in the middle all their times."""
    monkeypatch.setattr(process_view, "MOST_MEASURED_STEPS", 64)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 100)
    monkeypatch.setattr(batches, "BATCH_TURNS", 70)
    kernels = [
        {"symbol": f"k{n % 5}", "correlation_id": n + 1, "start_ns": 1000 * (n + 1)}
        | {"end_ns": 0 if 700 <= n < 700 + untimed else 1000 * n + 1500}
        for n in range(lost, 1500 - lost)
    ]
    (view,) = views(tmp_path, [Process(kernels=kernels)])
    numbers = view.steps_of("kernels").tolist()
    assert "steps" not in vars(view)
    assert numbers == view.steps.of_work(view.rows["kernels"]).tolist()
    assert max(numbers) == (1500 - 2 * lost) // 5 - untimed // 5 - 1


def test_the_calls_of_very_many_steps_are_numbered_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(process_view, "MOST_MEASURED_STEPS", 64)
    monkeypatch.setattr(batches, "BATCH_TURNS", 70)
    program = Program(0)
    for _ in range(300):
        simple_step(program)
    (view,) = views(tmp_path, [program.process()])
    numbers = view.steps_of("host_calls").tolist()
    assert "steps" not in vars(view)
    assert numbers == view.steps.on_host(view.calls.start).tolist()
    assert max(numbers) == 299


def test_launches_that_do_not_end_in_their_order_are_no_steps(tmp_path):
    """Four threads launch in turn, and their kernels end in the opposite order."""
    kernels = [
        {"symbol": "count", "correlation_id": n + 1, "stream": n % 4}
        | {"start_ns": start, "end_ns": start + 500}
        for n in range(400)
        for start in [1000 + 10_000 * (n // 4) + 600 * (3 - n % 4)]
    ]
    steps = gpufl.open(write_job(tmp_path, Process(kernels=kernels))).summary()["steps"]
    assert steps is None
