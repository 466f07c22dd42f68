"""What the rules are given: a sample of work with its lines, and what is not yet claimed of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

from gpufl.device.arch_file import Arch
from gpufl.engine.counters.matching import match_rows
from gpufl.engine.job import job_of
from gpufl.engine.operators.charges import charges_of
from gpufl.engine.operators.inputs import Tensor, parse, tensors
from gpufl.engine.process_view import ProcessView
from gpufl.engine.stacks.frames import Kind
from gpufl.model.arrays import Array, group
from gpufl.model.callees import callee_of, code_of, function_label
from gpufl.model.finding import LEAST_NS, Finding
from gpufl.model.names.families import is_whole_replay
from gpufl.model.names.roles import Role
from gpufl.model.owners import Owner
from gpufl.model.summary import Measure, SourceLine
from gpufl.model.wording import clip, duration, file_and_line
from gpufl.sections.counters.figures import Figures
from gpufl.sections.counters.launches import CountedLaunches
from gpufl.sections.roofline.ceilings import Card
from gpufl.sections.stacks.naming import LineNames
from gpufl.sections.work.sample import Sample

LEAST_SHARE = 0.03
MOST_OF_A_KIND = 2
_MOST_LINES_NAMED = 4
_NEARLY_ALL = 0.8
_MOST_OF_RANGE = 0.9
_MOST_OF_TIME = 0.8
_LEAST_SHARE_NAMED = 0.05


class StepWork:
    """The arrays have an entry for each row of the sample, and `rows` are indices into them."""

    def __init__(self, process: ProcessView, sample: Sample, arch: Arch | None = None) -> None:
        self._arch = arch
        self.process, self.sample, self.job = process, sample, job_of(process)
        self.card = Card.of(process.file.metadata.device(sample.device))
        self.stacks = stacks = process.stacks
        self.role, self.gpu_ns, self.frame = sample.role, sample.gpu_ns, sample.frame
        self.cost_ns: Array = sample.gpu_ns + sample.launch_ns  # What leaving a launch out saves.
        self.free: Array = sample.name > 0  # No finding has claimed these.
        self.free &= self.innermost(stacks.name, "XLA autotuning".__eq__) == 0
        self.free &= ~self.named(is_whole_replay)  # Nothing is known of what runs inside one.

        # These three are frames. `line` is the innermost line outside the framework.
        self.user_line: Array = stacks.user_line.take(self.frame)
        self.line: Array = stacks.library_line.take(self.frame)
        node = stacks.backward.take(self.frame)
        # Code that runs inside a node, such as a checkpoint's, is judged as forward code is.
        self.is_backward: Array = stacks.depth.take(node) > stacks.depth.take(self.line)
        forward = np.where(self.is_backward, stacks.parent.take(node), self.frame)
        # The innermost line of any owner. Backward work has that of its forward work.
        is_line = np.isin(stacks.kind, (Kind.PYTHON, Kind.SOURCE))
        self.site: Array = stacks.innermost(is_line).take(forward)
        self.module: Array = stacks.module.take(self.frame)
        # Whether a module of the framework's, such as nn.Linear, lies beneath the line.
        self.is_built_in: Array = stacks.depth.take(self.module) > stacks.depth.take(self.line)
        self.is_users: Array = stacks.owner.take(self.line) == Owner.USER

    def has_role(self, *roles: Role) -> Array:
        return np.isin(self.role, roles)

    def named(self, test: Callable[[str], object]) -> Array:
        """Return a mask of the rows whose name passes the test."""
        return np.array([bool(test(each)) for each in self.sample.names]).take(self.sample.name)

    def innermost(self, column: Array, test: Callable[[str], object]) -> Array:
        """Return each row's innermost frame whose text in a column passes the test, or 0."""
        found: Array = self.stacks.innermost(self.stacks.where_text(column, test)).take(self.frame)
        return found

    def line_keys(self, frames: Array) -> tuple[Array, Array, Array]:
        """Return the file, the function and the line of these frames."""
        file, name, line = self.stacks.file, self.stacks.name, self.stacks.line
        return file.take(frames), name.take(frames), line.take(frames)

    def function_keys(self, frames: Array) -> tuple[Array, ...]:
        """Return keys of these frames' functions, whose names may not be qualified.

        First lines tell those apart if they are known, and a `forward` has its module's class.
        """
        stacks, (file, name, line) = self.stacks, self.line_keys(frames)
        is_forward = stacks.where_text(stacks.name, "forward".__eq__).take(frames)
        owner = stacks.detail.take(stacks.module.take(frames)) * is_forward
        return file, name, line * (stacks.callee.take(frames) > 0), owner

    def shares_with(self, rows: Array, *keys: Array) -> Array:
        """Return a mask of the rows whose keys are those of any of these, and are not all 0."""
        number, first = group(*keys)
        marked = np.zeros(len(first), np.bool_)
        marked[number[rows]] = True
        mask: Array = marked.take(number) & np.any(keys, axis=0)
        return mask

    def groups(self, rows: Array, *keys: Array, most: int = MOST_OF_A_KIND) -> Iterator[Array]:
        """Group these rows by keys of all rows, and yield the groups that cost the most."""
        number = group(*(key.take(rows) for key in keys))[0]
        for at in np.argsort(-np.bincount(number, self.cost_ns[rows]), kind="stable")[:most]:
            yield rows[number == at]

    def heaviest(self, rows: Array, *keys: Array) -> int:
        """Return a row of the group that costs the most."""
        return int(next(self.groups(rows, *keys))[0])

    def time(self, rows: Array) -> float:
        return float(self.gpu_ns[rows].sum())

    def launches(self, rows: Array) -> int:
        return max(round(len(rows) * self.sample.weight), 1)

    def is_worth(self, saves_ns: float, share: float = LEAST_SHARE) -> bool:
        return saves_ns >= max(share * self.sample.step_ns, LEAST_NS)

    def kernel(self, rows: Array) -> str:
        """Return the name that costs the most."""
        return self.sample.names[int(self.sample.name[self.heaviest(rows, self.sample.name)])]

    @cached_property
    def _lines(self) -> LineNames:
        return LineNames(self.process.whole, self.stacks)

    def source_line(self, frame: int) -> SourceLine | None:
        return self._lines.call(self.stacks, frame) if frame else None

    def has_text(self, mask: Array, test: Callable[[str], object]) -> Array:
        """Return a mask of the marked rows whose line has source text that passes the test."""
        frames = [
            frame
            for frame in np.unique(self.line[mask]).tolist()
            if (line := self.source_line(frame)) and test(code_of(line))
        ]
        passes: Array = mask & np.isin(self.line, frames)
        return passes

    def place(self, frame: int) -> str:
        _, function, file, line, _ = self.stacks[frame]
        if self.stacks.callee[frame]:
            return clip(function_label(function, file.rpartition("/")[2], line))
        return file_and_line(file, line) if line else clip(function)

    def inputs(self, rows: Array) -> list[Tensor]:
        """Return the tensors that the costliest forward operator took, if --ops recorded them."""
        charges = charges_of(self.stacks)
        operator = charges.operator.take(charges.charged.take(self.frame))
        known = rows[(operator[rows] > 0) & ~self.is_backward[rows]]
        if not len(known):
            return []
        inputs = charges.operators[operator[self.heaviest(known, operator)]].inputs
        return [each for each in tensors(parse(inputs)) if each.shape]

    def over(self, rows: Array, with_dtype: bool = True) -> str:
        """Return the end of a title, such as " over float32 [8, 1024]", or "" without --ops."""
        if not (inputs := self.inputs(rows)):
            return ""
        largest = max(inputs, key=lambda each: (each.bytes, math.prod(each.shape or ())))
        dtype = f"{clip(largest.dtype, 16)} " if with_dtype and largest.element_bytes else ""
        return f" over {dtype}{list(largest.shape or ())}"

    def flops(self, rows: Array) -> float:
        """Return the FLOPs in a step of the calls that have these rows, or 0 if they are unknown.

        The counters give those that no operator's formula does.
        """
        charges = charges_of(self.stacks)
        chain = charges.chain.take(charges.charged.take(self.frame))
        # A call may begin with other work than these rows, such as a fill.
        calls = self.frame[self.shares_with(rows, chain, self.site * (chain > 0))]
        flops = float(charges.flops_begun().take(calls).sum())
        if not flops and (counted := self.counted):
            flops = float(self._by_row(counted.flops)[rows].sum())
        return flops * self.sample.weight

    @cached_property
    def counted(self) -> CountedLaunches | None:
        """The counters of the sample's kernels, if the process has any."""
        if not self.process.file.has_rows("measurements"):
            return None
        rows = self.sample.kernel_row
        return CountedLaunches(self.process, self._arch, match_rows(self.process, rows[rows >= 0]))

    def _by_row(self, of_kernels: Array, otherwise: int = 0) -> Array:
        values = np.full(len(self.frame), otherwise, of_kernels.dtype)
        values[self.sample.kernel_row >= 0] = of_kernels
        return values

    def by_counters(self, values: Iterable[float | None]) -> Array:
        """Return each row's value, given that of each of `counted.figures`. Trials have 0."""
        if not (counted := self.counted):
            return np.zeros(len(self.frame))
        return self._by_row(counted.spread(values) * ~counted.is_trial)

    def figures(self, rows: Array) -> Figures | None:
        """Return the counters of the rows' main configuration, if most of their time has any."""
        if not (counted := self.counted):
            return None
        number = self._by_row(counted.configuration, -1)
        known = rows[number[rows] >= 0]
        if self.time(known) <= _MOST_OF_TIME * self.time(rows):
            return None
        return counted.figures[int(number[self.heaviest(known, number)])]

    def peak_percent(self, rows: Array) -> float:
        """Return the mean share of the peak, over the time of those rows that have counters."""
        figures = self.counted.figures if self.counted else ()
        percent = self.by_counters(each.peak_percent for each in figures)[rows]
        return float(percent @ self.gpu_ns[rows] / max(self.time(rows[percent > 0]), 1))

    def room(self, rows: Array) -> float:
        """Return what well-tuned kernels would save of the rows' time in a step."""
        if not (counted := self.counted):
            return 0
        weight = self.sample.weight
        room_ns = counted.room_ns(self.gpu_ns[self.sample.kernel_row >= 0] / weight)
        return float(self._by_row(room_ns)[rows].sum()) * weight

    def declared_flops(self, rows: Array) -> float:
        """Return the FLOPs in a step of the ranges that declare some, and hold little but these."""
        ranges = self.process.ranges
        if not self.process.recorded_calls or not (ranges.shared("flops") > 0).any():
            return 0
        runs = self.process.ownership
        segment = runs.segment.take(self.sample.call)

        def by_range(at: Array) -> Array:
            passed = np.append(0, np.bincount(segment[at], self.gpu_ns[at], runs.segments).cumsum())
            return np.bincount(runs.range, passed[runs.stop] - passed[runs.first], len(ranges))

        own_ns, flops = by_range(rows), ranges.values("flops").astype(np.float64)
        fits = (flops > 0) & (own_ns > _MOST_OF_RANGE * by_range(np.arange(len(segment))))
        # Going by the rate counts neither nested ranges twice, nor rows outside ranges as free.
        return (
            float(flops[fits].sum() * self.sample.weight / own_ns[fits].sum() * self.time(rows))
            if fits.any()
            else 0
        )

    def time_at_peak(self, rows: Array, kind: str) -> float:
        """Return the least time that the rows' FLOPs need, or 0 if that is not known."""
        tflops = self.card.peak_tflops(kind, self.card.clock_mhz)
        return self.flops(rows) / tflops / 1000 if tflops else 0

    def claim(
        self, rows: Array, saves_ns: float, kind: str, title: str, cause: str, advice: str
    ) -> Finding:
        """Return a finding about these rows, which no later rule may then use."""
        self.free[rows] = False
        top = self.heaviest(rows, *self.line_keys(self.user_line))
        lines = self._places(rows, self.user_line)
        beneath = self._places(rows[self.line[rows] != self.user_line[rows]], self.line)
        gpu_ns, launch_ns = self.time(rows), float(self.sample.launch_ns[rows].sum())
        backward_ns = self.time(rows[self.is_backward[rows]])

        count, unit = self.launches(rows), " a step" if self.process.judged else ""
        evidence = f"{cause} {count:,} {'launch' if count == 1 else 'launches'}{unit}"
        evidence += f" {'takes' if count == 1 else 'take'} {duration(gpu_ns)} on the GPU"
        if backward_ns > _LEAST_SHARE_NAMED * gpu_ns:
            evidence += f", {backward_ns / gpu_ns:.0%} of it backward"
        if saves_ns > (1 + _LEAST_SHARE_NAMED) * gpu_ns:
            evidence += f", and it waits {duration(launch_ns)} for the host to launch them"
        evidence += "."
        if lines[1:]:
            evidence += f" This also covers {', '.join(lines[1:])}."
        if beneath:
            evidence += f" The work comes from {', '.join(beneath)}."
        measures: dict[str, Measure] = {
            "launches": count,
            "gpu_ns": round(gpu_ns),
            "backward_ns": round(backward_ns),
            "lines": lines,
            "library_lines": beneath,
            "top_kernel": self.kernel(rows),
        }
        share, line = saves_ns / self.sample.step_ns, self.source_line(self.user_line[top])
        if line and "callee" in line:
            line["callee"] = self._chief_callee(rows, top)
        return Finding(
            kind, title, evidence, advice, share, measures, call_site=line, saves_ns=round(saves_ns)
        )

    def _chief_callee(self, rows: Array, top: int) -> str | None:
        """Return the call that has nearly all that these rows cost in the function of row `top`."""
        own = rows[self.shares_with(np.array([top]), *self.line_keys(self.user_line))[rows]]
        callee = self.stacks.callee.take(self.user_line)
        chief = next(self.groups(own, callee))
        if self.cost_ns[chief].sum() < _NEARLY_ALL * self.cost_ns[own].sum():
            return None
        return callee_of(self.stacks.texts[callee[chief[0]]])

    def _places(self, rows: Array, frames: Array) -> list[str]:
        """Name the few lines among `frames` at which these rows cost the most."""
        least = _LEAST_SHARE_NAMED * self.cost_ns[rows].sum()
        return [
            self.place(frames[each[0]])
            for each in self.groups(rows, *self.line_keys(frames), most=_MOST_LINES_NAMED)
            if frames[each[0]] and self.cost_ns[each].sum() >= least
        ]
