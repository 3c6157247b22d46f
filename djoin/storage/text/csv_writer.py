"""Format an Arrow table as CSV that reads back to the same values.

Arrow's own writer quotes either all text or none. This one quotes only the cells that need it.
"""

import pyarrow as pa
import pyarrow.compute as pc

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, contiguous, physical_type
from djoin.kernels.columns.uuids import UUID, uuid_text
from djoin.kernels.compiled import text_buffers

_FORMULA = r"^([\t\r]|\s*[-+=@])"
_NEEDS_QUOTES = r'[",\r\n]|^[ \t]|[ \t]$|^$|^\\N$'


def require_writable(schema: pa.Schema) -> None:
    """Raise if a column is nested or binary, which CSV can't hold."""
    for field in schema:
        is_bytes = physical_type(field.type) == pa.large_binary()
        if pa.types.is_nested(field.type) or is_bytes or pa.types.is_fixed_size_binary(field.type):
            raise InputError(
                f"CSV can't hold the column {field.name!r} ({field.type}). "
                "Write Parquet instead, or leave the column out."
            )


def header(schema: pa.Schema, *, spreadsheet: bool) -> bytes:
    """Return the line of column names."""
    return lines(pa.table([[name] for name in schema.names], schema.names), spreadsheet=spreadsheet)


def lines(table: pa.Table, *, spreadsheet: bool) -> bytes:
    """Return the rows as UTF-8 lines.

    With ``spreadsheet``, text that starts like a formula gets a ``'`` before it.
    """
    blank = '""' if table.num_columns == 1 else ""  # An empty line would be no row.
    cells = [_cells(column, spreadsheet).fill_null(blank) for column in table.columns]
    rows = _joined(_joined(*cells, between=","), _text("\n"), between="")
    offsets, data = text_buffers(contiguous(rows))
    return data[offsets[0] : offsets[-1]].tobytes()


def _cells(column: Column, spreadsheet: bool) -> Column:
    """Return a column's values as CSV cells, quoted where needed. Nulls stay null."""
    if column.type == UUID:
        return uuid_text(contiguous(column))
    if isinstance(column.type, pa.JsonType):
        column = column.cast(pa.large_string())
    elif pa.types.is_duration(column.type) or isinstance(column.type, pa.BaseExtensionType):
        column = pa.array(column.to_pandas().astype("str"))  # Arrow would drop the unit.
    cells = column.cast(pa.large_string())
    if physical_type(column.type) != pa.large_string():
        return cells
    if spreadsheet:
        cells = pc.replace_substring_regex(cells, _FORMULA, r"'\1")
    quoted = _joined(_text('"'), pc.replace_substring(cells, '"', '""'), _text('"'), between="")
    return pc.if_else(pc.match_substring_regex(cells, _NEEDS_QUOTES), quoted, cells)


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, pa.large_string())


def _joined(*parts: Column, between: str) -> Column:
    return pc.binary_join_element_wise(*parts, _text(between))
