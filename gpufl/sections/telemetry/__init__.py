"""What each GPU's telemetry says about the time in which the recorded work ran."""

from __future__ import annotations

from collections.abc import Iterable

from gpufl.engine.activity import Activity
from gpufl.model.finding import Finding
from gpufl.model.verdict import Verdict
from gpufl.sections.section import Context, Section
from gpufl.sections.telemetry import tables
from gpufl.sections.telemetry.checks import check_telemetry
from gpufl.sections.telemetry.sample_weights import Weights, by_time, by_work
from gpufl.sections.telemetry.statistics import describe_track
from gpufl.sections.telemetry.throttling import throttling_findings
from gpufl.sections.telemetry.types import Keys as Keys


class Telemetry(Section[Keys]):
    needs_pass = None
    position = 20
    tables = staticmethod(tables.tables)

    def __init__(self) -> None:
        self._weights: dict[tuple[int, int], Weights] = {}  # By process and device.

    def add_device(self, context: Context, activity: Activity) -> None:
        process, device = activity.device.process.index, activity.device.number
        if (track := context.tracks.get(process, {}).get(device)) and len(track.time_ns):
            self._weights[process, device] = by_work(activity.device, track.time_ns)

    def summarize(self, context: Context, summary: Keys) -> None:
        view = context.view
        files = (run.telemetry_file for run in view.whole.runs)
        if not any(file and file.series for file in files):
            return
        summary["telemetry"] = [
            describe_track(
                track,
                summary["processes"][track.process],
                self._weights.get((track.process, track.device))
                or by_time(track.time_ns, view.period),
            )
            for track in view.tracks
            if len(track.time_ns)
        ]

    def check(self, context: Context, summary: Keys, verdict: Verdict) -> None:
        check_telemetry(context.view.whole, verdict)

    def findings(self, context: Context, summary: Keys) -> Iterable[Finding]:
        return throttling_findings(summary["telemetry"] or [], context.working_ns)
