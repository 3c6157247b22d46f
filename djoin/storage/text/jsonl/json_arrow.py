"""Read JSON Lines with Arrow's parser, wherever that gives just what Python's parser would.

Left to itself, Arrow makes timestamps of text, rounds long numbers, and takes rows that share a
line or span several. So it is given the types, and a scan of the bytes rules out the rest. Where a
function here returns None, the caller parses those lines in Python.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from djoin.kernels.columns.arrays import arrow_type
from djoin.kernels.json_lines import QUOTE, SKIP, ScannedLines, Scanner
from djoin.storage.text import types as text_types
from djoin.storage.text.jsonl.json_values import (
    LARGEST_EXACT_INTEGER,
    NUMERALS,
    UNTYPABLE,
    fits_float,
    widest,
)

_BARE_TYPES = (pa.null(), pa.bool_(), pa.int64(), pa.float64())


class ArrowReader:
    """Reads some fields of JSON Lines, each in a given type and with an action for the scan.

    ``known`` lists the other fields to expect. If ``closed``, lines with any more aren't read.
    """

    def __init__(
        self, fields: Mapping[str, tuple[pa.DataType, int]], known: Sequence[str], closed: bool
    ) -> None:
        self.schema = pa.schema({name: type_ for name, (type_, _) in fields.items()})
        self.closed = closed
        actions = dict.fromkeys(known, SKIP) | {name: x for name, (_, x) in fields.items()}
        self.scanner = _scanner(actions)

    def read(self, lines: memoryview) -> pa.Table | None:
        scan = self.scanner.scan(lines)
        if scan is None or (self.closed and scan.has_other_field):
            return None
        # Ignoring the fields that aren't read would also drop a struct's unexpected ones.
        nested = any(map(pa.types.is_nested, self.schema.types))
        table = _parsed(scan, self.schema, "infer" if nested else "ignore")
        if table is None or table.schema.types[: len(self.schema)] != self.schema.types:
            return None
        return table


def sample_table(lines: bytes, as_text: Sequence[str] = ()) -> pa.Table | None:
    """Return every field of the lines: some as text, and the rest in the type of their values."""
    scan = _scanner(dict.fromkeys(as_text, QUOTE)).scan(lines)
    given = pa.schema(dict.fromkeys(as_text, pa.string()))
    if scan is None or (table := _parsed(scan, given, "infer")) is None:
        return None
    schema = pa.schema({field.name: json_type(field.type) for field in table.schema})
    return table if schema == table.schema else _parsed(scan, schema, "error")


def json_type(type_: pa.DataType) -> pa.DataType:
    """Return the type with text in place of each part that JSON has no value for."""
    if pa.types.is_list(type_):
        return pa.list_(json_type(type_.value_type))
    if pa.types.is_struct(type_):
        return pa.struct({field.name: json_type(field.type) for field in type_})
    return type_ if type_ in _BARE_TYPES else pa.string()


def shared_type(samples: Sequence[pa.ChunkedArray]) -> pa.DataType:
    """Return the type that holds one field's values from every file, or else text."""
    types = dict.fromkeys(sample.type for sample in samples)
    if NUMERALS in types:
        if types.keys() - {NUMERALS, pa.null(), pa.int64(), pa.float64()}:
            return pa.string()
        numerals = [pa.chunked_array(sample.cast(NUMERALS)) for sample in samples]
        exact = arrow_type(text_types.infer(numerals, "."))
        return exact if pa.types.is_decimal(exact) else pa.string()
    try:
        shared = widest([pa.null(), *types])
        for sample in samples:
            if sample.type != shared and _has_large(sample, pa.int64()):
                pa.array(sample.to_pylist(), shared)  # Raises if the integer becomes a float.
    except UNTYPABLE:
        return pa.string()
    return shared


def _scanner(actions: Mapping[str, int]) -> Scanner:
    """Return a scanner that knows each name with and without escapes for what isn't ASCII."""
    return Scanner(
        {
            json.dumps(name, ensure_ascii=escaped)[1:-1].encode(): action
            for name, action in actions.items()
            for escaped in (True, False)
        }
    )


def _parsed(scan: ScannedLines, schema: pa.Schema, other_fields: str) -> pa.Table | None:
    if not all(map(fits_float, scan.long_numbers)):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(scan.data)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(scan.data) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior=other_fields),
        )
        table.validate(full=True)  # Not every version of the parser checks UTF-8.
    except UNTYPABLE:
        return None
    rounded = scan.has_long_integer and any(_has_large(x, pa.float64()) for x in table.columns)
    return None if rounded or table.num_rows != scan.rows else table


def _has_large(column: pa.ChunkedArray, type_: pa.DataType) -> bool:
    """Return whether any number of this type, at any depth, is where floats skip integers."""
    bounds = (pc.min_max(leaf).as_py() for leaf in _leaves(column) if leaf.type == type_)
    return any(abs(x or 0) >= LARGEST_EXACT_INTEGER for pair in bounds for x in pair.values())


def _leaves(column: Any) -> Iterator[Any]:
    if pa.types.is_list(column.type):
        yield from _leaves(pc.list_flatten(column))
    elif pa.types.is_struct(column.type):
        for field in column.flatten():
            yield from _leaves(field)
    else:
        yield column
