"""The columns of a join's result, named and ordered as ``pandas.merge`` has them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from djoin.errors import InputError
from djoin.frame.schema.keys import KeyPairs, label_of
from djoin.frame.schema.type_promotion import promote_types
from djoin.kernels.columns.arrays import Dtype, nullable
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import LEFT, RIGHT, SIDES, Field, JoinSpec, Level, Side
from djoin.storage.source import dtype_of

INDICATOR = pd.CategoricalDtype(["left_only", "right_only", "both"])


@dataclass(frozen=True)
class OutputColumn:
    """A column or index level of a join's result.

    ``sources`` maps a side to the field that the values come from. If it has both sides, the left
    row's value is taken wherever there is a left row. If it has neither, this is the indicator.
    """

    label: Any
    dtype: Dtype
    sources: dict[Side, Field]
    key: int | None = None  # For a key that both sides share, its position among the keys.


@dataclass(frozen=True)
class OutputSchema:
    """The columns of a join's result, and its index levels if the keys are its index."""

    columns: Sequence[OutputColumn]
    levels: Sequence[OutputColumn]

    def keeping(self, labels: Collection[Any]) -> OutputSchema:
        """Return the schema with only these columns."""
        return OutputSchema(
            [column for column in self.columns if column.label in labels], self.levels
        )

    def fields(self, side: Side) -> list[Field]:
        """Return the side's fields that the result needs."""
        outputs = (*self.columns, *self.levels)
        return [output.sources[side] for output in outputs if side in output.sources]

    def meta(self) -> pd.DataFrame:
        meta = pd.DataFrame({c.label: pd.Series(dtype=c.dtype) for c in self.columns})
        levels = [pd.Index([], level.dtype, name=level.label) for level in self.levels]
        if levels:
            meta.index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
        return meta


def output_schema(
    spec: JoinSpec,
    metas: Sequence[pd.DataFrame],
    keys: KeyPairs,
    key_dtypes: Sequence[Sequence[Dtype]],
    suffixes: Sequence[str | None],
    indicator: str | None,
) -> OutputSchema:
    """Work out the result's schema. ``key_dtypes`` has the two dtypes of each key pair."""
    pairs = list(zip(*keys, strict=True))
    shared = [_shared(spec, metas, i, pair, key_dtypes[i]) for i, pair in enumerate(pairs)]
    indexed = bool(pairs) and all(isinstance(field, Level) for pair in pairs for field in pair)
    sides = [
        {
            label: OutputColumn(
                label, nullable(dtype) if spec.may_lack(side) else dtype, {side: label}
            )
            for label, dtype in metas[side].dtypes.items()
        }
        for side in SIDES
    ]
    if spec.is_semi_or_anti:
        sides[RIGHT] = {}
    inserted = [] if indexed else _substitute_keys(spec, metas, pairs, shared, sides)
    columns = _suffixed(sides, suffixes)
    for column in inserted:
        columns.insert(column.key or 0, column)
    if indicator is not None:
        columns.append(OutputColumn(indicator, INDICATOR, {}))
    labels = pd.Index([column.label for column in columns], object, tupleize_cols=False)
    if labels.has_duplicates:
        raise InputError(
            Message(
                f"The result would have two columns called {labels[labels.duplicated()][0]!r}.",
                Phrase("pass other {} or another {}", Option("suffixes"), Option("indicator")),
                "rename the column",
            )
        )
    return OutputSchema(columns, shared if indexed else [])


def _shared(
    spec: JoinSpec,
    metas: Sequence[pd.DataFrame],
    key: int,
    pair: Sequence[Field],
    dtypes: Sequence[Dtype],
) -> OutputColumn:
    """Return a key pair as one column, under the name that the two sides agree on."""
    left, right = (label_of(metas[side], pair[side]) for side in SIDES)
    label = right if left is None else left
    if spec.how == "outer":
        return OutputColumn(label, promote_types(*dtypes), dict(zip(SIDES, pair, strict=True)), key)
    side = RIGHT if spec.how == "right" else LEFT
    return OutputColumn(label, dtype_of(metas[side], pair[side]), {side: pair[side]}, key)


def _substitute_keys(
    spec: JoinSpec,
    metas: Sequence[pd.DataFrame],
    pairs: Sequence[Sequence[Field]],
    shared: Sequence[OutputColumn],
    sides: Sequence[dict[Any, OutputColumn]],
) -> list[OutputColumn]:
    """Replace the sides' own key columns by shared ones. Return the shared keys left over."""
    inserted = []
    for pair, column in zip(pairs, shared, strict=True):
        levels = [isinstance(field, Level) for field in pair]
        labels = [label_of(metas[side], pair[side]) for side in SIDES]
        if not any(levels) and labels[LEFT] != labels[RIGHT]:
            continue  # Two columns under two names both stay.
        side = RIGHT if levels[LEFT] else LEFT
        same_name = labels[LEFT] == labels[RIGHT]
        if levels[LEFT] and column.label is not None and (spec.is_semi_or_anti or same_name):
            side = LEFT
        column = replace(column, label=column.label if all(levels) else labels[side])
        if same_name and not levels[RIGHT]:
            sides[RIGHT].pop(column.label, None)
        if pair[side] in sides[side] and column.label not in sides[side.other]:
            sides[side][column.label] = column
        else:
            inserted.append(column)
    return inserted


def _suffixed(
    sides: Sequence[dict[Any, OutputColumn]], suffixes: Sequence[str | None]
) -> list[OutputColumn]:
    return [
        replace(column, label=f"{label}{suffixes[side]}")
        if label in sides[side.other] and suffixes[side]
        else column
        for side in SIDES
        for label, column in sides[side].items()
    ]
