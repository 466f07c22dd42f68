"""Each kernel's PC samples by stall reason, and an account of the samples that fit no kernel."""

from __future__ import annotations

from gpufl.engine.grouping import sum_by
from gpufl.engine.selection import SelectedCapture
from gpufl.model.selection import Selection
from gpufl.model.verdict import Verdict
from gpufl.sections.kernels.entries import KernelEntries, cubin_variant
from gpufl.sections.samples.totals import account_for_samples, check_samples, stalls_by_kernel
from gpufl.sections.samples.types import Keys as Keys
from gpufl.sections.section import Context, Section


class Samples(Section[Keys]):
    needs_pass, detailed = "pcsampling", False

    def summarize(self, context: Context, summary: Keys) -> None:
        view, kernels = context.view, KernelEntries(summary)
        table = view.table("pc_samples")
        for name, stalls in stalls_by_kernel(table).items():
            kernels[name]["samples"], kernels[name]["stalls"] = sum(stalls.values()), stalls
        for row in sum_by(table, ["name", "cubin_crc"], ["samples"]).to_pylist():
            if row["name"] in kernels:
                cubin_variant(kernels[row["name"]], row["cubin_crc"])["samples"] = row["samples"]
        for process in summary["processes"]:
            process["samples"] = 0 if context.covers(process, "pcsampling") else None
        for row in sum_by(table, ["process"], ["samples"]).to_pylist():
            summary["processes"][row["process"]]["samples"] = row["samples"]
        if view.selection.within_processes:  # The account has no times by which to cut it.
            view = SelectedCapture(view.whole, Selection(ranks=view.selection.ranks))
        summary["sampling"] = account_for_samples(view)

    def check(self, context: Context, summary: Keys, verdict: Verdict) -> None:
        if summary["sampling"]:
            # Kernels that only the sass pass met say nothing about the sampled run.
            met = {k["name"]: k for k in summary["kernels"] if k["launches"] or k["samples"]}
            check_samples(context.view.whole, summary["sampling"], met, verdict)
