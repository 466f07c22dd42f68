"""Captures of simulated jobs: a training loop, the same as a graph, and a storm of one kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.simulated.stacks import StepStacks, step_stacks
from gpufl.format.writing.capture import CaptureWriter, ProcessWriter, Values, table_layout
from gpufl.model.arrays import Array, run_starts
from gpufl.model.columns import OWN_FIELDS
from gpufl.model.process import Communicator, Device, Ending, ProcessMetadata, Readiness

_FLUSH_NS = 100_000_000
_RANKS_PER_NODE = 8
# The recorder stores these columns in fewer bytes than their types have.
_NARROW = {
    **dict.fromkeys(("graph_id", "correlation_id", "stream", "value"), "u4"),
    **dict.fromkeys(("grid_y", "grid_z", "block_x", "block_y", "block_z", "registers"), "u2"),
    **dict.fromkeys(("device", "cluster_x", "cluster_y", "cluster_z"), "u2"),
}
_LAYOUTS = {table: table_layout(table, stored_as=_NARROW) for table in (*OWN_FIELDS, "frames")}
H100: Device = {
    "device": 0,
    "name": "NVIDIA H100 80GB HBM3",
    "compute_capability": "9.0",
    "sms": 132,
    "max_threads_per_sm": 2048,
    "max_blocks_per_sm": 32,
    "registers_per_sm": 65536,
    "shared_bytes_per_sm": 233472,
    "reserved_shared_bytes_per_block": 1024,
}

KERNELS_PER_STEP = 2000
_NAMES, _SHAPES = 300, 400
_STEPS_AT_A_TIME = 250
_EPOCH_NS = 1_800_000_000_000_000_000
_IDS_PER_LAUNCH = 12  # For each launch, PyTorch makes about so many calls that are not recorded.
_LAYERS = 12
# Where in a step the backward pass and the optimizer begin.
_BACKWARD, _OPTIMIZER = 660, 1900
# These run on streams of their own. With ranks, they are collectives.
_BESIDE = np.arange(_BACKWARD + 50, _OPTIMIZER, 60)
_MAIN_THREAD, _AUTOGRAD_THREAD = 1000, 1040
_CALLS: dict[str, Values] = {
    "name": [
        *["cudaLaunchKernel"] * 2,
        *["cudaMemcpyAsync", "cudaMemsetAsync", "cudaStreamSynchronize", "cudaGraphLaunch"],
    ],
    "thread": [_MAIN_THREAD, _AUTOGRAD_THREAD, *[_MAIN_THREAD] * 4],
}
_LAUNCH, _AUTOGRAD_LAUNCH, _COPY, _FILL, _SYNC, _REPLAY = range(6)
_COPIES: dict[str, Values] = {
    "kind": ["HtoD", "DtoH"],
    "source_memory": ["pageable", "device"],
    "destination_memory": ["device", "pinned"],
    "bytes": [4 << 20, 4],
    "stream": [7, 7],
}
_RANGES: dict[str, Values] = {
    "name": ["step", "forward", "backward", "optimizer", *(f"layer{n}" for n in range(_LAYERS))],
    "thread": [_MAIN_THREAD] * (4 + _LAYERS),
    "all_threads": [1, 0, 1, 0, *[0] * _LAYERS],
}


class Batch(NamedTuple):
    """Rows of one table, in the order in which they are written."""

    table: str
    templates: Mapping[str, Values]  # The columns that repeat, with a value for each template.
    template: Array  # Each row's index into them.
    start_ns: Array
    end_ns: Array
    ids: Mapping[str, Array]  # The other columns that have a value for each row.


def write_capture(
    folder: Path, by_rank: Mapping[int | None, Iterable[Batch]], stacks: StepStacks | None = None
) -> None:
    """Store each rank's rows as the recorder would: with its widths, and a chunk for each flush.

    A process that is no part of a job has the rank None. `stacks` are those that the rows name.
    """
    with CaptureWriter(folder, ["python", "train.py"]) as capture:
        for rank, batches in by_rank.items():
            metadata = _metadata(rank, bool(stacks))
            metadata.communicators = [] if rank is None else _communicators(rank, len(by_rank))
            with capture.add_process(metadata, _LAYOUTS) as process:
                if stacks:
                    process.write("frames", stacks.frames)
                for batch in batches:
                    _write_flushes(process, batch)


def _metadata(rank: int | None, stacks: bool) -> ProcessMetadata:
    return ProcessMetadata(
        host=f"node{(rank or 0) // _RANKS_PER_NODE:03}",
        pid=1000 + (rank or 0),
        program="python",
        run=0,
        mode="automatic",
        passes=["kernel"],
        options={"host_calls": True, "ranges": True, "stacks": stacks},
        environment={} if rank is None else {"RANK": str(rank)},
        readiness=Readiness("ready", init_ms=150.0, from_first_kernel=True),
        devices=[H100],
        ending=Ending("exit", status=0),
    )


def _communicator_ids(rank: int) -> list[str]:
    """Gradients are reduced across the nodes, and parameters are gathered within each."""
    node, place = divmod(rank, _RANKS_PER_NODE)
    return [f"0xa{place:015x}", f"0xb{node:015x}"]


def _communicators(rank: int, ranks: int) -> list[Communicator]:
    (across, within), (node, place) = _communicator_ids(rank), divmod(rank, _RANKS_PER_NODE)
    return [
        Communicator(across, len(range(place, ranks, _RANKS_PER_NODE)), node),
        Communicator(within, min(_RANKS_PER_NODE, ranks - node * _RANKS_PER_NODE), place),
    ]


def _write_flushes(process: ProcessWriter, batch: Batch) -> None:
    own = {"start_ns": batch.start_ns, "end_ns": batch.end_ns, **batch.ids}
    flush = np.maximum.accumulate(batch.end_ns) // _FLUSH_NS
    for first, stop in pairwise([*run_starts(flush).tolist(), len(flush)]):
        columns = {name: values[first:stop] for name, values in own.items()}
        process.write(batch.table, {**batch.templates, **columns}, batch.template[first:stop])


def _symbol(number: int) -> str:
    """Return a symbol as long as PyTorch's, and with as many references to its own parts."""
    functor = f"Functor{number}"
    return (
        "_ZN2at6native18elementwise_kernelILi128ELi4EZNS0_15gpu_kernel_implINS0_"
        f"{len(functor)}{functor}IfEEEEvRNS_18TensorIteratorBaseERKT_EUliE_EEviT1_"
    )


@cache
def _model(collectives: bool, in_graph: bool) -> tuple[dict[str, Values], Array, Array]:
    """Return the kernels' templates, and the template and usual length of each launch of a step."""
    draw, count = np.random.default_rng(0), _SHAPES + 2
    symbols = [_symbol(number % _NAMES) for number in range(count)]
    if collectives:
        symbols[-2:] = [
            "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
            "ncclDevKernel_AllGather_RING_LL",
        ]
    templates: dict[str, Values] = {
        "symbol": symbols,
        "stream": [*[7] * _SHAPES, 13, 17],
        "grid_x": 2 ** draw.integers(4, 16, count),
        "block_x": 2 ** draw.integers(6, 10, count),
        "registers": draw.integers(16, 128, count),
        "graph_id": [int(in_graph)] * count,
        **{name: [1] * count for name in ("grid_y", "grid_z", "block_y", "block_z", "context")},
    }
    usual_ns = np.append(draw.lognormal(9.4, 1.1, _SHAPES) + 1500, [400_000, 300_000])
    template = draw.permutation(np.arange(KERNELS_PER_STEP) % _SHAPES)
    template[_BESIDE] = _SHAPES + np.arange(len(_BESIDE)) % 2
    return templates, template, usual_ns[template]


def _in_turn(ready: Array, lengths: Array) -> Array:
    """Return when each launch starts, given that it also waits for the one before it in its row."""
    before = np.cumsum(lengths, axis=-1) - lengths
    starts: Array = before + np.maximum.accumulate(ready - before, axis=-1)
    return starts


def whole_steps(kernels: float) -> int:
    return max(round(kernels / KERNELS_PER_STEP), 1) * KERNELS_PER_STEP


def training_stacks(count: int) -> StepStacks:
    """Return so many distinct stacks, which steps of several kinds take turns to launch from."""
    return step_stacks(count // KERNELS_PER_STEP, KERNELS_PER_STEP, range(_BACKWARD, _OPTIMIZER))


def training(
    kernels: int, rank: int | None = None, in_graph: bool = False, stacks: StepStacks | None = None
) -> Iterator[Batch]:
    """Each step uploads a batch, clears a buffer, runs its kernels, and waits for the loss."""
    draw, steps = np.random.default_rng(rank or 0), kernels // KERNELS_PER_STEP
    for first in range(0, steps, _STEPS_AT_A_TIME):
        step = np.arange(first, min(first + _STEPS_AT_A_TIME, steps))[:, None]
        yield from _steps(step, draw, rank, in_graph, stacks)


def _steps(
    step: Array,
    draw: np.random.Generator,
    rank: int | None,
    in_graph: bool,
    stacks: StepStacks | None,
) -> Iterator[Batch]:
    """Yield the rows of some steps. Each array here has a row for each step."""
    templates, template, usual_ns = _model(rank is not None, in_graph)
    on_main = np.ones(KERNELS_PER_STEP, np.bool_)
    on_main[_BESIDE] = False

    def jittered(usual: Any, spread: float, count: int = KERNELS_PER_STEP) -> Array:
        return np.asarray(usual * draw.lognormal(0, spread, (len(step), count)), np.int64)

    def batch(
        table: str, shared: Any, kinds: Any, start: Array, end: Array, **packed: Any
    ) -> Batch:
        def flat(values: Any) -> Array:
            return np.broadcast_to(values, start.shape).ravel()

        columns = {name: flat(values) for name, values in packed.items()}
        return Batch(table, shared, flat(kinds), start.ravel(), end.ravel(), columns)

    begin = _EPOCH_NS + step * int(usual_ns[on_main].sum() + 1600 * KERNELS_PER_STEP + 4_000_000)
    ids = (step * (KERNELS_PER_STEP + 4) + np.arange(1, KERNELS_PER_STEP + 5)) * _IDS_PER_LAUNCH
    uploaded = begin + jittered(400_000, 0.05, 1)
    issued = uploaded + 20_000 + np.cumsum(jittered(11_000, 0.2), axis=1)
    returned = issued + jittered(4000, 0.1)
    launch_ids, place = ids[:, 2:-2], np.arange(KERNELS_PER_STEP)
    launches = np.where((place >= _BACKWARD) & (place < _OPTIMIZER), _AUTOGRAD_LAUNCH, _LAUNCH)
    if in_graph:
        issued, returned, launch_ids = issued[:, :1], returned[:, :1], launch_ids[:, :1]
        launches = np.array([_REPLAY])

    lengths = jittered(usual_ns, 0.02)
    start = _in_turn(returned + 3000, (lengths + jittered(1300, 0.1)) * on_main)
    start[:, _BESIDE] += jittered(30_000, 0.3, len(_BESIDE))
    end = start + lengths
    more = {"graph_node_id": (1 << 32) + place} if in_graph else {}
    if stacks:
        more["call_site"] = stacks.call_sites.take(step[:, 0], axis=0, mode="wrap")
    yield batch("kernels", templates, template, start, end, correlation_id=launch_ids, **more)
    if rank is not None and not in_graph:
        order, called = np.arange(len(_BESIDE)), issued[:, _BESIDE] - 500
        operations = {
            "operation": ["all_reduce", "all_gather"],
            "communicator": _communicator_ids(rank),
            "thread": [_AUTOGRAD_THREAD] * 2,
        }
        own_numbers = {
            "group_id": step * len(order) + order + 1,
            "sequence": (step * len(order) + order) // 2 + 1,
            "bytes": 25 << 20,
            **{name: values[:, _BESIDE] for name, values in more.items()},
        }
        yield batch("collectives", operations, order % 2, called, called, **own_numbers)

    done, last = end.max(axis=1, keepdims=True) + 2000, returned[:, -1:]
    copies = np.hstack([begin + 50_000, done]), np.hstack([uploaded, done + 2500])
    yield batch("memcpys", _COPIES, [0, 1], *copies, correlation_id=ids[:, [0, -2]])
    fill = uploaded + 12_000, uploaded + 15_000
    yield batch("memsets", {"bytes": [4096], "stream": [7]}, 0, *fill, correlation_id=ids[:, 1:2])
    yield batch(
        "host_calls",
        _CALLS,
        [_COPY, _FILL, *launches, _COPY, _SYNC],
        np.hstack([begin, uploaded + 5000, issued, last + 5000, last + 15_000]),
        np.hstack([uploaded, uploaded + 9000, returned, last + 10_000, done + 6000]),
        correlation_id=np.hstack([ids[:, :2], launch_ids, ids[:, -2:]]),
    )

    # Ranges are stored in the order in which they close: the layers, the three phases, the step.
    layers = np.linspace(0, _BACKWARD, _LAYERS + 1).astype(int)
    firsts = [*layers[:-1], 0, _BACKWARD, _OPTIMIZER]
    lasts = np.array([*layers[1:], _BACKWARD, _OPTIMIZER, KERNELS_PER_STEP]) - 1
    own = step * (4 + _LAYERS) + 1
    kinds = np.array([*range(4, 4 + _LAYERS), 1, 2, 3, 0])
    parents = np.where(kinds == 0, 0, own + (kinds >= 4))
    opened = np.hstack([issued.take(firsts, 1, mode="clip") - 100, begin - 100])
    closed = np.hstack([returned.take(lasts, 1, mode="clip") + 100, done + 7000])
    kept = slice(-1 if in_graph else 0, None)
    numbers = {"range_id": (own + kinds)[:, kept], "parent_id": parents[:, kept]}
    yield batch("ranges", _RANGES, kinds[kept], opened[:, kept], closed[:, kept], **numbers)


def storm(kernels: int) -> Iterator[Batch]:
    """One short kernel, launched as fast as the host can, which the GPU always waits for."""
    draw, now = np.random.default_rng(0), _EPOCH_NS
    shape = {f"{part}_{axis}": [1] for part in ("grid", "block") for axis in "xyz"}
    templates: dict[str, Values] = {"symbol": ["_Z4tickPi"], "stream": [7], **shape}
    for first in range(0, kernels, most := _STEPS_AT_A_TIME * KERNELS_PER_STEP):
        count = min(most, kernels - first)
        issued = now + np.cumsum(draw.integers(4500, 6000, count))
        returned = issued + draw.integers(3000, 4000, count)
        lengths = draw.integers(900, 1100, count)
        start, now = _in_turn(returned + 2000, lengths + 1000), int(issued[-1])
        zeros, ids = np.zeros(count, np.int64), {"correlation_id": first + 1 + np.arange(count)}
        yield Batch("kernels", templates, zeros, start, start + lengths, ids)
        yield Batch("host_calls", _CALLS, zeros, issued, returned, ids)
