"""Converts between the JSON in a capture, which may be damaged or hostile, and typed metadata."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import NamedTuple, TypeVar, get_args, get_origin

import msgspec

from gpufl.model.process import Header, ProcessMetadata

MAX_DEPTH = 16
_MAX_DIGITS = 20  # 2**64 has so many.
_SURROGATE = re.compile("[\ud800-\udfff]")

JsonObject = dict[str, object]
_Type = TypeVar("_Type")


class InvalidError(Exception):
    """The message is a clause, for the caller to put in a sentence that names the file."""


def _integer(text: str) -> int:
    if len(text) > _MAX_DIGITS or (value := int(text)) >= 2**64:
        raise InvalidError("a number is out of range")
    return value


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise InvalidError("a number is not finite")
    return value


# msgspec's own parser cannot be used, since it refuses the surrogates that a manifest may hold.
_DECODER = json.JSONDecoder(parse_int=_integer, parse_float=_finite, parse_constant=_finite)
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def parse_object(data: bytes, *, surrogates: bool = False) -> JsonObject:
    """Return a JSON object that can be written out again, whatever its unknown keys hold.

    Lone surrogates cannot be encoded, and so are refused. `surrogates` allows them, since they
    are how Python keeps a command's argument that is not UTF-8.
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


def _check_depth(value: JsonObject | list[object], depth: int) -> None:
    if not depth:
        raise InvalidError("it is nested too deeply")
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, (dict, list)):
            _check_depth(item, depth - 1)


def typed(value: object, kind: type[_Type]) -> _Type:
    """Return parsed JSON as a `kind`, without its unknown keys. Raise InvalidError if it is not."""
    try:
        return msgspec.convert(value, kind)
    except UnicodeError:
        raise InvalidError("a text is not Unicode") from None
    except msgspec.ValidationError as error:
        # msgspec's message can quote the file, so only the path at its end is passed on.
        missing = re.match(r"Object missing required field `(\w+)`", str(error))
        within = re.search(r" - at `\$([\w.\[\]]*)`$", str(error))
        path = ".".join(found[1] for found in (within, missing) if found)
        raise InvalidError(f"`{path.lstrip('.')}` is missing or invalid") from None


class _Note(msgspec.Struct):
    note: str


def parse_note(payload: bytes) -> tuple[str, JsonObject]:
    """Return a note's kind and its other keys, which typed_note() has yet to check."""
    fields = parse_object(payload)
    kind = typed(fields, _Note).note
    del fields["note"]
    return kind, fields


def typed_note(kind: str, fields: JsonObject, as_type: type[_Type]) -> _Type:
    try:
        return typed(fields, as_type)
    except InvalidError as error:
        raise InvalidError(f"in `{kind}`, {error}") from None


class _NoteField(NamedTuple):
    """The field of ProcessMetadata that holds one kind of note."""

    name: str
    note_type: type[object]
    is_list: bool


_NOTE_FIELDS = {
    field.encode_name: _NoteField(
        field.name, get_args(field.type)[0], get_origin(field.type) is list
    )
    for field in msgspec.structs.fields(ProcessMetadata)
    if field.name not in Header.__struct_fields__
}


def from_header(header: JsonObject) -> ProcessMetadata:
    """Return the metadata of a process that has no notes yet. Raise InvalidError."""
    fields = msgspec.structs.asdict(typed(header, Header))
    # The report shows the options as they were written, so their unknown keys are kept.
    fields["options"] = header["options"]
    return ProcessMetadata(**fields)


def add_note(metadata: ProcessMetadata, kind: str, fields: JsonObject) -> None:
    """Ignore a note of an unknown kind, and raise InvalidError for one that is invalid."""
    if not (field := _NOTE_FIELDS.get(kind)):
        return
    note = typed_note(kind, fields, field.note_type)
    if isinstance(note, dict):
        note = fields  # A TypedDict goes into the report as it was written, like the options.
    if field.is_list:
        getattr(metadata, field.name).append(note)
    else:
        setattr(metadata, field.name, note)
    if kind == "hang":
        metadata.hang_ended = None


def to_header(metadata: ProcessMetadata) -> JsonObject:
    header = Header(**{name: getattr(metadata, name) for name in Header.__struct_fields__})
    return dict(msgspec.to_builtins(header))


def to_notes(metadata: ProcessMetadata) -> Iterator[JsonObject]:
    for kind, field in _NOTE_FIELDS.items():
        value = getattr(metadata, field.name)
        for note in value if field.is_list else filter(None, [value]):
            yield {"note": kind, **msgspec.to_builtins(note)}
