"""Tables as CSV files, in which no name can act as a spreadsheet's formula."""

from __future__ import annotations

import re
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
from pyarrow.csv import CSVWriter

from gpufl.exporters.export import Export, Plan, first_line
from gpufl.exporters.tables.files import plain_batches, plain_schema, plan_tables

# Spreadsheets skip leading space, and some take the full-width signs too. A leading apostrophe
# gets another, so that taking one off always gives the name back.
_FORMULA = re.compile(r"['\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# Every table's header is quoted throughout, and has these two columns side by side.
_OUR_HEADER = re.compile(rb'(?:"\w+",)*(?:"pid","process"|"process","pid")(?:,"[^"]+")*\n')


def plan(export: Export) -> Plan:
    return plan_tables(export, ".csv", write_csv, _has_our_header)


def write_csv(table: pa.Table, stream: BinaryIO) -> None:
    # The names of extra metrics come from the capture, so the header is made safe too.
    table = table.rename_columns([_as_text_cell(name) for name in table.column_names])
    for at, field in enumerate(table.schema):
        if pa.types.is_string(field.type):  # plain_batches() rewrites only dictionaries.
            table = table.set_column(at, field.name, table[at].dictionary_encode())
    schema = plain_schema(table)
    with CSVWriter(stream, schema) as writer:
        for batch in plain_batches(table, schema, _as_text_cells):
            writer.write_table(batch)


def _as_text_cell(text: str) -> str:
    text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return f"'{text}" if _FORMULA.match(text) else text


def _as_text_cells(texts: pa.Array) -> pa.Array:
    return pa.array(map(_as_text_cell, texts.to_pylist()), texts.type)


def _has_our_header(path: Path) -> bool:
    return _OUR_HEADER.fullmatch(first_line(path)) is not None
