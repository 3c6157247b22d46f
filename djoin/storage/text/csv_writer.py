"""Format an Arrow table as CSV or TSV that reads back to the same values.

Arrow's own writer quotes either all text or none. This one quotes only the cells that need it.
"""

import pyarrow as pa
import pyarrow.compute as pc

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, contiguous, physical_type
from djoin.kernels.columns.uuids import UUID, uuid_text
from djoin.kernels.compiled import text_buffers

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
    return lines(
        pa.table([[name] for name in schema.names], schema.names), spreadsheet=spreadsheet, sep=sep
    )


def lines(table: pa.Table, *, spreadsheet: bool, sep: str = ",") -> bytes:
    """Return the rows as UTF-8 lines.

    With ``spreadsheet``, text that starts like a formula gets a ``'`` before it.
    """
    blank = '""' if table.num_columns == 1 else ""  # An empty line would be no row.
    cells = [_cells(column, spreadsheet, sep).fill_null(blank) for column in table.columns]
    return as_lines(joined(*cells, between=sep))


def as_lines(rows: Column) -> bytes:
    """Return a column of text as UTF-8, with a line break after each value."""
    rows = joined(rows, "\n")
    offsets, data = text_buffers(contiguous(rows))
    return data[offsets[0] : offsets[-1]].tobytes()


def as_text(column: Column) -> Column:
    """Return a flat column's values as the text that reads back to them. Nulls stay null."""
    if column.type == UUID:
        return uuid_text(contiguous(column)).cast(pa.large_string())
    is_extension = isinstance(column.type, pa.BaseExtensionType)
    if pa.types.is_duration(column.type) or (
        is_extension and not isinstance(column.type, pa.JsonType)
    ):
        column = pa.array(column.to_pandas().astype("str"))  # Arrow would drop the unit.
    return column.cast(pa.large_string())


def _cells(column: Column, spreadsheet: bool, sep: str) -> Column:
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
    return pc.if_else(pc.match_substring_regex(cells, _NEEDS_QUOTES.format(sep)), quoted, cells)


def joined(*parts: Column | str, between: str = "") -> Column:
    """Return columns of text and pieces of text, end to end in each row."""
    texts = (
        pa.scalar(x, pa.large_string()) if isinstance(x, str) else x for x in (*parts, between)
    )
    return pc.binary_join_element_wise(*texts)
