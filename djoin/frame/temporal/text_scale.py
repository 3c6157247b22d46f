"""The order of intervals that reach a task as text, and not as times that a scan has read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, objects
from djoin.kernels.temporal.times import TimeColumn, TimeScale
from djoin.plan.spec import Field
from djoin.storage.text.times import MISORDERED, Spelling, out_of_order, sortable, spellings_of


class ZonedTime(bytes):
    """The ``sortable`` form of a time with a zone. Python refuses to order it among other text."""


@dataclass(frozen=True)
class TextScale(TimeScale):
    """The scale for intervals that may be text, in which ISO 8601 times go by their time.

    ``labels`` are the time columns. Unless ``any_text`` is set, text that code points would
    misorder is an error.
    """

    labels: Sequence[Field] = ()
    any_text: bool = False

    def times(self, column: Column) -> TimeColumn:
        found = super().times(column)
        if pd.api.types.infer_dtype(found.values) != "string":
            return found
        text = pa.array(found.values, pa.large_string())
        spellings, names = spellings_of(text), " or ".join(map(str, dict.fromkeys(self.labels)))
        if not self.any_text and (is_wrong := np.isin(spellings, MISORDERED)).any():
            value = found.values[np.argmax(is_wrong)]
            raise out_of_order(f"One of the columns {names}", None, value)
        values = sortable(text, spellings, names).to_numpy(zero_copy_only=False)
        is_zoned = spellings == Spelling.ZONED
        values[is_zoned] = objects([ZonedTime(x, "ascii") for x in values[is_zoned]])
        return replace(found, values=values)
