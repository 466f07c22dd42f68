"""Each kernel's PC samples by stall reason, and an account of the samples that fit no kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from gpufl.engine.selection import SelectedCapture
from gpufl.model.arrays import rows_in, sum_by
from gpufl.model.finding import Finding
from gpufl.model.names.families import is_communication
from gpufl.model.selection import Selection
from gpufl.model.verdict import Verdict
from gpufl.sections.kernels.entries import KernelEntries, cubin_variant
from gpufl.sections.kernels.stalls import FEW_SAMPLES
from gpufl.sections.samples import tables
from gpufl.sections.samples.checks import check_samples
from gpufl.sections.samples.types import Keys as Keys
from gpufl.sections.samples.types import Sampling
from gpufl.sections.section import Context, Section


class Samples(Section[Keys]):
    needs_pass, detailed = "pcsampling", False
    position = 80
    tables = staticmethod(tables.tables)

    def summarize(self, context: Context, summary: Keys) -> None:
        view, kernels, processes = context.view, KernelEntries(summary), summary["processes"]
        for entry in processes:
            entry["samples"] = 0 if context.covers(entry, "pcsampling") else None
        rows, names = view.counts("pc_samples"), view.whole.names
        stalls: dict[str, Counter[str]] = defaultdict(Counter)
        for code, stall, samples in rows_in(sum_by(rows, ("name", "stall"), ["samples"])):
            if samples:
                stalls[names[code]][view.whole.texts[stall]] = samples
        for name, counts in stalls.items():
            kernels[name]["samples"] = counts.total()
            kernels[name]["stalls"] = commonest_first(counts)
        for code, checksum, samples in rows_in(sum_by(rows, ("name", "cubin_crc"), ["samples"])):
            if names[code] in kernels:
                variant = cubin_variant(kernels[names[code]], checksum)
                variant["samples"] = (variant["samples"] or 0) + samples
        for index, samples in rows_in(sum_by(rows, ["process"], ["samples"])):
            processes[index]["samples"] = samples
        summary["sampling"] = _account(view)

    def check(self, context: Context, summary: Keys, verdict: Verdict) -> None:
        if summary["sampling"]:
            # Kernels that only the sass pass met say nothing about the sampled run.
            met = [each for each in summary["kernels"] if each["launches"] or each["samples"]]
            check_samples(context.view.whole, summary["sampling"], met, verdict)

    def findings(self, context: Context, summary: Keys) -> Iterator[Finding]:
        """Say so when most of the work cannot be judged by its samples."""
        # Where the kernel pass saw no launch, there was nothing to sample.
        if {each["launches"] for each in summary["processes"]} - {None} == {0}:
            return
        kernels = [each for each in summary["kernels"] if not is_communication(each["name"])]
        few = [each for each in kernels if (each["samples"] or 0) < FEW_SAMPLES]
        is_timed = any(each["own_ns"] for each in kernels)
        unjudged, total = (
            sum((each["own_ns"] if is_timed else each["samples"]) or 0 for each in some)
            for some in (few, kernels)
        )
        if 2 * unjudged < total or (summary["kernels"] and not kernels):
            return
        most = max((each["samples"] or 0 for each in few), default=0)
        which = "The kernels that took most of the time" if len(few) < len(kernels) else "Kernels"
        yield Finding(
            "too_few_samples",
            "Too few samples to judge stalls",
            f"{which} got too few samples: {most} at most, where each needs {FEW_SAMPLES}. More "
            "work, or a lower --sampling-period, gives more.",
            advice=None,
            share=None,
            measures={"most_samples": most, "needed": FEW_SAMPLES, "kernels": len(few)},
            is_footnote=True,
        )


def commonest_first(stalls: Counter[str]) -> dict[str, int]:
    return dict(sorted(stalls.items(), key=lambda each: (-each[1], each[0])))


def _account(view: SelectedCapture) -> Sampling:
    """Return where the selected ranks' samples went. The totals have no times to filter by."""
    if view.selection.within_processes:
        view = SelectedCapture(view.whole, Selection(ranks=view.selection.ranks))
    # CUPTI's header says that its total includes the dropped samples, but it does not.
    delivered, dropped, non_user = (
        int(view.counts("pc_totals")[f"{kind}_samples"].sum())
        for kind in ("total", "dropped", "non_user")
    )
    attributed = int(view.counts("pc_samples")["samples"].sum())
    period = max(file.metadata.options.get("sampling_period", 0) for file in view.whole.files)
    return {
        "period_cycles": 2**period,
        "total": delivered + dropped,
        "attributed": attributed,
        "non_user": non_user,
        "dropped": dropped,
        "lost": max(delivered - non_user - attributed, 0),
    }
