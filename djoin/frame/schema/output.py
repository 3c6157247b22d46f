"""The columns and index levels of a join's result, and where the values of each come from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from djoin.compat.operations.metas import empty_frame
from djoin.frame.schema.labels import header
from djoin.kernels.columns.arrays import Dtype
from djoin.plan.spec import Field, Side, WindowTotal

INDICATOR = pd.CategoricalDtype(["left_only", "right_only", "both"])


@dataclass(frozen=True)
class OutputColumn:
    """A column or index level of a join's result.

    ``sources`` maps a side to the field that the values come from. If it has both sides, the left
    row's value is taken wherever there is a left row. If it has neither, this is the indicator,
    or else it is ``all_null``. A window join's ``total`` is a function of its source, if any.
    """

    label: Any
    dtype: Dtype
    sources: dict[Side, Field]
    key: int | None = None  # For a key that both sides share, its position among the keys.
    all_null: bool = False  # It is of the side that a left_anti or right_anti join has no row of.
    total: WindowTotal | None = None


@dataclass(frozen=True)
class OutputSchema:
    """The columns of a join's result, and its index levels. With none, its index means nothing.

    ``tested`` has the inputs' fields that a condition reads, each after its side.
    """

    columns: Sequence[OutputColumn]
    levels: Sequence[OutputColumn]
    header_names: Sequence[Any] = (None,)  # One for each level of the columns' labels.
    tested: Sequence[tuple[Side, Field]] = ()

    def fields(self, side: Side) -> list[Field]:
        """Return the side's fields that the result needs."""
        outputs = (*self.columns, *self.levels)
        passed = [output.sources[side] for output in outputs if side in output.sources]
        return [*passed, *(field for own, field in self.tested if own == side)]

    def meta(self) -> pd.DataFrame:
        labels = header([column.label for column in self.columns], self.header_names)
        levels = [pd.Index([], level.dtype, name=level.label) for level in self.levels]
        return empty_frame(labels, [x.dtype for x in self.columns], levels or [pd.RangeIndex(0)])
