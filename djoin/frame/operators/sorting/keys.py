"""A sort's keys as the expressions that the kernels order, which always put nulls last."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from djoin.frame.operators.base import listed
from djoin.kernels.columns.arrays import has_unknown_categories
from djoin.plan.logical import SortKey
from djoin.plan.scalar.expressions import Expression, FunctionCall, columns_of


@dataclass(frozen=True)
class Ordering:
    """Some expressions, and whether each descends. ``leading`` of them stand for the first key."""

    expressions: Sequence[Expression]
    descending: Sequence[bool]
    leading: int

    @staticmethod
    def of(keys: Sequence[SortKey]) -> "Ordering":
        parts = list(map(_plain_keys, keys))
        plain = [key for own in parts for key in own]
        leading = len(parts[0]) if parts else 0
        return Ordering([x.expression for x in plain], [x.descending for x in plain], leading)

    @property
    def names(self) -> list[str]:
        return list(map(str, self.expressions))


def keys_text(keys: Sequence[SortKey]) -> tuple[str, str]:
    """Return the keys in words, and the same with no literal."""
    expressions = [key.expression for key in keys]
    return listed(expressions), listed(sorted(columns_of(expressions)))


def _plain_keys(key: SortKey) -> list[SortKey]:
    values, dtype = key.expression, key.expression.dtype
    flags = []
    if key.nulls_first:
        flags = [SortKey(FunctionCall("notna", pd.Series.notna, (values,), np.dtype(bool)))]
    if isinstance(dtype, pd.CategoricalDtype) and not has_unknown_categories(dtype):
        values = FunctionCall("comparable", _positions, (values,), pd.Int64Dtype())
    return [*flags, SortKey(values, key.descending)]


def _positions(values: pd.Series) -> pd.Series:
    """Return each value's position among its categories, by which pandas sorts it."""
    return values.cat.codes.astype("Int64").mask(values.isna())
