"""The notice of each Xid: where it happened, its likely side, and what ran just before."""

from __future__ import annotations

from gpufl.model.table import Notice
from gpufl.model.verdict import counted
from gpufl.model.wording import duration
from gpufl.sections.processes import endings
from gpufl.sections.report import Report
from gpufl.sections.telemetry.tables import gpu_label
from gpufl.sections.xids.events import in_words
from gpufl.sections.xids.types import Keys, LastKernel, Xid

_SIDES = {
    "application": "likely the application",
    "hardware": "likely the hardware",
    "driver": "likely the driver or the firmware",
    "consequence": "a consequence of something else",
}


def notices(report: Report[Keys]) -> tuple[list[Notice], int]:
    shown, left_out = report.first(report.summary["xids"])
    return [_notice(report, xid) for xid in shown], left_out


def _notice(report: Report[Keys], xid: Xid) -> Notice:
    end = endings.in_words(xid["ended_by"])
    if xid["exit_status"] is not None and xid["exit_status"] != xid["ended_by"]["status"]:
        end += f"; the command exited with status {xid['exit_status']}"
    last = ", after ".join(_launches(report, each) for each in xid["last_kernels"] or ())
    side = _SIDES.get(xid["side"], "unknown")
    facts = {
        "Where": _where(report, xid),
        "Side": f"{side}. An Xid names no process, so any on this GPU may be involved",
        "Target": f"process {xid['pid']} {end}",
        "Last kernels": "not traced at that time" if xid["last_kernels"] is None else last,
        "Try": xid["action"],
    }
    title = in_words(xid["code"], xid["device"] is not None)
    return Notice("Xid", title, [(label, text) for label, text in facts.items() if text])


def _where(report: Report[Keys], xid: Xid) -> str:
    where, origin = f"GPU {xid['gpu']} of nvidia-smi", report.summary["origin_ns"]
    if xid["device"] is not None:
        where = f"{gpu_label(xid, len(report.summary['processes']) > 1)} ({where})"
    if origin is not None and xid["time_ns"] >= origin:
        where += f", at about {duration(xid['time_ns'] - origin)}"
    if xid["count"] > 1:
        where += f", and {counted(xid['count'] - 1, 'time')} more"
    return where


def _launches(report: Report[Keys], kernel: LastKernel) -> str:
    remarks = [f"{kernel['launches']:,} launches"] * (kernel["launches"] > 1)
    remarks += ["no times"] * (not kernel["timed"])
    return report.short(kernel["name"]) + (f" ({', '.join(remarks)})" if remarks else "")
