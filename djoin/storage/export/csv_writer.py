"""Format an Arrow table as CSV or TSV that reads back to the same values.

Arrow's own writer quotes either all text or none. This one quotes only the cells that need it.
"""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, contiguous, physical_type
from djoin.kernels.columns.uuids import UUID, uuid_text
from djoin.kernels.compiled import text_buffers
from djoin.storage.text.csv.dialect import SEPARATORS

_FORMULA = r"^([\t\r]|\s*[-+=@])"
_NEEDS_QUOTES = r'["{}\r\n]|^[ \t]|[ \t]$|^$|^\\N$'


def require_writable(schema: pa.Schema) -> None:
    """Raise if a column is nested or binary, which CSV can't hold."""
    for field in schema:
        is_bytes = physical_type(field.type) == pa.large_binary()
        if pa.types.is_nested(field.type) or is_bytes or pa.types.is_fixed_size_binary(field.type):
            raise InputError(
                f"CSV can't hold the column {field.name!r} ({field.type}). "
                "Write Parquet instead, or leave the column out."
            )


def header(schema: pa.Schema, *, spreadsheet: bool, sep: str = ",") -> bytes:
    """Return the line of column names."""
    names = pa.table([[name] for name in schema.names], schema.names)
    return lines(names, spreadsheet=spreadsheet, sep=sep, is_header=True)


def lines(table: pa.Table, *, spreadsheet: bool, sep: str = ",", is_header: bool = False) -> bytes:
    """Return the rows as UTF-8 lines.

    With ``spreadsheet``, text that starts like a formula gets a ``'`` before it.
    """
    # A reader that has to find the separator goes by the header, unless that is a single name.
    separators = SEPARATORS if is_header or table.num_columns == 1 else sep
    cells = [_cells(column, spreadsheet, separators).fill_null("") for column in table.columns]
    rows, blank = joined(*cells, between=sep), sep * (len(cells) - 1)
    # Without the quotes, a row of nulls would be skipped as a blank one.
    return as_lines(pc.if_else(pc.equal(rows, blank), pa.scalar(f'""{blank}', rows.type), rows))


def as_lines(rows: Column) -> bytes:
    """Return a column of text as UTF-8, with a line break after each value."""
    rows = joined(rows, "\n")
    offsets, data = text_buffers(contiguous(rows))
    return data[offsets[0] : offsets[-1]].tobytes()


def as_text(column: Column) -> Column:
    """Return a flat column's values as the text that reads back to them. Nulls stay null."""
    if column.type == UUID:
        return uuid_text(contiguous(column)).cast(pa.large_string())
    if pa.types.is_decimal(column.type):
        return _without_exponents(column.cast(pa.large_string()))
    is_extension = isinstance(column.type, pa.BaseExtensionType)
    if pa.types.is_duration(column.type) or (
        is_extension and not isinstance(column.type, pa.JsonType)
    ):
        column = pa.array(column.to_pandas().astype("str"))  # Arrow would drop the unit.
    return column.cast(pa.large_string())


def _without_exponents(decimals: Column) -> Column:
    """Spell out what Arrow writes like ``0E-10``, beside which long decimals would be text."""
    short = pc.unique(decimals.filter(pc.match_substring(decimals, "E")))
    spelled = pa.array([f"{Decimal(x):f}" for x in short.to_pylist()], pa.large_string())
    return pc.coalesce(pc.take(spelled, pc.index_in(decimals, short)), decimals)


def _cells(column: Column, spreadsheet: bool, separators: str) -> Column:
    """Return a column's values as cells, quoted where needed."""
    cells = as_text(column)
    is_extension = isinstance(column.type, pa.BaseExtensionType)
    if not (
        is_extension
        or physical_type(column.type) == pa.large_string()
        or pa.types.is_duration(column.type)
    ):
        return cells
    if spreadsheet:
        cells = pc.replace_substring_regex(cells, _FORMULA, r"'\1")
    quoted = joined('"', pc.replace_substring(cells, '"', '""'), '"')
    return pc.if_else(
        pc.match_substring_regex(cells, _NEEDS_QUOTES.format(separators)), quoted, cells
    )


def joined(*parts: Column | str, between: str = "") -> Column:
    """Return columns of text and pieces of text, end to end in each row."""
    texts = (
        pa.scalar(x, pa.large_string()) if isinstance(x, str) else x for x in (*parts, between)
    )
    return pc.binary_join_element_wise(*texts)
