"""A range's entry in the summary's `roofline`, and the warnings about an arch file."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpufl.device.arch_file import Arch
from gpufl.model.verdict import some_names
from gpufl.sections.ranges.tree import shortened
from gpufl.sections.roofline.ceilings import RATED, ceilings_for
from gpufl.sections.roofline.totals import BOUNDS, RangeKey, RangeSums
from gpufl.sections.roofline.types import Ceilings, RooflineRange, SpeedOfLight

_BENCH = "`gpufl bench -o arch.json`"
# A range is judged at the sampled clock if that is known for this long, or for half of its time.
_LEAST_CLOCKED_NS = 100_000_000


def describe_range(key: RangeKey, sums: RangeSums, arch: Arch) -> RooflineRange:
    roof, own_ns = ceilings_for(key.card, key.dtype, arch), sums.own_ns
    moved = sums.bytes if key.has_bytes else None
    unclassed = _why_unclassed(key, sums, roof)
    roofline_ns = None if unclassed else sum(sums.limited_ns.tolist())
    compute_ns, transfer_ns, latency_ns = (round(each, 3) for each in sums.ceiling_ns.tolist())
    fixed_ns = sums.launches * (arch.empty_kernel_us or 0) * 1e3
    return {
        "path": list(map(shortened, key.path)),
        "dtype": key.dtype or None,
        "gpu": key.card.name,
        "count": sums.count,
        "launches": sums.launches,
        "gpu_ns": sums.gpu_ns,
        "own_ns": own_ns,
        "flops": sums.flops,
        "bytes": moved,
        "bound": None if unclassed else BOUNDS[sums.limited_ns.argmax()],
        "unclassed": unclassed,
        "compute_ns": compute_ns if roof["tflops"] or not sums.flops else None,
        "transfer_ns": transfer_ns if roof["gbps"] and moved else None,
        "latency_ns": latency_ns if roof["latency_us"] else None,
        "roofline_ns": roofline_ns and round(roofline_ns, 3),
        "roofline_share": roofline_ns and round(roofline_ns / own_ns, 4),
        "ceilings": roof,
        "speed_of_light": _speed_of_light(key, sums, roof) if sums.flops and own_ns else None,
        "launch_call_ns": sums.launch_call_ns,
        "launch_share": round(min(fixed_ns / own_ns, 1), 4) if fixed_ns and own_ns else None,
    }


def _why_unclassed(key: RangeKey, sums: RangeSums, roof: Ceilings) -> str | None:
    kind = roof["kind"]
    if not sums.own_ns:
        return "it owns no finished GPU work"
    if not key.has_bytes:
        return "it declares no bytes="
    if sums.flops and not kind:
        return "its dtype= is not a known one, such as bf16, fp32 or fp8"
    if sums.flops and kind and not roof["tflops"]:
        if key.card.rate(kind) == "unsupported":
            return f"{kind} is unsupported on this card"
        return f"this card's {kind} rate is unknown; measure it with {_BENCH}"
    if not roof["gbps"]:
        return f"this card's bandwidth is unknown; measure it with {_BENCH}"
    return None


def _speed_of_light(key: RangeKey, sums: RangeSums, roof: Ceilings) -> SpeedOfLight:
    """Compare the range's arithmetic rate with the most that the card can do at its clock."""
    card, kind = key.card, roof["kind"] if key.dtype else None
    was_sampled = sums.clocked_ns >= min(_LEAST_CLOCKED_NS, sums.own_ns / 2)
    clock = sums.clocked_ns_mhz / sums.clocked_ns if was_sampled else card.clock_mhz
    peak = card.peak_tflops(kind or "", clock)
    share = peak and sums.flops / sums.own_ns / 1e3 / peak
    return {
        "share": share and round(share, 4),
        "faulty": bool(share and share > 1),
        "rate": card.rate(kind) if kind else None,
        "sms": card.sms,
        "clock_mhz": None if clock is None else round(clock),
        "clock_source": "sampled" if was_sampled else "rated" if clock else None,
        "peak_tflops": peak and round(peak, 3),
    }


def arch_cautions(ranges: list[RooflineRange], arch: Arch) -> Iterator[str]:
    """Say where the arch file does not suit the work that it was applied to."""
    if not arch.mem_latency_us:
        yield (
            f"{arch.label} has no mem_latency_us, so no range can be LATENCY_BOUND. {_BENCH} "
            "measures it."
        )
    elif arch.latency_may_be_l2:
        yield f"The latency in {arch.label} is from a small table, and may be that of the L2 cache."
    classed = [(each["ceilings"], each["flops"]) for each in ranges if each["bound"]]
    rated = [roof["kind"] for roof, flops in classed if flops and roof["tflops_source"] == RATED]
    rated += ["mem_bw_gbps" for roof, _ in classed if roof["gbps_source"] == RATED]
    if lacking := some_names(filter(None, rated), 8):
        yield f"{arch.label} has no measured {lacking}, so the card's rated peak stands in."
    cards = (each["gpu"] for each in ranges if arch.name and not _is_like(arch.name, each["gpu"]))
    if others := some_names(cards):
        yield f"{arch.label} is of {some_names([arch.name or ''])}, and the work ran on {others}."


def _is_like(name: str, card: str) -> bool:
    """Files say "H100" for "NVIDIA H100 80GB HBM3", so only the words with digits are compared."""

    def models(text: str) -> set[str]:
        return set(re.findall(r"[a-z]*[0-9]{2}[a-z0-9]*", text.lower()[:200]))

    return models(name) <= models(card) or models(card) <= models(name)
