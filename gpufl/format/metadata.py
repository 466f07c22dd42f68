"""Converts between a process's typed metadata and the header and notes of its file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, get_args, get_origin

import msgspec

from gpufl.format.validation import JsonObject, typed, typed_note
from gpufl.model.process import Header, ProcessMetadata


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
