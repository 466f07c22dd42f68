"""Cuts one run of a job down to what a comparison needs, so that many fit in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpufl.engine.selection import SelectedCapture, ranks_of, select
from gpufl.errors import UsageError
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import rows_in, sum_by
from gpufl.model.disk_arrays import is_long
from gpufl.model.names.families import is_whole_replay
from gpufl.model.selection import Selection
from gpufl.model.summary import Counters, Filter, Process
from gpufl.model.verdict import some_names
from gpufl.model.workers import in_processes
from gpufl.sections.processes.accounts import in_words, measured_passes
from gpufl.sections.summary import summarize
from gpufl.tools.diff.explanation.in_advance import InAdvance, in_advance
from gpufl.tools.diff.explanation.memory import Peak, peak_of
from gpufl.tools.diff.launches import Launches, Part, gather, read_launches
from gpufl.tools.diff.timelines import Timeline, read_timeline

_FEW_PROCESSES = 8  # Of more, the steps are not kept, and are found again for the one explained.


@dataclass
class Kernel:
    """What the passes of one run measured of one kernel."""

    launches: int | None  # The kernel pass saw this many.
    finished: Launches | None  # These are the ones among them that have times.
    stalls: dict[str, int]
    seen_launches: int  # The sass pass saw this many.
    counted_launches: int | None  # `instructions` covers this many of those, if that is known.
    instructions: int | None
    counters: Counters | None = None


@dataclass
class Measurement:
    """One run of the whole job."""

    paths: Sequence[str]  # There is one for each node, or one for all.
    kernels: dict[str, Kernel]
    timelines: list[Timeline]
    passes: set[str]
    complete: bool | None = True
    imported: bool = False  # Its completeness is unknown only because it was imported.
    failure: str | None = None  # How the program ended, if it did not succeed.
    terminated_worker: str | None = None  # The same for a process that its own job may have ended.
    warnings: list[str] = field(default_factory=list)
    command: list[str] | None = None
    filter: Filter | None = None
    processes: list[Process] = field(default_factory=list)
    selection: Selection = field(default_factory=Selection)
    peak: Peak | None = None
    in_advance: InAdvance | None = None
    on_disk: StoredCapture | None = None  # A large job's rows stay on the disk, so it is kept open.

    @property
    def path(self) -> str:
        return some_names(self.paths).replace("; ", " + ")

    @property
    def whole_graphs(self) -> list[str]:
        """The names of the graphs whose replays were recorded without their nodes."""
        return list(filter(is_whole_replay, self.kernels))

    @property
    def graph_options(self) -> set[str]:
        """The values of --graphs in the processes that gpufl itself has traced."""
        own = (e for e in self.processes if "kernel" in e["passes"] and not e["imported"])
        # A capture that began after CUDA has recorded the nodes, whatever it was asked.
        return {
            e["options"].get("graphs", "nodes") if e["readiness"]["from_first_kernel"] else "nodes"
            for e in own
        }


def mix_replays_and_nodes(runs: Sequence[Measurement]) -> bool:
    """Return whether some runs hide kernels in whole replays that the others may show."""
    options = {each for run in runs for each in run.graph_options}
    return len(options) > 1 and any(run.whole_graphs for run in runs)


def measure(paths: Sequence[str], stored: StoredCapture, selection: Selection) -> Measurement:
    """Measure the selected part of the run that was read from `paths`."""
    try:
        view = select(stored, selection)
    except UsageError as error:
        raise UsageError(f"In {some_names(paths)}: {error}") from None
    summary = summarize(view, details=False)
    timelines, finished = _read_processes(view)
    totals = sum_by(view.counts("sass_launches"), ["name"], ["launches"])
    seen = {stored.names[code]: launches for code, launches in rows_in(totals)}
    kernels = {
        each["name"]: Kernel(
            each["launches"],
            finished.get(each["name"]),
            each["stalls"] or {},
            seen.get(each["name"], 0),
            each["sass_launches"],
            each["inst_executed"],
            each["counters"],
        )
        for each in summary["kernels"]
    }
    unproven = [file.metadata for file in stored.files if file.metadata.unproven is not None]
    processes = summary["processes"]
    terminated = [each for each in processes if each["ended_by"]["signal"] == "SIGTERM"]
    # Only a launcher can tell that the job went on to succeed without them.
    workers = terminated if any(run.exit_status == 0 for run in stored.runs) else []
    others = [each for each in processes if each not in workers]
    return Measurement(
        paths,
        kernels,
        timelines,
        measured_passes(stored),
        summary["complete"],
        imported=bool(unproven) and all(each.imported for each in unproven),
        failure=next(_bad_endings(others), None) or next(_failed_runs(stored), None),
        terminated_worker=next(_bad_endings(workers), None),
        warnings=summary["warnings"],
        command=summary["command"],
        filter=summary["filter"],
        processes=processes,
        selection=selection,
        in_advance=in_advance(view, timelines),
        on_disk=stored if any(file.extent for file in stored.files) else None,
        peak=peak_of(view, processes, measured_passes(stored)),
    )


def _bad_endings(processes: Sequence[Process]) -> Iterator[str]:
    for process in processes:
        if (ending := process["ended_by"])["signal"] or ending["status"]:
            yield f"process {process['pid']} {in_words(ending)}"


def _failed_runs(stored: StoredCapture) -> Iterator[str]:
    for run in stored.runs:
        if run.exit_status:
            yield f"the program exited with status {run.exit_status}"
        elif run.raised:
            yield "the captured block raised an exception"


def _read_processes(view: SelectedCapture) -> tuple[list[Timeline], dict[str, Launches]]:
    """Return each process's timeline, and each kernel's launches."""

    # Process ids vary between runs, so the order is that of the ranks.
    order = np.argsort([-1 if r is None else r for r in ranks_of(view.whole)], kind="stable")
    chosen = order[view.processes[order]].tolist()
    sizes = [view.whole.files[index].row_counts.get("kernels", 0) for index in chosen]
    # A worker returns a process's launches in one piece, so a long process is read here.
    workers = 1 if any(map(is_long, sizes)) else view.whole.workers

    def read(index: int) -> tuple[Timeline | None, Iterable[Part]]:
        timeline = read_timeline(process := view.process(index))
        parts = read_launches(process, timeline)
        if timeline and len(chosen) > _FEW_PROCESSES:
            timeline = replace(timeline, steps=None)
        return timeline, list(parts) if workers > 1 else parts

    def all_parts() -> Iterator[Part]:
        for timeline, parts in in_processes(read, chosen, workers):
            timelines.extend([timeline] if timeline else [])
            yield from parts

    timelines: list[Timeline] = []
    by_code = gather(all_parts(), sum(sizes))
    return timelines, {view.whole.names[code]: each for code, each in by_code.items()}
