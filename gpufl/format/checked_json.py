"""Parses JSON that may be damaged, and holds it to the rules of schema.py."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from gpufl.format.schema import Rule

MAX_DEPTH = 16
_MAX_DIGITS = 20  # of 2**64
_SURROGATE = re.compile("[\ud800-\udfff]")


class InvalidError(Exception):
    """The message is a clause, for the caller to put in a sentence that names the file."""


def _integer(text: str) -> int:
    if len(text) > _MAX_DIGITS:
        raise InvalidError("a number is out of range")
    return int(text)


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise InvalidError("a number is not finite")
    return value


_DECODER = json.JSONDecoder(parse_int=_integer, parse_float=_finite, parse_constant=_finite)
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def parse(data: bytes, *, surrogates: bool = False) -> dict[str, Any]:
    """An object that can be written back as JSON, whatever its unknown keys hold.

    Arrow refuses lone `surrogates`, but they are how Python keeps an argument that is not UTF-8.
    """
    try:
        value = _DECODER.decode(data.decode("utf-8", "replace"))
    except (ValueError, RecursionError):
        raise InvalidError("it is not JSON") from None
    if not isinstance(value, dict):
        raise InvalidError("it is not a JSON object")
    _check_depth(value, MAX_DEPTH)
    # Only an escape can spell a surrogate.
    if not surrogates and b"\\u" in data and _SURROGATE.search(_ENCODER.encode(value)):
        raise InvalidError("a text is not Unicode")
    return value


def _check_depth(value: dict[str, Any] | list[Any], depth: int) -> None:
    if not depth:
        raise InvalidError("it is nested too deeply")
    for item in value.values() if isinstance(value, dict) else value:
        if type(item) in (dict, list):
            _check_depth(item, depth - 1)


def check(value: dict[str, Any], rule: Rule) -> None:
    if (place := _breach(value, rule)) is not None:
        raise InvalidError(f"`{place.lstrip('.')}` is missing or invalid")


def parse_note(payload: bytes, rules: dict[str, Rule]) -> dict[str, Any]:
    """`rules` has one for each kind of note that is known."""
    note = parse(payload)
    check(note, {"note": str})
    try:
        check(note, rules.get(note["note"], {}))
    except InvalidError as error:
        raise InvalidError(f"in `{note['note']}`, {error}") from None
    return note


def _breach(value: Any, rule: Rule) -> str | None:
    """The path to the first value that breaks its rule. It quotes nothing from the file."""
    if isinstance(rule, tuple):
        places = [_breach(value, each) for each in rule]
        return None if None in places else max(places, key=lambda place: len(place or ""))
    if isinstance(rule, dict):
        return _breach_in_object(value, rule) if isinstance(value, dict) else ""
    if isinstance(rule, list):
        if not isinstance(value, list) or any(len(value) > most for most in rule[1:]):
            return ""
        places = [_breach(item, rule[0]) for item in value]
        return next((place for place in places if place is not None), None)
    # By exact type, since True is an int.
    if isinstance(rule, range):
        return None if type(value) is int and value in rule else ""
    if isinstance(rule, type):
        return None if type(value) is rule else ""
    return None if value == rule else ""


def _breach_in_object(value: dict[str, Any], rules: dict[str, Rule]) -> str | None:
    for key, rule in rules.items():
        name = key.removesuffix("?")
        if key == "*":
            place = _breach(list(value.values()), [rule])
        elif name in value:
            place = _breach(value[name], rule)
        else:
            place = "" if name == key else None
        if place is not None:
            return f".{name}{place}"
    return None
