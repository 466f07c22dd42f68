"""The summary's `roofline`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpufl.device.arch_file import Arch
from gpufl.engine.selection import SelectedCapture
from gpufl.model.verdict import Verdict, some_names
from gpufl.sections.ranges.totals import MOST_PATHS, short_name
from gpufl.sections.roofline.ceilings import RATED, Ceilings, ceilings_for
from gpufl.sections.roofline.totals import BOUNDS, RooflineTotals, Subject

Entry = dict[str, Any]

_BENCH = "`gpufl bench -o arch.json`"
# The sampled clock stands for a range if it is known for so long, or for half of its time.
_LEAST_CLOCKED_NS = 100_000_000


def roofline(
    view: SelectedCapture, totals: RooflineTotals, given: Arch | None, verdict: Verdict
) -> Entry | None:
    """None if no range declares its work, unless an arch file was `given`."""
    if not totals.any_declared and not given:
        return None
    arch = given or Arch()
    ranked = sorted(totals.sums.items(), key=lambda each: (-each[1]["own_ns"], each[0].path))
    entries = [_entry(subject, sums, arch) for subject, sums in ranked[:MOST_PATHS]]
    if given:
        verdict.cautions.extend(_cautions(view, totals, entries, given))
    return {
        "arch": given and {"file": given.label, "name": given.name},
        "rule": "three-way" if arch.mem_latency_us else "two-way",
        "ranges": entries,
        "left_out": totals.left_out + sum(sums["count"] for _, sums in ranked[MOST_PATHS:]),
    }


def _cautions(
    view: SelectedCapture, totals: RooflineTotals, entries: list[Entry], arch: Arch
) -> Iterator[str]:
    if not entries:
        yield "There is no roofline: " + (
            "no range declares its work. Give gpufl.range() flops=, bytes= and dtype=."
            if not totals.any_declared
            else "--from and --to cut ranges, whose work is declared as a whole. Use --range."
            if view.selection.by_time
            else "no range with declared work is selected, or the launch calls were not recorded."
        )
        return
    if not arch.mem_latency_us:
        yield (
            f"{arch.label} has no mem_latency_us, so no range can be LATENCY_BOUND. {_BENCH} "
            "measures it."
        )
    elif arch.latency_may_be_l2:
        yield f"The latency in {arch.label} is from a small table, and may be that of the L2 cache."
    classed = [(each["ceilings"], each["flops"]) for each in entries if each["bound"]]
    keys = [roof["kind"] for roof, flops in classed if flops and roof["tflops_source"] == RATED]
    keys += ["mem_bw_gbps" for roof, _ in classed if roof["gbps_source"] == RATED]
    if lacking := some_names(keys, 8):
        yield f"{arch.label} has no measured {lacking}, so the card's rated peak stands in."
    cards = (each["gpu"] for each in entries if arch.name and not _is_like(arch.name, each["gpu"]))
    if others := some_names(cards):
        yield f"{arch.label} is of {some_names([arch.name or ''])}, and the work ran on {others}."


def _is_like(name: str, card: str) -> bool:
    """Files say "H100" for "NVIDIA H100 80GB HBM3", so only the words with digits are compared."""

    def models(text: str) -> set[str]:
        return set(re.findall(r"[a-z]*[0-9]{2}[a-z0-9]*", text.lower()[:200]))

    return models(name) <= models(card) or models(card) <= models(name)


def _entry(subject: Subject, sums: Mapping[str, Any], arch: Arch) -> Entry:
    roof, own_ns = ceilings_for(subject.card, subject.dtype, arch), sums["own_ns"]
    flops, moved = sums["flops"], sums["bytes"] if subject.has_bytes else None
    unclassed = _why_unclassed(subject, sums, roof)
    roofline_ns = None if unclassed else sum(sums[bound] for bound in BOUNDS)
    known = {
        "compute_ns": roof.tflops or not flops,
        "transfer_ns": roof.gbps and moved,
        "latency_ns": roof.latency_us,
    }
    fixed_ns = sums["launches"] * (arch.empty_kernel_us or 0) * 1e3
    return {
        "path": list(map(short_name, subject.path)),
        "dtype": subject.dtype or None,
        "gpu": subject.card.name,
        **{key: sums[key] for key in ("count", "launches", "gpu_ns", "own_ns")},
        "flops": flops,
        "bytes": moved,
        "bound": None if unclassed else max(BOUNDS, key=sums.__getitem__),
        "unclassed": unclassed,
        **{key: round(sums[key], 3) if has else None for key, has in known.items()},
        "roofline_ns": roofline_ns and round(roofline_ns, 3),
        "roofline_share": roofline_ns and round(roofline_ns / own_ns, 4),
        "ceilings": roof._asdict(),
        "speed_of_light": _speed_of_light(subject, sums, roof) if flops and own_ns else None,
        "launch_call_ns": sums["launch_call_ns"],
        "launch_share": round(min(fixed_ns / own_ns, 1), 4) if fixed_ns and own_ns else None,
    }


def _why_unclassed(subject: Subject, sums: Mapping[str, Any], roof: Ceilings) -> str | None:
    if not sums["own_ns"]:
        return "it owns no finished GPU work"
    if not subject.has_bytes:
        return "it declares no bytes="
    if sums["flops"] and not roof.kind:
        return "its dtype= is not a known one, such as bf16, fp32 or fp8"
    if sums["flops"] and not roof.tflops:
        if subject.card.rate(roof.kind or "") == "unsupported":
            return f"{roof.kind} is unsupported on this card"
        return f"this card's {roof.kind} rate is unknown; measure it with {_BENCH}"
    if not roof.gbps:
        return f"this card's bandwidth is unknown; measure it with {_BENCH}"
    return None


def _speed_of_light(subject: Subject, sums: Mapping[str, Any], roof: Ceilings) -> Entry:
    card, kind = subject.card, roof.kind if subject.dtype else None
    was_sampled = sums["clocked_ns"] >= min(_LEAST_CLOCKED_NS, sums["own_ns"] / 2)
    clock = sums["clocked_ns_mhz"] / sums["clocked_ns"] if was_sampled else card.clock_mhz
    peak = card.peak_tflops(kind or "", clock)
    share = peak and sums["flops"] / sums["own_ns"] / 1e3 / peak
    return {
        "share": share and round(share, 4),
        "faulty": bool(share and share > 1),
        "rate": card.rate(kind) if kind else None,
        "sms": card.sms,
        "clock_mhz": clock and round(clock),
        "clock_source": "sampled" if was_sampled else "rated" if clock else None,
        "peak_tflops": peak and round(peak, 3),
    }
