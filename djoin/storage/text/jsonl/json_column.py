"""Convert one field of JSON Lines to its dtype, alike whichever parser has read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, concat, is_arrow, objects
from djoin.kernels.json_lines import CHECK, QUOTE, QUOTE_PLAIN, SKIP
from djoin.storage.text import types as text_types
from djoin.storage.text.jsonl import json_values
from djoin.storage.text.jsonl.json_arrow import json_type
from djoin.storage.text.types import MisfitError


@dataclass(frozen=True)
class JsonColumn:
    """One column's way from JSON to its dtype: either as the values that they are, or as text."""

    name: str  # As the file spells it.
    sampled: pa.DataType  # The type of its values in the first blocks.
    dtype: Dtype
    declared: bool

    @property
    def target(self) -> pa.DataType | None:
        return arrow_type(self.dtype)

    @property
    def is_direct(self) -> bool:
        """Whether the values can be read straight into the target type, with no text between."""
        if self.target == pa.float64():
            return bool(self.sampled != pa.string())
        if self.target in (pa.int64(), pa.bool_()):
            return bool(self.sampled == self.target)
        return self.target is not None and pa.types.is_nested(self.target)

    def for_arrow(self) -> tuple[pa.DataType, int] | None:
        """Return the type to parse the field in and the scan's action, or None if Arrow can't."""
        target = self.target
        if self.is_direct:
            unrounded = not self.declared and not pa.types.is_integer(target)
            return (target, CHECK if unrounded else SKIP) if json_type(target) == target else None
        if pd.api.types.is_object_dtype(self.dtype):
            return None
        whole = target is not None and pa.types.is_integer(target)
        return pa.large_string(), QUOTE_PLAIN if whole else QUOTE

    def convert(self, pieces: Sequence[Any]) -> Column:
        """Give the dtype to the pieces, which are Arrow's arrays or lists of Python's values."""
        if pd.api.types.is_object_dtype(self.dtype):
            return objects(json_values.plain([x for piece in pieces for x in piece], str))
        if self.is_direct:
            return concat([self._direct(piece) for piece in pieces])
        return self._parsed(concat([x if is_arrow(x) else self._text(x) for x in pieces]))

    def _direct(self, piece: Any) -> Column:
        if is_arrow(piece):
            if piece.null_count and isinstance(self.dtype, np.dtype) and self.dtype.kind in "bi":
                raise MisfitError(None)
            return piece
        if pa.types.is_nested(self.target):
            return json_values.fitted(piece, self.target, self.declared)
        if self.target != pa.float64():
            return self._parsed(self._text(piece))
        numbers = [None if isinstance(x, str) else x for x in piece]
        strings = self._text([x if isinstance(x, str) else None for x in piece])
        floats = json_values.fitted(numbers, self.target, self.declared)
        return pc.coalesce(floats, self._parsed(strings))

    def _text(self, values: Sequence[Any]) -> pa.Array:
        if self.target not in (None, pa.large_string()):
            values = [None if x == b"NaN" else x for x in values]
        return json_values.as_text(values, self.target)

    def _parsed(self, texts: Column) -> Column:
        column = text_types.parse(texts, self.dtype, ".", self.declared)
        # JSON has its own null, so "NA" among numbers is a value, unless the user chose the type.
        strict = not self.declared and self.sampled != pa.string() and is_arrow(column)
        if strict and column.null_count > texts.null_count:
            raise MisfitError(texts.filter(column.is_null()).drop_null()[0].as_py())
        return column
