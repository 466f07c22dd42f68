"""Reads a card's measured ceilings, as `gpufl bench` and TraceLens write them."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpufl.errors import UsageError
from gpufl.format.folder import shown

MAX_BYTES = 1 << 20
_RATES = "max_achievable_tflops"
_NUMBER = re.compile(r"\s*\+?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*")
_RATE_KEY = re.compile(r"(?:matrix|vector)_[a-z0-9]+")
# Each key's unit and its range. A value far outside any card's is in another unit.
_BOUNDS = {
    "mem_bw_gbps": ("GB/s", 1, 1e6),
    "mem_latency_us": ("microseconds", 0.001, 20),
    "empty_kernel_us": ("microseconds", 0.001, 200),
    _RATES: ("TFLOP/s", 0.001, 1e6),
}


@dataclass
class Arch:
    """None, or no entry, for what the file leaves out or gives as 0."""

    label: str = ""  # for messages
    name: str | None = None
    mem_bw_gbps: float | None = None
    mem_latency_us: float | None = None
    empty_kernel_us: float | None = None
    tflops: dict[str, float] = field(default_factory=dict)
    latency_may_be_l2: bool = False  # `gpufl bench` says so of a small table


def read_arch(source: str | os.PathLike[str] | Mapping[str, Any]) -> Arch:
    """From a file, or from what it would hold. Raises UsageError, with the key that is at fault."""
    if not isinstance(source, str | os.PathLike | Mapping):
        raise UsageError("arch= takes the path of a file from `gpufl bench`, or its dict.")
    label = "the arch dict" if isinstance(source, Mapping) else shown(os.fspath(source))
    try:
        return _checked(source if isinstance(source, Mapping) else _parsed(source), label)
    except ValueError as error:
        raise UsageError(
            f"Cannot use {label} for the roofline: {error}. `gpufl bench -o arch.json` writes such "
            "a file."
        ) from None


def _parsed(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
    # Only the name can hold other letters, and an editor may have saved those in any encoding.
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


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        differs = content.setdefault(key, value) is not value and content[key] != value
        if differs and (key in _BOUNDS or _RATE_KEY.fullmatch(key)):
            raise ValueError(f"`{key}` is given twice, with different values")
    return content


def _by_plain_key(content: Mapping[Any, Any]) -> dict[str, Any]:
    return _without_conflicts([(str(key).strip().lower(), each) for key, each in content.items()])


def _number(key: str, value: Any, bounds: tuple[str, float, float]) -> float | None:
    unit, least, most = bounds
    if value is None or value == "":
        return None
    number = float(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value
    if isinstance(number, int | float) and not isinstance(number, bool):
        if number == 0:  # TraceLens's word for "not measured"
            return None
        if least <= number <= most:
            return float(number)
    raise ValueError(
        f"`{key}` must be a plain number of {unit}, from {least:g} to {most:,.0f}, and not "
        f"{str(value)[:40]!r}"
    )


def _checked(given: Mapping[str, Any], label: str) -> Arch:
    content = _by_plain_key(given)
    name, rates = content.get("name"), content.get(_RATES)
    if not isinstance(rates, Mapping | None):
        raise ValueError(f"`{_RATES}` must be an object, with keys such as matrix_bf16")
    arch = Arch(label, name if isinstance(name, str) else None)
    for key in (key for key in _BOUNDS if key != _RATES):
        setattr(arch, key, _number(key, content.get(key), _BOUNDS[key]))
    for key, value in _by_plain_key(rates or {}).items():
        if _RATE_KEY.fullmatch(key) and (rate := _number(key, value, _BOUNDS[_RATES])):
            arch.tflops[key] = rate
    with contextlib.suppress(KeyError, TypeError):
        latency = content["gpufl"]["measurements"]["mem_latency_us"]
        arch.latency_may_be_l2 = latency["is_dram"] is False
    if not (arch.mem_bw_gbps or arch.mem_latency_us or arch.tflops):
        raise ValueError(f"it has no value for `mem_bw_gbps`, `mem_latency_us` or `{_RATES}`")
    return arch
