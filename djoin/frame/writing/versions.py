"""The order of an upsert's versions, where that isn't the order of their physical type.

Text goes by what it spells: a time, a number, or else its code points. An ordered categorical goes
by its categories. Only the versions of one key are compared, and those are always in one task, so
no outcome depends on how the rows are partitioned.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, contiguous, is_arrow
from djoin.kernels.compiled import Array
from djoin.kernels.keys.normalized_keys import decoded
from djoin.messages import Message
from djoin.storage.text import times
from djoin.storage.text.date_formats import as_iso
from djoin.storage.text.numbers import without_marks
from djoin.storage.text.options import TextOptions
from djoin.storage.text.times import Spelling
from djoin.storage.text.types import MisfitError, parse, without_null_words


@dataclass(frozen=True)
class VersionOrder:
    """The order of the column ``label``. ``options`` are those of the changes' text file."""

    label: Any
    options: TextOptions

    def comparable(self, columns: Sequence[Column], keys: Array) -> Sequence[Column]:
        """Return columns of versions as ones whose own order is right among the rows of one key.

        The changes' column is first. All have one length, and ``keys`` numbers each row's key.
        """
        if (categories := _ordered_categories(columns[0])) is not None:
            return [self._positions(column, categories) for column in columns]
        texts = list(map(_as_text, columns))
        if any(text is None for text in texts):
            return columns
        ranks = self._ranks(pa.concat_arrays(texts), np.tile(keys, len(columns)))
        return list(map(pa.array, np.split(ranks, len(columns))))

    def _positions(self, column: Column, categories: pd.Index) -> Column:
        values = pd.Index(column.to_pandas() if is_arrow(column) else column)
        if (unknown := (positions := categories.get_indexer(values)) < 0).any():
            cause = (
                f"A stored row has {values[unknown][0]!r} in {self.label!r}, which isn't among "
                "the changes' ordered categories."
            )
            raise InputError(Message(cause, "add it to those, in its place"))
        return pa.array(positions)

    def _ranks(self, spelled: pa.Array, keys: Array) -> Array:
        text = self._in_plain_spelling(spelled)
        spellings = times.spellings_of(text)
        if len(rows := np.flatnonzero(np.isin(spellings, times.MISORDERED))):
            raise times.out_of_order(f"Column {self.label!r}", self.label, text[rows[0]].as_py())
        spellings[self._codes(text, spellings, keys)] = Spelling.WORD
        ranks = _dense_ranks(times.sortable(text, spellings, self.label))
        if (is_number := spellings == Spelling.NUMBER).any():
            ranks[is_number] = _number_ranks(text.filter(is_number))
        return ranks

    def _in_plain_spelling(self, text: pa.Array) -> pa.Array:
        """Return the text with the dates and numbers that the options describe spelled plainly."""
        if (format := self.options.format_of(self.label)) is not None:
            text = pc.coalesce(contiguous(as_iso(text, format)), text)
        if isinstance(dtype := self.options.declared(self.label), pd.DatetimeTZDtype):
            local = pc.if_else(times.spellings_of(text) == Spelling.LOCAL, text, None)
            try:
                return pc.coalesce(parse(local, dtype, ".", declared=True).cast(text.type), text)
            except MisfitError as error:
                raise times.not_a_time(self.label, error.args[0]) from None
        if self.options.thousands or self.options.decimal:
            return without_marks(text, self.options.thousands, self.options.decimal or ".")
        return text

    def _codes(self, text: pa.Array, spellings: Array, keys: Array) -> Array:
        """Return the rows of the keys whose versions are of several spellings, or raise.

        Those can only be codes of one length, such as 0099 and 009A.
        """
        if (spellings == spellings[0]).all():
            return np.arange(0)
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        rows = np.flatnonzero(np.isin(groups, groups[spellings != spellings[firsts[groups]]]))
        is_code = pc.ascii_is_alnum(without_null_words(text)).fill_null(False)
        lengths = pc.if_else(is_code, pc.binary_length(text), -1).to_numpy()
        wrong = rows[(lengths[rows] < 0) | (lengths[rows] != lengths[firsts[groups[rows]]])]
        if len(wrong):
            other = np.argmax((keys == keys[wrong[0]]) & (spellings != spellings[wrong[0]]))
            raise times.unlike_values(self.label, text[wrong[0]].as_py(), text[other].as_py())
        return rows


def _ordered_categories(column: Column) -> pd.Index | None:
    if is_arrow(column) and pa.types.is_dictionary(column.type):
        column = column.to_pandas().array
    return column.categories if isinstance(column, pd.Categorical) and column.ordered else None


def _as_text(column: Column) -> pa.Array | None:
    """Return a column of text, however it is held, as one Arrow array. For any other, None."""
    if is_arrow(column := decoded(column)):
        return contiguous(column) if pa.types.is_large_string(column.type) else None
    values = np.asarray(column, object)
    is_text = pd.api.types.infer_dtype(values) == "string"
    return pa.array(values, pa.large_string()) if is_text else None


def _number_ranks(numerals: pa.Array) -> Array:
    """Return ranks by exact value, for numbers of any length."""
    if pc.all(pc.ascii_is_decimal(numerals)).as_py():
        digits = pc.ascii_ltrim(numerals, "0")
        return _dense_ranks(pc.ascii_lpad(digits, pc.max(pc.binary_length(digits)).as_py(), "0"))
    values = np.array(list(map(Decimal, numerals.to_pylist())), object)
    return np.unique(values, return_inverse=True)[1]


def _dense_ranks(text: pa.Array) -> Array:
    ranks: Array = pc.rank(text, tiebreaker="dense").to_numpy().astype(np.int64)
    return ranks
