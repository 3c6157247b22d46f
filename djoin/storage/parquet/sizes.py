"""Estimate the memory that Parquet columns take once they are decoded.

A footer's counts and sizes settle that, except for *coded* text: a dictionary or shared prefixes
can make it any number of times smaller. Newer writers state its length. Otherwise a few chunks are
sampled, and stand for those that look alike in the footer.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.compiled import Array
from djoin.storage.parquet.decoding.ranges import open_ranges
from djoin.storage.parquet.footers import Footer
from djoin.storage.parquet.metadata import ChunkMetadata
from djoin.storage.paths.files import File
from djoin.storage.paths.remote import in_parallel

_MOST_CHUNKS, _FEWEST_GROUPS = 4096, 16  # How much of the footers is looked at.
_MEASURED_CHUNKS = 256  # Over all columns, unless there are more kinds of chunk than that.
_SAMPLED_OF_A_KIND = 3
_NEGLIGIBLE_BYTES = 2**16
_SAMPLED_BYTES, _SAMPLED_CODES = 2**22, 2**22
_BATCH_OF_TEXT, _BATCH_OF_CODES = 2**8, 2**14
_OFFSET_BYTES = 8
_WIDTHS = {"BOOLEAN": 1 / 8, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}


@dataclass(frozen=True)
class DecodedSizes:
    """The bytes of each column over all files, and of each file's row groups over all columns."""

    columns: Mapping[str, float]
    groups: Mapping[File, Array]


class _Coded(NamedTuple):
    """A chunk of coded text."""

    file: File
    footer: Footer
    group: int
    leaf: int
    chunk: ChunkMetadata
    place: tuple[str, int]  # Its column, and its row group's position among those looked at.

    @property
    def longest(self) -> int:
        """About the most that one value can take, which is the whole of the dictionary."""
        chunk = self.chunk
        stored = chunk.total_uncompressed_size
        if not (compressed := chunk.data_page_offset - chunk.byte_range.start):
            return stored
        return min(stored, compressed + max(0, stored - chunk.total_compressed_size))

    @property
    def length(self) -> float | None:
        """The mean length of the values, if it has been found."""
        return self.footer.text_lengths.get((self.group, self.leaf))

    def note(self, length: float) -> None:
        self.footer.text_lengths[self.group, self.leaf] = length


def decoded_sizes(footers: Mapping[File, Footer], schema: pa.Schema) -> DecodedSizes:
    """Estimate the sizes of the columns of ``schema``, when they are read in its types."""
    groups = [(file, i) for file, footer in footers.items() for i in range(len(footer.groups))]
    rows = np.array([footers[file].groups[i].num_rows for file, i in groups], float)
    fixed = {field.name: width for field in schema if (width := _fixed_width(field.type))}
    varying = [field for field in schema if field.name not in fixed]
    columns, total = {x: fixed[x] * rows.sum() for x in fixed}, rows * sum(fixed.values())
    filled = np.flatnonzero(rows > 0)
    if varying and len(filled):
        seen = filled[_spread(len(filled), max(_FEWEST_GROUPS, _MOST_CHUNKS // len(varying)))]
        # A row group that isn't looked at is taken to be like the next one that is.
        like = np.searchsorted(seen, np.arange(len(groups))).clip(max=len(seen) - 1)
        for name, sizes in _sizes_in(footers, [groups[i] for i in seen], varying).items():
            estimated = rows * (sizes / rows[seen])[like]
            columns[name], total = estimated.sum(), total + estimated
    ends = np.cumsum([len(footer.groups) for footer in footers.values()])
    return DecodedSizes(columns, dict(zip(footers, np.split(total, ends[:-1]), strict=True)))


def _spread(length: int, most: int) -> list[int]:
    """Return at most this many evenly spaced positions, of which the last is one."""
    count = min(length, most)
    return [length - 1 - (length - 1) * i // max(1, count - 1) for i in reversed(range(count))]


def _fixed_width(type_: pa.DataType) -> float | None:
    if pa.types.is_primitive(type_) or pa.types.is_decimal(type_):
        return float(type_.bit_width / 8)
    return 16.0 if isinstance(type_, pa.UuidType) else None


def _sizes_in(
    footers: Mapping[File, Footer], groups: Sequence[tuple[File, int]], fields: Sequence[pa.Field]
) -> dict[str, Array]:
    """Return each column's bytes in each of these row groups."""
    sizes = {field.name: np.zeros(len(groups)) for field in fields}
    categories = {field.name for field in fields if pa.types.is_dictionary(field.type)}
    kinds: dict[Any, list[_Coded]] = defaultdict(list)
    for position, (file, i) in enumerate(groups):
        footer = footers[file]
        group = footer.groups[i]
        for name, found in sizes.items():
            if name in footer.encrypted:  # A task that reads it raises.
                continue
            if name in categories:
                found[position] = max(4 * group.num_rows, footer.stored_bytes(i, name))
                continue
            size: float = _OFFSET_BYTES * group.num_rows
            for number, leaf in enumerate(footer.leaves.get(name, ())):
                chunk = footer.chunk(i, leaf)
                size += chunk.num_values * _value_bytes(footer, name, leaf)
                if footer.stored_leaves[leaf].physical_type != "BYTE_ARRAY":
                    continue
                size += (stored := chunk.total_uncompressed_size)
                if chunk.num_values > 0 and any(map(_is_coded, chunk.encodings)):
                    coded = _Coded(file, footer, i, leaf, chunk, (name, position))
                    looks = coded.longest, stored // chunk.num_values
                    kinds[name, number, *(x.bit_length() for x in looks)].append(coded)
            found[position] = size
    _measure(list(kinds.values()))
    for chunks in kinds.values():
        known = [length for coded in chunks if (length := coded.length) is not None]
        likely = sum(known) / len(known) if known else _length_of_bounds(chunks[0].chunk)
        for coded in chunks:
            (name, position), chunk = coded.place, coded.chunk
            decoded = chunk.num_values * (likely if coded.length is None else coded.length)
            sizes[name][position] += max(0, decoded - chunk.total_uncompressed_size)
    return sizes


def _is_coded(encoding: str) -> bool:
    return encoding.endswith("DICTIONARY") or encoding == "DELTA_BYTE_ARRAY"


def _value_bytes(footer: Footer, name: str, leaf: int) -> float:
    """Return what each value of a leaf takes, apart from its text and its row's own offset."""
    stored = footer.stored_leaves[leaf]
    inner_offsets: int = 4 * max(0, stored.max_repetition_level - 1)
    if stored.physical_type == "BYTE_ARRAY":
        return inner_offsets + (_OFFSET_BYTES if footer.is_nested(name) else 0)
    width = _WIDTHS.get(stored.physical_type, stored.length)
    return inner_offsets + (max(16, width) if stored.converted_type == "DECIMAL" else width)


def _length_of_bounds(chunk: ChunkMetadata) -> float:
    """Return the mean length of a chunk's lowest and highest text, or 0 if they are unknown."""
    found = chunk.statistics
    return max(sum(len(end or b"") for end in x) for x in (found.bounds, found.legacy_bounds)) / 2


def _stated_length(chunk: ChunkMetadata) -> float | None:
    """Return the mean length of a chunk's values, if the footer states one that can be true."""
    size = chunk.size_statistics.text_bytes
    # Arrow understates the size of text whose prefixes are shared.
    if size is None or "DELTA_BYTE_ARRAY" in chunk.encodings:
        return None
    length = size / chunk.num_values
    return length if 0 <= length <= chunk.total_uncompressed_size else None


def _measure(kinds: Sequence[Sequence[_Coded]]) -> None:
    """Find the length of the values in some chunks of each kind, and note it in their footers."""
    most = max(1, _MEASURED_CHUNKS // max(1, len(kinds)))
    picked = [[chunks[i] for i in _spread(len(chunks), most)] for chunks in kinds]
    for coded in (x for chunks in picked for x in chunks):
        if coded.length is None and (length := _stated_length(coded.chunk)) is not None:
            coded.note(length)
    by_file: dict[File, list[_Coded]] = defaultdict(list)
    for chunks, some in zip(kinds, picked, strict=True):
        if sum(x.longest * x.chunk.num_values for x in chunks) > _NEGLIGIBLE_BYTES:
            for coded in (some[i] for i in _spread(len(some), _SAMPLED_OF_A_KIND)):
                by_file[coded.file] += [coded] if coded.length is None else []
    in_parallel(_sample, list(filter(None, by_file.values())), next((x.fs for x in by_file), None))


def _sample(chunks: Sequence[_Coded]) -> None:
    """Read the start of some chunks of one file, and note the length of their values."""
    # Arrow can't read a delta encoding as a dictionary.
    deltas = {x.leaf for x in chunks if any(e.startswith("DELTA") for e in x.chunk.encodings)}
    as_codes = {coded.leaf for coded in chunks} - deltas
    with open_ranges(chunks[0].file, []) as stream:
        reader = chunks[0].footer.reader(stream, read_dictionary=as_codes, buffer_size=2**16)
        for coded in chunks:
            rows = _BATCH_OF_CODES if coded.leaf in as_codes else _BATCH_OF_TEXT
            # Damage is for the task that reads the column to report, if any does.
            with suppress(pa.ArrowException, OSError):
                batches = reader.iter_batches(rows, [coded.group], [coded.leaf], use_threads=False)
                coded.note(_mean_length(batches, coded))


def _mean_length(batches: Any, coded: _Coded) -> float:
    """Return the mean length of a chunk's values, from as few of its batches as will show it."""
    rows = size = values = 0
    stored, entries = coded.chunk.total_uncompressed_size, None
    total_rows, total_values = coded.footer.groups[coded.group].num_rows, coded.chunk.num_values
    for batch in batches:
        column = _leaf_of(batch.column(0))
        rows, values = rows + len(batch), values + len(column)
        if not pa.types.is_dictionary(column.type):
            if (size := size + column.nbytes) > _SAMPLED_BYTES:
                break
            continue
        lengths = pc.binary_length(column.dictionary)
        size += pc.sum(lengths.take(column.indices)).as_py() or 0
        if len(lengths) > (entries := entries or len(lengths)):
            # The writer gave up on its dictionary, so the rest is as long as it is stored.
            return float((size + stored * (rows < total_rows)) / total_values)
        longest = pc.max(lengths).as_py() or 0
        is_typical = entries and longest <= 2 * (size / max(1, values) + _OFFSET_BYTES)
        if is_typical or values > _SAMPLED_CODES:
            break
    return float(size * total_rows / max(1, rows) / total_values)


def _leaf_of(column: pa.Array) -> pa.Array:
    """Return the values inside a column of which one leaf was read."""
    while isinstance(column, pa.ExtensionArray) or pa.types.is_nested(column.type):
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        else:
            column = column.field(0) if pa.types.is_struct(column.type) else column.values
    return column
