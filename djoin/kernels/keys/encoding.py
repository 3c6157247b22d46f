"""Encode key columns as one word or one byte string per row, the two forms kernels match on."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.errors import KeyTypeError
from djoin.kernels.columns.arrays import Column, is_arrow, plain_values
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import NULL, kind_of
from djoin.kernels.compiled import Array, frozen, text_buffers
from djoin.kernels.keys.domains import Domain, clash, domain_of, kind_of_type
from djoin.kernels.keys.normalized_keys import decoded, null_mask, word_count, words_of
from djoin.kernels.keys.row_format import Part, pack
from djoin.kernels.keys.stable_bytes import stable_bytes


@dataclass(frozen=True)
class Keys:
    """``values`` are the words, or the offsets into ``data``. A mask is None if all False."""

    values: Array
    data: Array | None
    nulls: Array | None  # The key is or holds a null.
    unmatchable: Array | None  # The row matches nothing.
    valueless: Array | None  # The row has no encoding, and sorts last.

    def __len__(self) -> int:
        return len(self.values) - (self.data is not None)

    @property
    def null_count(self) -> int:
        return 0 if self.nulls is None else int(self.nulls.sum())


class Encoder:
    """Encodes batches so that their keys compare with each other's.

    Python objects become numbers from a code book, and so reach the same kernels as the rest.
    """

    def __init__(
        self, domains: Sequence[Domain], nulls_equal: bool = False, descending: Sequence[bool] = ()
    ) -> None:
        self._domains = domains
        self._nulls_equal = nulls_equal
        self._descending = descending or [False] * len(domains)
        self._books: dict[int, dict[Any, int]] = {}

    def blank(self) -> "Encoder":
        return Encoder(self._domains, self._nulls_equal, self._descending)

    def fingerprint(self) -> int:
        """A checksum of the learnt objects in their codes' order, as far as they have one."""
        return zlib.crc32(
            b"".join(_bytes_or_none(v) for book in self._books.values() for v in book)
        )

    def learn(self, *batches: Batch, ordered: bool = False) -> list[Keys]:
        """Encode batches and keep their objects' codes, which sort like them if ``ordered``."""
        prepared = [self._prepare(batch) for batch in batches]
        for i, domain in enumerate(self._domains):
            if domain.form == "object":
                self._books[i] = _code_book([columns[i] for columns in prepared], domain, ordered)
        return [self._encode(c, len(batch)) for c, batch in zip(prepared, batches, strict=True)]

    def encode(self, batch: Batch) -> Keys:
        """Encode a batch for lookups among the learnt ones."""
        return self._encode(self._prepare(batch), len(batch))

    def _prepare(self, batch: Batch) -> list[Any]:
        return [
            _prepare(c, domain) for c, domain in zip(batch.columns, self._domains, strict=False)
        ]

    def _encode(self, columns: list[Any], length: int) -> Keys:
        parts = [
            _coded(column, self._books[i], domain) if i in self._books else _typed(column, domain)
            for i, (column, domain) in enumerate(zip(columns, self._domains, strict=True))
        ]
        if not parts:  # A cross join: every row has the same key.
            return Keys(frozen(np.zeros(length, np.int64)), None, None, None, None)
        masks = [part.nulls for part in parts if part.nulls is not None]
        nulls = frozen(reduce(np.logical_or, masks)) if masks else None
        first = parts[0]
        simple = len(parts) == 1 and len(first.words) <= 1
        if simple and not (self._nulls_equal or self._descending[0]):
            values, data = first.text or (frozen(first.words[0]), None)
            return Keys(values, data, nulls, nulls, nulls)
        offsets, data = pack(parts, self._descending, length)
        return Keys(offsets, data, nulls, None if self._nulls_equal else nulls, None)


def domains_for(left: Batch, right: Batch, names: Sequence[tuple[str, str]]) -> list[Domain]:
    """Domains from the types that two batches' keys turn out to have."""
    return [
        domain_of(_type_of(ours), _type_of(theirs), pair)
        for ours, theirs, pair in zip(left.columns, right.columns, names, strict=False)
    ]


def _type_of(column: Column) -> pa.DataType | None:
    column = decoded(column[:0])
    return column.type if is_arrow(column) else None


def _bytes_or_none(value: Any) -> bytes:
    try:
        return stable_bytes(value) + b","
    except KeyTypeError:
        return b","


def count_null_keys(keys: Batch) -> int:
    """Without encoding them."""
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
    """The families of the values in a column."""
    return {kind_of(value) for value in plain_values(column) if value is not NULL}


def _prepare(column: Column, domain: Domain) -> Any:
    """Plain objects for the object form, else an Arrow array. Checks what types left open."""
    if domain.form != "object":
        column = decoded(column)
        if is_arrow(column) and kind_of_type(column.type) == domain.kind:
            return column
    values = plain_values(column)
    if domain.kind is not None:
        for value in values:
            if value is not NULL and kind_of(value) != domain.kind:
                error = clash(domain.names, kind_of(value), domain.kind)
                raise KeyTypeError(f"{error} One such value is {value!r}.")
    if domain.form == "object":
        return values
    if domain.form == "text":
        encoded = [None if v is NULL else v.encode("utf-8", "surrogatepass") for v in values]
        return pa.array(encoded, pa.large_binary())
    return pa.nulls(len(values))  # An all-null side, which has no type of its own.


def _typed(column: pa.Array, domain: Domain) -> Part:
    if domain.form == "text":
        return Part(null_mask(column), text=text_buffers(column))
    if pa.types.is_null(column.type):
        return Part(null_mask(column), [np.zeros(len(column), np.int64)] * word_count(domain))
    return Part(null_mask(column), words_of(column, domain))


def _code_book(columns: list[list[Any]], domain: Domain, ordered: bool) -> dict[Any, int]:
    try:
        distinct = dict.fromkeys(value for column in columns for value in column)
        return {value: code for code, value in enumerate(sorted(distinct) if ordered else distinct)}
    except TypeError as error:
        raise _unusable(domain, error) from error


def _coded(values: list[Any], book: dict[Any, int], domain: Domain) -> Part:
    try:
        codes = np.fromiter((book.get(value, -1) for value in values), np.int64, len(values))
    except TypeError as error:
        raise _unusable(domain, error) from error
    nulls = np.fromiter((value is NULL for value in values), bool, len(values))
    return Part(nulls if nulls.any() else None, [codes])


def _unusable(domain: Domain, error: TypeError) -> KeyTypeError:
    columns = " and ".join(dict.fromkeys(domain.names))
    return KeyTypeError(
        f"The values of {columns} can't serve as keys: {error}. "
        "Convert them to one type that can be hashed and ordered, such as text."
    )
