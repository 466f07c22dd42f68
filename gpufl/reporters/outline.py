"""What the page, the notebook and Markdown call things, and the facts that they open with."""

from __future__ import annotations

import shlex
from collections import Counter

from gpufl.model.names.printed_names import short_names_in
from gpufl.model.verdict import counted
from gpufl.model.wording import duration, short_names
from gpufl.reporters.old_table import clip
from gpufl.reporters.phrases import selection_in_words
from gpufl.reporters.picks import ACTIVITIES, Entry, time_by_family
from gpufl.sections.samples.totals import FEW_SAMPLES


def leading_stall(counts: Entry, least: int = FEW_SAMPLES) -> str | None:
    if not counts["samples"] or not counts["stalls"]:
        return None
    if counts["samples"] < least:
        return "too few samples"
    stall = max(counts["stalls"], key=counts["stalls"].get)
    return f"{stall} {counts['stalls'][stall] / counts['samples']:.0%}"


class Outline:
    def __init__(self, summary: Entry) -> None:
        self.summary = summary
        self.kernel_index = {each["name"]: at for at, each in enumerate(summary["kernels"])}
        self._shorts = short_names_in(summary)
        self.kernel_ns = sum(kernel["own_ns"] or 0 for kernel in summary["kernels"])
        self.passes = {name for each in summary["processes"] for name in each["passes"]}
        self.command = clip(shlex.join(summary["command"] or ()), 400)
        self._several = len({each["process"] for each in summary["time"] or ()}) > 1

    def short(self, name: str) -> str:
        """Returns what a kernel, a copy or a fill is called."""
        return clip(self._shorts.get(name) or short_names([name])[name])

    def process(self, index: int) -> str:
        process = self.summary["processes"][index]
        return f"Process {process['pid']}" if process["rank"] is None else f"Rank {process['rank']}"

    def device(self, entry: Entry) -> str:
        return f"{self._owner(entry)}GPU {entry['device']}"

    def graph(self, entry: Entry) -> str:
        return f"{self._owner(entry)}Graph {entry['graph_id']}"

    def _owner(self, entry: Entry) -> str:
        return f"{self.process(entry['process'])}, " if self._several else ""

    def facts(self) -> list[tuple[str, str]]:
        summary = self.summary
        cards = Counter(card["name"] for each in summary["processes"] for card in each["devices"])
        launches = sum(kernel["launches"] or 0 for kernel in summary["kernels"])
        timed = f"{duration(self.kernel_ns)} in {counted(launches, 'launch')}"
        facts = {
            "GPU": ", ".join(name for name, _ in cards.most_common(3)),
            "Ranks": len(summary["ranks"]) > 1 and f"{len(summary['ranks']):,}",
            "Passes": ", ".join(sorted(self.passes)),
            "Kernel time": launches and timed,
            "By kind": ", ".join(f"{name} {share:.0%}" for name, share in self.families()),
            "PC samples": summary["sampling"] and f"{summary['sampling']['total']:,}",
            "Xids": summary["xids"] == [] and "none",
            "Only": summary["filter"] and selection_in_words(summary["filter"]),
        }
        return [(label, clip(text, 300)) for label, text in facts.items() if text]

    def warnings(self) -> list[str]:
        return [*self.summary["warnings"], *(self.summary["filter"] or {}).get("notes", ())]

    def families(self) -> list[tuple[str, float]]:
        """The largest kinds of kernel and their shares, if the names place most of the time."""
        times = time_by_family(self.summary["kernels"])
        if len(times) < 2 or not 0 < self.kernel_ns <= 2 * times.total():
            return []
        return [(family, time / self.kernel_ns) for family, time in times.most_common(5)]

    def mean_device(self) -> Entry:
        devices = self.summary["time"]
        keys = ("span_ns", *(f"{name}_ns" for name in ACTIVITIES))
        return {key: sum(each[key] for each in devices) / len(devices) for key in keys}
