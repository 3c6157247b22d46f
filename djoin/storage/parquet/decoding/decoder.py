"""Decode the common kinds of Parquet column faster than Arrow's reader, and to the same values."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.arrays import physical_type
from djoin.kernels.columns.gather import gather_numbers
from djoin.kernels.compiled import Array, empty
from djoin.kernels.parquet import decimals, text, values
from djoin.kernels.parquet.access import PADDING
from djoin.settings import setting
from djoin.storage.parquet.decoding.chunks import (
    CODECS,
    HEADROOM,
    ColumnChunk,
    DamagedError,
    Pages,
    UnusualError,
)
from djoin.storage.parquet.footers import Footer
from djoin.storage.parquet.writers import needs_arrow

# An input that is smaller in both ways gains less than loading the kernels costs.
FEWEST_ROWS, _FEWEST_BYTES = 1_000_000, 32 * 2**20
FEWEST_GROUP_ROWS = 30_000
# Arrow is as fast on numbers whose encoded size, as a share of their plain size, is below the first
# of these, since they are in long runs. Above the second they are plain, and only Snappy gains.
GAINFUL_SHARES = (0.01, 0.9)

_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}
_OFFSETS = {
    pa.string(): np.int32,
    pa.binary(): np.int32,
    pa.large_string(): np.int64,
    pa.large_binary(): np.int64,
}
_VIEWS = (pa.string_view(), pa.binary_view())  # These are decoded to their physical type.


def suits(rows: int, nbytes: float) -> bool:
    """Return whether an input of this decoded size, over all its files, is to use the decoder."""
    return bool(setting("parquet-decoder")) and (rows >= FEWEST_ROWS or nbytes >= _FEWEST_BYTES)


def decodable(footer: Footer, groups: Sequence[int], names: Sequence[str]) -> list[str]:
    """Return the columns that are worth decoding here."""
    rows = [footer.groups[i].num_rows for i in groups]
    if not rows or min(rows) <= 0 or sum(rows) < FEWEST_GROUP_ROWS * len(rows):
        return []
    if needs_arrow(footer.stated.writer):
        return []
    return [name for name in names if _is_common(footer, groups, name)]


def _is_common(footer: Footer, groups: Sequence[int], name: str) -> bool:
    type_, leaf = footer.schema.field(name).type, footer.leaves[name][0]
    stored = footer.stored_leaves[leaf]
    chunks = [footer.chunk(i, leaf) for i in groups]
    codecs = {chunk.compression for chunk in chunks}
    encodings = {encoding for chunk in chunks for encoding in chunk.encodings}
    if not (codecs <= {"UNCOMPRESSED", *CODECS} and encodings <= _ENCODINGS):
        return False
    if stored.physical_type == "BYTE_ARRAY":
        # An extension type may have no hash.
        return type_ in [*_OFFSETS, *_VIEWS] and name not in footer.enums
    if stored.physical_type == "FIXED_LEN_BYTE_ARRAY":
        return bool(pa.types.is_decimal128(type_) and 1 <= stored.length <= type_.byte_width)
    if not (width := _WIDTHS.get(stored.physical_type)):
        return bool(stored.physical_type == "BOOLEAN" and type_ == pa.bool_())
    plain_size = width * sum(footer.groups[i].num_rows for i in groups)
    share = sum(chunk.total_uncompressed_size for chunk in chunks) / plain_size
    if share < GAINFUL_SHARES[0] or (share > GAINFUL_SHARES[1] and "SNAPPY" not in codecs):
        return False
    is_same = pa.types.is_primitive(type_) and type_.bit_width == 8 * width
    return bool(is_same or pa.types.is_decimal128(type_) or _is_narrow(type_))


def _is_narrow(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) and type_.bit_width < 32)


def decode_column(
    stream: Any, footer: Footer, groups: Sequence[int], name: str, coded: bool, picked: Array | None
) -> pa.ChunkedArray:
    """Read a ``decodable`` column. ``coded`` text is a dictionary.

    ``picked`` has the ascending numbers of the rows to give, some in each group, or None for all.

    This raises ``DamagedError``, or ``UnusualError`` if the pages show what the footer didn't.
    """
    type_, leaf = footer.schema.field(name).type, footer.leaves[name][0]
    stored = footer.stored_leaves[leaf]
    chunks, start = [], 0
    for column in (footer.chunk(i, leaf) for i in groups):
        chunks.append(ColumnChunk(stream, column, stored.max_definition_level > 0))
        if picked is not None:
            first, stop = np.searchsorted(picked, [start, start + column.num_values])
            chunks[-1].keep(picked[first:stop] - start)
        start += column.num_values
    if type_ == pa.bool_():
        return pa.chunked_array(map(_booleans, chunks))
    if stored.physical_type == "FIXED_LEN_BYTE_ARRAY":
        return pa.chunked_array([_fixed_decimals(x, type_, stored.length) for x in chunks])
    type_ = physical_type(type_) if type_ in _VIEWS else type_
    if type_ not in _OFFSETS:
        return pa.chunked_array([_numbers(chunks, type_, _WIDTHS[stored.physical_type])])
    if coded and not all(chunk.is_all_coded for chunk in chunks):
        raise UnusualError
    return pa.chunked_array([(_coded_text if coded else _text)(chunk, type_) for chunk in chunks])


def _numbers(chunks: Sequence[ColumnChunk], type_: pa.DataType, width: int) -> pa.Array:
    """Decode the chunks of a fixed-width column into one array."""
    rows = sum(chunk.rows for chunk in chunks)
    buffer = empty(HEADROOM + rows * width, np.uint8)
    out = buffer[HEADROOM:].view(f"i{width}")
    valid = empty(rows, np.uint8)
    row = nulls = 0
    without_nulls = []
    for chunk in chunks:
        pages, part = (
            chunk.decompressed(buffer.data[row * width :], width),
            slice(row, row + chunk.rows),
        )
        start, stop, count = pages.dictionary[0, :3].tolist()
        _require(count * width <= stop - start, "dictionary")
        dictionary = pages.data[start : start + count * width].view(out.dtype)
        dictionary = np.require(dictionary, requirements="A")
        nulls += _read_levels(pages, valid[part])
        without_nulls += [] if pages.has_levels else [part]
        _read_values(pages, dictionary, valid[part], out[part])
        row += chunk.rows
    for part in without_nulls if nulls else ():
        valid[part] = 1
    starts = accumulate((chunk.rows for chunk in chunks), initial=0)
    if picks := [
        x.picked + at for x, at in zip(chunks, starts, strict=False) if x.picked is not None
    ]:
        out, valid, nulls = _picked(np.concatenate(picks), out, valid, nulls)
        rows = len(out)
    if pa.types.is_decimal128(type_):
        halves = empty(2 * rows)
        halves[::2] = out
        np.right_shift(out, 8 * width - 1, out=halves[1::2])
        out = halves
    elif _is_narrow(type_):
        narrow = empty(rows, f"i{type_.byte_width}")
        narrow[:] = out
        out = narrow
    return _array(type_, rows, valid, nulls, out)


def _fixed_decimals(chunk: ColumnChunk, type_: pa.DataType, width: int) -> pa.Array:
    pages, valid, ends = chunk.decompressed(), empty(chunk.rows, np.uint8), empty(chunk.rows)
    start, stop, count = pages.dictionary[0, :3].tolist()
    _require(count * width <= stop - start, "dictionary")
    nulls = _read_levels(pages, valid)
    _require(decimals.place_ends(pages.table, width, ends) == 0, "values")
    _read_values(pages, start + width * np.arange(1, count + 1), valid, ends)
    ends, valid, nulls = _picked(chunk.picked, ends, valid, nulls)
    words = empty(2 * len(ends))
    decimals.read_decimals(pages.data, ends, width, words)
    return _array(type_, len(ends), valid, nulls, words)


def _booleans(chunk: ColumnChunk) -> pa.Array:
    pages = chunk.decompressed()
    valid, out = empty(chunk.rows, np.uint8), empty(chunk.rows, np.uint8)
    nulls = _read_levels(pages, valid)
    _require(values.read_booleans(pages.data, pages.table, values.FLAGS, valid, out) == 0, "values")
    out, valid, nulls = _picked(chunk.picked, out, valid, nulls)
    return _array(pa.bool_(), len(out), valid, nulls, np.packbits(out, bitorder="little"))


def _coded_text(chunk: ColumnChunk, type_: pa.DataType) -> pa.Array:
    """Decode a chunk of text that is all codes into a dictionary array."""
    pages, valid, codes = (
        chunk.decompressed(),
        empty(chunk.rows, np.uint8),
        empty(chunk.rows, np.int32),
    )
    spans = _dictionary_spans(pages)
    nulls = _read_levels(pages, valid)
    _read_values(pages, np.arange(len(spans), dtype=np.int32), valid, codes)
    codes, valid, nulls = _picked(chunk.picked, codes, valid, nulls)
    # Arrow's dictionaries have 32-bit offsets, whatever the column's type.
    type_ = pa.string() if type_ in (pa.string(), pa.large_string()) else pa.binary()
    entries = _array(type_, len(spans), valid, 0, *_copied(pages, spans, type_))
    indices = _array(pa.int32(), len(codes), valid, nulls, codes)
    return pa.DictionaryArray.from_arrays(indices, entries, safe=False)


def _text(chunk: ColumnChunk, type_: pa.DataType) -> pa.Array:
    pages, valid, spans = chunk.decompressed(), empty(chunk.rows, np.uint8), empty(chunk.rows)
    nulls = _read_levels(pages, valid)
    _require(text.place_spans(pages.data, pages.table, spans) == 0, "text")
    _read_values(pages, _dictionary_spans(pages), valid, spans)
    spans, valid, nulls = _picked(chunk.picked, spans, valid, nulls)
    return _array(type_, len(spans), valid, nulls, *_copied(pages, spans, type_))


def _picked(rows: Array | None, out: Array, valid: Array, nulls: int) -> tuple[Array, Array, int]:
    """Return the values, the valid flags and the number of nulls of these rows, or of all."""
    if rows is None:
        return out, valid, nulls
    if nulls:
        valid = valid[rows]
        nulls = len(rows) - int(np.count_nonzero(valid))
    return gather_numbers(out, rows), valid, nulls


def _dictionary_spans(pages: Pages) -> Array:
    start, stop, count = pages.dictionary[0, :3].tolist()
    _require(4 * count <= stop - start, "dictionary")
    spans = np.empty(count, np.int64)
    _require(text.place_spans(pages.data, pages.dictionary, spans) == 0, "dictionary")
    return spans


def _copied(pages: Pages, spans: Array, type_: pa.DataType) -> tuple[Array, Array]:
    """Return the offsets and the bytes of the spans' values."""
    size = text.total_length(spans)
    if size >= 2**31:  # Arrow cuts such a column into several arrays.
        raise UnusualError
    offsets, data = empty(len(spans) + 1, _OFFSETS[type_]), empty(size + PADDING, np.uint8)
    text.copy_spans(pages.data, spans, offsets, data)
    return offsets, data[:size]


def _read_levels(pages: Pages, valid: Array) -> int:
    """Return the number of nulls. ``valid`` is left unset if the pages have no levels."""
    nulls = (
        values.read_levels(pages.data, pages.table, values.FLAGS, valid) if pages.has_levels else 0
    )
    _require(nulls >= 0, "nulls")
    return nulls


def _read_values(pages: Pages, dictionary: Array, valid: Array, out: Array) -> None:
    _require(values.read_values(pages.data, pages.table, dictionary, valid, out) == 0, "values")


def _require(is_sound: bool, part: str) -> None:
    if not is_sound:
        raise DamagedError(f"its {part} can't be decoded")


def _array(type_: pa.DataType, rows: int, valid: Array, nulls: int, *buffers: Array) -> pa.Array:
    bitmap = pa.py_buffer(np.packbits(valid, bitorder="little")) if nulls else None
    return pa.Array.from_buffers(type_, rows, [bitmap, *map(pa.py_buffer, buffers)], nulls)
