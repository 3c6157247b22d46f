"""Decode the common kinds of Parquet column faster than Arrow's reader, and to the same values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.arrays import physical_type
from djoin.kernels.columns.gather import gather_numbers
from djoin.kernels.compiled import Array, empty, fixed_values, read_only
from djoin.kernels.parquet import decimals, nulls, text, values
from djoin.kernels.parquet.access import PADDING
from djoin.kernels.parquet.pages import CODED, FORM, ROWS, SIZE, point_to_entries
from djoin.settings import setting
from djoin.storage.parquet.decoding.chunks import (
    CODECS,
    DamagedError,
    Pages,
    UnusualError,
    read_pages,
)
from djoin.storage.parquet.footers import Footer
from djoin.storage.parquet.metadata import ChunkMetadata
from djoin.storage.parquet.writers import needs_arrow

# An input that is smaller in both ways gains less than loading the kernels costs.
FEWEST_ROWS, _FEWEST_BYTES = 1_000_000, 32 * 2**20
FEWEST_GROUP_ROWS = 30_000
# Arrow is as fast on numbers whose encoded size, as a share of their plain size, is below the first
# of these, since they are in long runs. Above the second they are plain, and only Snappy gains.
GAINFUL_SHARES = (0.01, 0.9)

_RUN_BYTES = 2**25  # Neighbouring chunks are decoded as one, up to this size.
_NO_BITMAP = np.empty(0, np.int64)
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
    if not (codecs <= CODECS.keys() and encodings <= _ENCODINGS):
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
    stored, arrays, start = footer.stored_leaves[leaf], [], 0
    type_ = physical_type(type_) if type_ in _VIEWS else type_
    for chunks in _read_together([footer.chunk(i, leaf) for i in groups]):
        own, stop = picked, start + sum(chunk.num_values for chunk in chunks)
        if picked is not None and len(chunks) < len(groups):
            own = picked[slice(*np.searchsorted(picked, [start, stop]))] - start
        pages, start = read_pages(stream, chunks, stored.max_definition_level > 0, own), stop
        if type_ == pa.bool_():
            arrays.append(_booleans(pages))
        elif stored.physical_type == "FIXED_LEN_BYTE_ARRAY":
            arrays.append(_fixed_decimals(pages, type_, stored.length))
        elif type_ in _OFFSETS:
            arrays.append((_coded_text if coded else _text)(pages, type_))
        else:
            arrays.append(_numbers(pages, type_, _WIDTHS[stored.physical_type]))
    return pa.chunked_array(arrays)


def _read_together(chunks: Sequence[ChunkMetadata]) -> list[list[ChunkMetadata]]:
    """Cut a column's chunks into runs that have one codec, and aren't large."""
    runs: list[list[ChunkMetadata]] = []
    room = 0
    for chunk in chunks:
        room -= chunk.total_uncompressed_size
        if not runs or room < 0 or chunk.compression != runs[-1][0].compression:
            runs.append([])
            room = _RUN_BYTES - chunk.total_uncompressed_size
        runs[-1].append(chunk)
    return runs


def _numbers(pages: Pages, type_: pa.DataType, width: int) -> pa.Array:
    out, valid = _fixed_values(pages, _dictionary_numbers(pages, width))
    rows = len(out)
    if pa.types.is_decimal128(type_):
        out = decimals.widened(out)
    elif _is_narrow(type_):
        narrow = empty(rows, f"i{type_.byte_width}")
        narrow[:] = out
        out = narrow
    return _array(type_, rows, valid, out)


def _fixed_values(pages: Pages, dictionary: Array) -> tuple[Array, Array]:
    """Return the wanted rows' values, and their bitmap."""
    valid = _read_levels(pages)
    if pages.picked is None:
        out = empty(pages.rows, dictionary.dtype)
        _read_values(pages, dictionary, valid, out)
        return out, valid
    places, out = pages.picked, empty(len(pages.picked), dictionary.dtype)
    if len(valid):
        places, valid = _among_present(valid, pages.picked)
    found = values.pick_values(pages.data, pages.table, dictionary, read_only(places), out)
    _require(found == 0, "values")
    if len(places) < len(out):
        nulls.spread(out, 0, len(places), len(out), valid)
    return out, valid


def _fixed_decimals(pages: Pages, type_: pa.DataType, width: int) -> pa.Array:
    dictionary, ends = empty(_entry_count(pages, width)), empty(pages.rows)
    decimals.place_ends(pages.dictionaries, width, dictionary)
    valid = _read_levels(pages)
    _require(decimals.place_ends(pages.table, width, ends) == 0, "values")
    _read_values(pages, dictionary, valid, ends)
    ends, valid = _picked(pages.picked, ends, valid)
    words = empty(2 * len(ends))
    decimals.read_decimals(pages.data, ends, width, words)
    return _array(type_, len(ends), valid, words)


def _booleans(pages: Pages) -> pa.Array:
    valid, out = _read_levels(pages), empty(pages.rows, np.uint8)
    _require(values.read_booleans(pages.data, pages.table, values.FLAGS, valid, out) == 0, "values")
    out, valid = _picked(pages.picked, out, valid)
    return _array(pa.bool_(), len(out), valid, np.packbits(out, bitorder="little"))


def _coded_text(pages: Pages, type_: pa.DataType) -> pa.Array:
    """Decode pages of text that are all codes into an array with one dictionary."""
    if (pages.table[:, FORM] != CODED).any():
        raise UnusualError
    # Arrow's dictionaries have 32-bit offsets, whatever the column's type.
    type_ = pa.string() if type_ in (pa.string(), pa.large_string()) else pa.binary()
    spans = _dictionary_spans(pages)
    entries = _array(type_, len(spans), _NO_BITMAP, *_copied(pages, spans, type_))
    numbers = np.arange(len(spans), dtype=np.int32)
    if len(pages.dictionaries) > 1:
        united = entries.dictionary_encode()
        entries, numbers = united.dictionary, fixed_values(united.indices, np.int32).copy()
    codes, valid = _fixed_values(pages, numbers)
    indices = _array(pa.int32(), len(codes), valid, codes)
    return pa.DictionaryArray.from_arrays(indices, entries, safe=False)


def _text(pages: Pages, type_: pa.DataType) -> pa.Array:
    valid, spans = _read_levels(pages), empty(pages.rows)
    _require(text.place_spans(pages.data, pages.table, spans) == 0, "text")
    _read_values(pages, _dictionary_spans(pages), valid, spans)
    spans, valid = _picked(pages.picked, spans, valid)
    return _array(type_, len(spans), valid, *_copied(pages, spans, type_))


def _picked(rows: Array | None, out: Array, valid: Array) -> tuple[Array, Array]:
    """Return the values and the bitmap of these rows, or of all."""
    if rows is None:
        return out, valid
    return gather_numbers(out, rows), _among_present(valid, rows)[1] if len(valid) else valid


def _among_present(valid: Array, rows: Array) -> tuple[Array, Array]:
    """Return where some rows' values lie among those that are present, and the rows' bitmap."""
    places, own = empty(len(rows)), nulls.all_valid(len(rows))
    count = nulls.place_among_present(valid, read_only(rows), places, own)
    return places[:count], own if count < len(rows) else _NO_BITMAP


def _entry_count(pages: Pages, least_bytes: int) -> int:
    """Return the number of all dictionaries' entries. Raise unless each has so many bytes."""
    table = pages.dictionaries
    _require(bool((table[:, ROWS] * least_bytes <= table[:, SIZE]).all()), "dictionary")
    return int(table[:, ROWS].sum())


def _dictionary_numbers(pages: Pages, width: int) -> Array:
    """Return an array that has all dictionaries' entries where the data pages say."""
    if point_to_entries(pages.dictionaries, pages.table, width):  # That spares copying them.
        return pages.data[: len(pages.data) // width * width].view(f"i{width}")
    dictionary = empty(_entry_count(pages, width), f"i{width}")
    values.read_values(pages.data, pages.dictionaries, dictionary, _NO_BITMAP, dictionary)
    return dictionary


def _dictionary_spans(pages: Pages) -> Array:
    spans = empty(_entry_count(pages, 4))
    _require(text.place_spans(pages.data, pages.dictionaries, spans) == 0, "dictionary")
    return spans


def _copied(pages: Pages, spans: Array, type_: pa.DataType) -> tuple[Array, Array]:
    """Return the offsets and the bytes of the spans' values."""
    size = text.total_length(spans)
    if size >= 2**31:  # Arrow cuts such a column into several arrays.
        raise UnusualError
    offsets, data = empty(len(spans) + 1, _OFFSETS[type_]), empty(size + PADDING, np.uint8)
    text.copy_spans(pages.data, spans, offsets, data)
    return offsets, data[:size]


def _read_levels(pages: Pages) -> Array:
    """Return the rows' bitmap, which is empty if none is null."""
    if not pages.has_levels:
        return _NO_BITMAP
    valid = nulls.all_valid(pages.rows)
    count = nulls.read_levels(pages.data, pages.table, valid)
    _require(count >= 0, "nulls")
    return valid if count else _NO_BITMAP


def _read_values(pages: Pages, dictionary: Array, valid: Array, out: Array) -> None:
    _require(values.read_values(pages.data, pages.table, dictionary, valid, out) == 0, "values")


def _require(is_sound: bool, part: str) -> None:
    if not is_sound:
        raise DamagedError(f"its {part} can't be decoded")


def _array(type_: pa.DataType, rows: int, valid: Array, *buffers: Array) -> pa.Array:
    bitmap = pa.py_buffer(valid) if len(valid) else None
    return pa.Array.from_buffers(type_, rows, [bitmap, *map(pa.py_buffer, buffers)])
