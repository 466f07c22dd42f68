"""Which line each of Inductor's launches is charged to.

sample/ holds what PyTorch 2.11 made on an H100 of two of these blocks, called from line 19:

     8  def forward(self, x):
     9      y = self.norm(x)  # LayerNorm
    10      y = self.mlp(y)  # Sequential(Linear, GELU, Linear)
    11      return x + y
"""

import json
from pathlib import Path

import pytest

from gpufl.format.writing.origins import Caller, SourceFrame
from gpufl.record.inductor.generated import read_launches
from gpufl.record.inductor.matching import Generated, find_origins, under_names_of
from gpufl.record.inductor.traced import Operation, Traced, stack_of

SAMPLE = Path(__file__).parent / "sample"


def layer(number, *rest):
    return [f"layers.{number}{each}" for each in rest]


FORWARD = [
    *layer(0, ".norm:9", ".mlp.0:10", ".mlp.1:10", ".mlp.2:10"),
    *layer(1, ".norm:9 fused with model.py:10, model.py:11", ".mlp.0:10", ".mlp.1:10", ".mlp.2:10"),
    *layer(1, ":11 fused with model.py:10"),  # The product's bias is added here.
]
# GELU has no parameter, and shares its line with its neighbours, so only their container is known.
MLP = [*[".mlp.2:10"] * 3, ".mlp:10", *[".mlp.0:10"] * 3]
NORM = ".norm:9 fused with model.py:10, model.py:11"
BACKWARD = [*layer(1, *MLP, NORM), *layer(0, *MLP, NORM)]


def edited(text, changes):
    for old, new in changes:
        text = text.replace(old, new)
    return text


def traced(*changes):
    lines = edited((SAMPLE / "traced.jsonl").read_text(), changes).splitlines()
    inputs, *rows = map(json.loads, lines)
    stacks = (tuple(map(SourceFrame._make, row.pop())) for row in rows)
    return Traced(inputs, [Operation(*row, stack) for stack, row in zip(stacks, rows, strict=True)])


def generated(direction, *changes):
    texts = ((SAMPLE / f"{direction}.{part}.txt").read_text() for part in ("wrapper", "graph"))
    return Generated(direction, *(edited(each, changes) for each in texts))


def charges(model, *cached):
    """Return each launch's module, line and note, for the forward and the backward wrapper."""
    forward, backward = generated("forward", *cached), generated("backward", *cached)
    both = []
    for given in (None, backward):
        origins = find_origins(model, forward, given, Caller("/app/model.py", "Net.forward"))
        frames = {each.line: each.frames for each in origins}
        both.append([])
        for number, text in enumerate((given or forward).wrapper.split("\n"), 1):
            if ".run(" in text or "extern_kernels." in text:
                stack = frames.get(number, frames[0])
                assert any(each.kind == "backward" for each in stack) == bool(given)
                last = {each.kind: each for each in stack}
                place = f"{last['module'].name[1:]}:{last['python'].line}" if len(last) > 2 else "?"
                both[-1].append(f"{place} {last['compiled'].detail}" if place != "?" else place)
    return [[each.strip() for each in one] for one in both]


@pytest.mark.parametrize(
    "cached",
    [
        [],
        [("/app/model.py:", "/old/place.py:7")],
        [("model.py:9 ", "model.py:X "), ("model.py:10 ", "model.py:9 "), (":X ", ":10 ")],
        [("self.mlp(y)", "self.feed_forward(y)  # before")],
    ],
    ids=["same", "moved", "exchanged", "edited"],
)
def test_the_lines_are_the_traced_ones_whatever_the_cache_says(cached):
    assert charges(traced(), *cached) == [FORWARD, BACKWARD]


@pytest.mark.parametrize(
    "cached",
    [[("[y, ", "[normed, ")], [("y = self.norm(x)", "x = self.norm(x)")]],
    ids=["unknown", "reused"],
)
def test_forward_work_has_no_line_if_the_cache_has_other_variables(cached):
    forward, backward = charges(traced(), *cached)
    assert forward == ["?"] * len(FORWARD)
    assert [each.split()[0] for each in backward] == [each.split()[0] for each in BACKWARD]


def test_a_graph_that_shares_another_s_code_keeps_its_own_lines():
    later = traced(('"input_', '"input_9'), ('".layers.', '".layers.3'))
    assert set(charges(later)[0]) == {"?"}
    expected = [
        [each.replace("layers.", "layers.3") for each in one] for one in (FORWARD, BACKWARD)
    ]
    assert charges(under_names_of(later, traced())) == expected


def test_order_alone_tells_layers_apart_when_the_parameters_do_not():
    _, backward = charges(traced(("_parameters_", "_")))
    assert [each[:8] for each in backward] == [each[:8] for each in BACKWARD]


def test_a_comment_describes_one_launch_and_its_workspace():
    wrapper = """# Topologically Sorted Source Nodes: [definition], Original ATen: [aten.sum]
        # Unsorted Source Nodes: [a, b], Original ATen: [aten.sum]
        workspace_0.zero_()
        triton_per_fused_sum_0.run(buf0, workspace_0, stream=stream0)
        buf1 = workspace_0[0 * 8 : 8].view(2, 4).sum(dim=0)
        aten.index_put_(buf1, [arg0_1], buf0, False)
    """
    (launch,) = read_launches(wrapper)
    assert launch == ([3, 4, 5], "triton_per_fused_sum_0.run", ["a", "b"], ["aten.sum"], {"buf0"})


class Block:
    def forward(self):
        pass


class Linear:
    pass


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["L['self'].layers[0]", "L['self'].layers[0]._modules['fc']"], ".layers.0 .layers.0.fc"),
        (["L['args'][0].block", "L['args'][0].block.fc"], ".block .block.fc"),
        (["L['args'][0]", "L['args'][0].fc"], "Block Block.fc"),
        (["G['model']", "L['head']"], "Block Linear"),
    ],
)
def test_a_module_stands_just_outside_its_forward(paths, names):
    lines = [("/app/train.py", 3, "step"), (__file__, Block.forward.__code__.co_firstlineno, "f")]
    trace = "".join('  File "{}", line {}, in {}\n    text\n'.format(*each) for each in lines)
    step = compile("", "/app/train.py", "exec")
    outer, inner = names.split()
    stack = stack_of(trace, zip(paths, (Block, Linear), strict=True), step)
    assert [each.name for each in stack] == ["step", outer, "Block.forward", inner]


def test_a_copy_that_no_operation_asked_for_belongs_to_the_one_that_reads_it():
    start = "        torch.cuda.set_device(0)\n"
    copy = "        # Unsorted Source Nodes: [], Original ATen: []\n        triton_poi_fused_0.run"
    added = f"{start}{copy}(primals_10, buf90)\n{copy}(primals_1, buf91)\n"
    forward = generated("forward", (start, added), ("(primals_10, (64", "(buf90, (64"))
    origins = find_origins(traced(), forward, None, Caller("/app/model.py", "Net.forward"))
    modules = {
        origin.line: [frame.name for frame in origin.frames if frame.kind == "module"]
        for origin in origins
    }
    assert modules[7][-1].endswith("layers.1.mlp.0")
    assert modules[9] == []  # Nothing reads the second copy.
