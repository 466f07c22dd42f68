"""Read an arch file: a card's measured ceilings, as `gpufl bench` and TraceLens write them.

People edit these files by hand, so keys match in any case, numbers may be quoted, and any Unicode
encoding is read. A key that is given twice with different values is refused.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpufl.errors import UsageError
from gpufl.model.wording import shown

MAX_BYTES = 1 << 20
_RATES = "max_achievable_tflops"
_NUMBER = re.compile(r"\s*\+?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*")
_RATE_KEY = re.compile(r"(?:matrix|vector)_[a-z0-9]+")
# Each key has a unit and a range. A value far outside any card's range was given in another unit.
_BOUNDS = {
    "mem_bw_gbps": ("GB/s", 1, 1e6),
    "mem_latency_us": ("microseconds", 0.001, 20),
    "empty_kernel_us": ("microseconds", 0.001, 200),
    _RATES: ("TFLOP/s", 0.001, 1e6),
}


@dataclass
class Arch:
    """A card's ceilings. One that the file leaves out or gives as 0 is None, or has no entry."""

    label: str = ""  # Messages call the file by this.
    name: str | None = None
    mem_bw_gbps: float | None = None
    mem_latency_us: float | None = None
    empty_kernel_us: float | None = None
    tflops: dict[str, float] = field(default_factory=dict)
    latency_may_be_l2: bool = False  # `gpufl bench` measured it in a table that L2 could serve.


def read_arch(source: str | os.PathLike[str] | Mapping[str, object]) -> Arch:
    """Read a file or its parsed content. Raise UsageError, naming the key that is at fault."""
    if not isinstance(source, str | os.PathLike | Mapping):
        raise UsageError("arch= takes the path of a file from `gpufl bench`, or its dict.")
    label = "the arch dict" if isinstance(source, Mapping) else shown(source)
    try:
        return _to_arch(source if isinstance(source, Mapping) else _parse_file(source), label)
    except ValueError as error:
        raise UsageError(
            f"Cannot use {label} for the roofline: {error}. `gpufl bench -o arch.json` writes such "
            "a file."
        ) from None


def _parse_file(path: str | os.PathLike[str]) -> Mapping[str, object]:
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
    # Only the name can have non-ASCII letters, and an editor may have saved them in any encoding.
    text = data.decode(json.detect_encoding(data), "replace")
    try:
        content = json.loads(text, object_pairs_hook=_without_conflicts, parse_int=float)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg}, line {error.lineno})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    return content


def _without_conflicts(pairs: list[tuple[str, object]]) -> dict[str, object]:
    content: dict[str, object] = {}
    for key, value in pairs:
        differs = content.setdefault(key, value) is not value and content[key] != value
        if differs and (key in _BOUNDS or _RATE_KEY.fullmatch(key)):
            raise ValueError(f"`{key}` is given twice, with different values")
    return content


def _normalize_keys(content: Mapping[str, object]) -> dict[str, object]:
    return _without_conflicts([(str(key).strip().lower(), each) for key, each in content.items()])


def _number(key: str, value: object, bounds: tuple[str, float, float]) -> float | None:
    unit, least, most = bounds
    if value is None or value == "":
        return None
    number = float(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value
    if isinstance(number, int | float) and not isinstance(number, bool):
        if number == 0:  # TraceLens writes 0 for what it did not measure.
            return None
        if least <= number <= most:
            return float(number)
    raise ValueError(
        f"`{key}` must be a plain number of {unit}, from {least:g} to {most:,.0f}, and not "
        f"{str(value)[:40]!r}"
    )


def _to_arch(given: Mapping[str, object], label: str) -> Arch:
    content = _normalize_keys(given)
    name, rates = content.get("name"), content.get(_RATES)
    if not isinstance(rates, Mapping | None):
        raise ValueError(f"`{_RATES}` must be an object, with keys such as matrix_bf16")
    arch = Arch(label, name if isinstance(name, str) else None)
    for key in (key for key in _BOUNDS if key != _RATES):
        setattr(arch, key, _number(key, content.get(key), _BOUNDS[key]))
    for key, value in _normalize_keys(rates or {}).items():
        if _RATE_KEY.fullmatch(key) and (rate := _number(key, value, _BOUNDS[_RATES])):
            arch.tflops[key] = rate
    match content.get("gpufl"):
        case {"measurements": {"mem_latency_us": {"is_dram": False}}}:
            arch.latency_may_be_l2 = True
    if not (arch.mem_bw_gbps or arch.mem_latency_us or arch.tflops):
        raise ValueError(f"it has no value for `mem_bw_gbps`, `mem_latency_us` or `{_RATES}`")
    return arch
