"""Encodes the key columns of a batch as normalized keys: one word or one byte string per row.

A single key column that fits one word, or is text, is used as it is. Everything else is packed by
``row_format``: several columns, two-word forms, descending order, and nulls that equal each other.
"""

import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.errors import KeyTypeError
from djoin.kernels.columns.arrays import Column, is_arrow, plain_values
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.loose import as_integers, is_floats
from djoin.kernels.columns.printed import as_printed
from djoin.kernels.columns.uuids import UUID, uuid_bytes
from djoin.kernels.columns.values import NULL, kind_of
from djoin.kernels.compiled import Array, read_only, text_buffers
from djoin.kernels.keys.domains import Domain, domain_of, kind_mismatch_error, kind_of_type
from djoin.kernels.keys.normalized_keys import decoded, null_mask, word_count, words_of
from djoin.kernels.keys.row_format import EncodedColumn, pack
from djoin.kernels.keys.stable_bytes import stable_bytes
from djoin.messages import Message, Phrase, Python


@dataclass(frozen=True)
class NormalizedKeys:
    """The normalized keys of a batch.

    If ``data`` is None, ``values`` holds one word per row. Otherwise row ``i``'s key is the byte
    string ``data[values[i] : values[i + 1]]``. The other fields are masks of rows, and None if no
    row is set.
    """

    values: Array
    data: Array | None
    nulls: Array | None  # The key is null, or has a null in some column.
    unmatchable: Array | None  # The row matches nothing: ``nulls``, unless nulls are equal.
    valueless: Array | None  # The key is a null with no encoding: ignore its value, sort it last.

    def __len__(self) -> int:
        return len(self.values) - (self.data is not None)

    @property
    def null_count(self) -> int:
        return 0 if self.nulls is None else int(self.nulls.sum())


class KeyEncoder:
    """Turns batches into normalized keys that can be compared with one another.

    It takes one domain for each key column, and ignores a batch's later columns. Call ``learn`` on
    the build side, or on all the batches that are to be ordered together, and then ``encode`` on
    any others.

    Python objects are dictionary-encoded: ``learn`` gives each distinct value an integer code, so
    that objects reach the same kernels as other keys. A value of the wrong kind, or one that can't
    be hashed or ordered as needed, raises KeyTypeError. Among objects, a float is the number that
    it prints as. A float32 prints as a number with another hash, so a Decimal beside it raises.
    """

    def __init__(
        self, domains: Sequence[Domain], nulls_equal: bool = False, descending: Sequence[bool] = ()
    ) -> None:
        self._domains = domains
        self._nulls_equal = nulls_equal
        self._descending = descending or [False] * len(domains)
        self._dictionaries: dict[int, dict[Any, int]] = {}

    def fingerprint(self) -> int:
        """Return a checksum of the learnt objects, in the order of their codes.

        An object that has no stable bytes counts by its position only.
        """
        return zlib.crc32(
            b"".join(
                _checksum_bytes(v) for dictionary in self._dictionaries.values() for v in dictionary
            )
        )

    def learn(self, *batches: Batch, ordered: bool = False) -> list[NormalizedKeys]:
        """Encode batches, and keep a new dictionary of their objects for ``encode``.

        The codes sort as the objects do only if ``ordered``. Otherwise they are good for equality
        alone.
        """
        prepared = [self._prepare(batch) for batch in batches]
        for i, domain in enumerate(self._domains):
            if domain.form == "object":
                self._dictionaries[i] = _build_dictionary(
                    [columns[i] for columns in prepared], domain, ordered
                )
        return [self._encode(c, len(batch)) for c, batch in zip(prepared, batches, strict=True)]

    def encode(self, batch: Batch) -> NormalizedKeys:
        """Encode a batch to compare with the learnt ones. An unseen object matches none of them."""
        return self._encode(self._prepare(batch), len(batch))

    def _prepare(self, batch: Batch) -> list[Any]:
        return [
            _prepare(c, domain) for c, domain in zip(batch.columns, self._domains, strict=False)
        ]

    def _encode(self, columns: list[Any], length: int) -> NormalizedKeys:
        parts = [
            _encode_objects(column, self._dictionaries[i], domain)
            if i in self._dictionaries
            else _encode_typed(column, domain)
            for i, (column, domain) in enumerate(zip(columns, self._domains, strict=True))
        ]
        if not parts:  # A cross join: every row has the same key.
            return NormalizedKeys(read_only(np.zeros(length, np.int64)), None, None, None, None)
        masks = [part.nulls for part in parts if part.nulls is not None]
        nulls = read_only(reduce(np.logical_or, masks)) if masks else None
        first = parts[0]
        simple = len(parts) == 1 and len(first.words) <= 1
        if simple and not (self._nulls_equal or self._descending[0]):
            values, data = first.text or (read_only(first.words[0]), None)
            return NormalizedKeys(values, data, nulls, nulls, nulls)
        offsets, data = pack(parts, self._descending, length)
        return NormalizedKeys(offsets, data, nulls, None if self._nulls_equal else nulls, None)


def domains_for(left: Batch, right: Batch, names: Sequence[tuple[str, str]]) -> list[Domain]:
    """Return the domains of two batches' first ``len(names)`` columns, from their actual types."""
    return [
        domain_of(_type_of(left_column), _type_of(right_column), pair)
        for left_column, right_column, pair in zip(left.columns, right.columns, names, strict=False)
    ]


def _type_of(column: Column) -> pa.DataType | None:
    column = decoded(column[:0])
    return column.type if is_arrow(column) else None


def _checksum_bytes(value: Any) -> bytes:
    try:
        return stable_bytes(value) + b","
    except KeyTypeError:
        return b","


def count_null_keys(keys: Batch) -> int:
    """Count the rows that have a null in any column, without encoding them."""
    masks = [
        null_mask(column)
        if is_arrow(column)
        else np.array([v is NULL for v in plain_values(column)], bool)
        for column in map(decoded, keys.columns)
    ]
    return int(
        np.count_nonzero(
            reduce(np.logical_or, [m for m in masks if m is not None], np.zeros(len(keys), bool))
        )
    )


def kinds_in(column: Column) -> set[str]:
    """Return the kinds of the values in a column, apart from nulls."""
    return {kind_of(value) for value in plain_values(column) if value is not NULL}


def _prepare(column: Column, domain: Domain) -> Any:
    """Return a key column as a list of plain values for the "object" form, or else as Arrow.

    If the column's type doesn't prove that its values are of the domain's kind, check each of them.
    """
    if domain.form != "object":
        column = decoded(column)
        if is_arrow(column) and kind_of_type(column.type) == domain.kind:
            if domain.form in ("integer", "decimal") and is_floats(column):
                return _whole_numbers(column, domain)
            return uuid_bytes(column) if column.type == UUID else column
    values = plain_values(column)
    if domain.kind is not None:
        for value in values:
            if value is not NULL and kind_of(value) != domain.kind:
                raise kind_mismatch_error(domain.names, kind_of(value), domain.kind, example=value)
    if domain.form == "object":
        types = set(map(type, values))
        if domain.refuses_decimals and Decimal in types:
            raise _decimals_beside_float32(domain)
        return list(map(as_printed, values)) if float in types else values
    if domain.form == "text":
        encoded = [None if v is NULL else _text_bytes(v) for v in values]
        return pa.array(encoded, pa.large_binary())
    return pa.nulls(len(values))  # An all-null side, which has no type of its own.


def _whole_numbers(floats: pa.Array, domain: Domain) -> pa.Array:
    """Return loose integers that pandas has made floats of as integers again."""
    try:
        return as_integers(floats)
    except ValueError as error:
        cause = f"{' and '.join(domain.names)} should be integers, but of one {error}."
        remedy = Phrase("convert that key with {}", Python(".astype('float64')"))
        raise KeyTypeError(Message(f"The keys in {cause}", remedy)) from error


def _text_bytes(value: str | uuid.UUID) -> bytes:
    return value.bytes if isinstance(value, uuid.UUID) else value.encode("utf-8", "surrogatepass")


def _encode_typed(column: pa.Array, domain: Domain) -> EncodedColumn:
    """Encode an Arrow column in its domain's form."""
    if domain.form == "text":
        return EncodedColumn(null_mask(column), text=text_buffers(column))
    if pa.types.is_null(column.type):
        return EncodedColumn(
            null_mask(column), [np.zeros(len(column), np.int64)] * word_count(domain)
        )
    return EncodedColumn(null_mask(column), words_of(column, domain))


def _build_dictionary(columns: list[list[Any]], domain: Domain, ordered: bool) -> dict[Any, int]:
    """Give each distinct value a code: by rank if ``ordered``, else by first appearance."""
    try:
        distinct = dict.fromkeys(value for column in columns for value in column)
        return {value: code for code, value in enumerate(sorted(distinct) if ordered else distinct)}
    except TypeError as error:
        raise _unusable_objects(domain, error) from error


def _encode_objects(values: list[Any], dictionary: dict[Any, int], domain: Domain) -> EncodedColumn:
    """Encode plain values as their codes, with -1 for one that isn't in the dictionary."""
    try:
        codes = np.fromiter((dictionary.get(value, -1) for value in values), np.int64, len(values))
    except TypeError as error:
        raise _unusable_objects(domain, error) from error
    nulls = np.fromiter((value is NULL for value in values), bool, len(values))
    return EncodedColumn(nulls if nulls.any() else None, [codes])


def _decimals_beside_float32(domain: Domain) -> KeyTypeError:
    cause = f"Can't compare {' with '.join(domain.names)}: float32 meets Decimal objects."
    cast = Python(".astype(pd.ArrowDtype(pa.decimal128(38, scale)))")
    return KeyTypeError(Message(cause, Phrase("give the objects a decimal dtype with {}", cast)))


def _unusable_objects(domain: Domain, error: TypeError) -> KeyTypeError:
    """Return the error for key objects that Python can't hash or can't order."""
    columns = " and ".join(dict.fromkeys(domain.names))
    return KeyTypeError(
        Message(
            f"The values of {columns} can't serve as keys: {error}.",
            "convert them to one type that can be hashed and ordered, such as text",
        )
    )
