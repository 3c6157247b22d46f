"""The rules by which ``pandas.merge`` names and orders a result's columns, and picks its index."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from djoin.errors import InputError
from djoin.frame.schema.batch import levels_of
from djoin.frame.schema.keys import KeyPairs, label_of
from djoin.frame.schema.labels import header_names, padded, suffixed, unpadded
from djoin.frame.schema.output import INDICATOR, OutputColumn, OutputSchema
from djoin.frame.schema.type_promotion import promote_types
from djoin.kernels.columns.arrays import Dtype, nullable
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import (
    LEFT,
    NEITHER,
    RIGHT,
    SIDES,
    AsOf,
    ByTime,
    Field,
    JoinSpec,
    Level,
    PerSide,
    Side,
)
from djoin.storage.source import dtypes_of


def output_schema(
    spec: JoinSpec,
    metas: Sequence[pd.DataFrame],
    keys: KeyPairs,
    key_dtypes: Sequence[Sequence[Dtype]],
    suffixes: Sequence[str | None],
    indicator: str | None,
    by_index: PerSide[bool] = NEITHER,
) -> OutputSchema:
    """Work out the result's schema.

    ``key_dtypes`` has the two dtypes of each key pair. ``by_index`` is the user's ``left_index``
    and ``right_index``, which give another result than naming the same levels does.
    """
    rules = _Rules(spec, metas, keys, key_dtypes, by_index)
    columns = rules.columns(suffixes)
    _require_distinct(columns, Phrase("pass other {}", Option("suffixes")))
    if indicator is not None:
        columns.append(OutputColumn(padded(indicator, len(rules.header_names)), INDICATOR, {}))
        _require_distinct(columns, Phrase("pass another name as {}", Option("indicator")))
    return OutputSchema(columns, rules.levels, rules.header_names)


def _require_distinct(columns: Sequence[OutputColumn], remedy: Phrase) -> None:
    labels = pd.Index([column.label for column in columns], object, tupleize_cols=False)
    if labels.has_duplicates:
        cause = f"The result would have two columns called {labels[labels.duplicated()][0]!r}."
        raise InputError(Message(cause, remedy, "rename the column"))


@dataclass(frozen=True)
class _Rules:
    """The rules for one join. An argument called ``key`` is a position among the key pairs."""

    spec: JoinSpec
    metas: Sequence[pd.DataFrame]
    keys: KeyPairs
    key_dtypes: Sequence[Sequence[Dtype]]
    by_index: PerSide[bool]

    @property
    def _left_only(self) -> bool:
        """Whether the result has no column of the right side."""
        return self.spec.how in ("semi", "anti")

    @property
    def _leading(self) -> Side:
        """The side whose index names come first."""
        return RIGHT if self.spec.preserves(RIGHT) and not self.spec.preserves(LEFT) else LEFT

    @cached_property
    def header_names(self) -> tuple[Any, ...]:
        return header_names(self.metas[:1] if self._left_only else self.metas)

    @cached_property
    def levels(self) -> list[OutputColumn]:
        """The levels of the result's index."""
        if any(self.by_index) and isinstance(self.spec.match, AsOf):
            return self._index_of(LEFT)
        if all(self.by_index) and not self._left_only:
            return self._both_indexes()
        if self.by_index.right:
            return self._index_of(LEFT)
        if self.by_index.left and not self._left_only:
            return self._index_of(RIGHT)
        every = range(len(self.key_dtypes))
        indexed = [i for i in every if all(isinstance(keys[i], Level) for keys in self.keys)]
        if len(indexed) < len(every):
            restores = not (self._left_only or isinstance(self.spec.match, ByTime))
            indexed = [i for i in indexed if restores and self._has_one_name(i)]
        return [self._shared(i, self._key_name(i), LEFT) for i in indexed]

    def _index_of(self, side: Side) -> list[OutputColumn]:
        """Return a side's levels. One that is a key gets its values from either side."""
        keys, meta = self.keys[side], self.metas[side]
        return [
            self._shared(keys.index(level), label_of(meta, level), side)
            if level in keys
            else self._own(side, level)
            for level in levels_of(meta)
        ]

    def _both_indexes(self) -> list[OutputColumn]:
        """Return one side's levels, and then those of the other side that aren't keys."""
        first = self._leading
        is_multi = [isinstance(meta.index, pd.MultiIndex) for meta in self.metas]
        if is_multi[first.other] and not is_multi[first]:
            first = first.other
        return self._index_of(first) + [x for x in self._index_of(first.other) if x.key is None]

    def columns(self, suffixes: Sequence[str | None]) -> list[OutputColumn]:
        """Return the left side's columns and then the right's, with each shared key once."""
        order = list(range(len(self.key_dtypes)))
        if isinstance(self.spec.match, AsOf):  # pandas counts the time after the ``by`` keys.
            order = order[1:] + order[:1]
        merged = {self.keys[RIGHT][key] for key in order if self._has_one_name(key)}
        right = [] if self._left_only else [x for x in self.metas[RIGHT] if x not in merged]
        labels, depth = (list(self.metas[LEFT]), right), len(self.header_names)
        overlap = set(labels[LEFT]) & set(right)
        columns = {
            (side, x): replace(
                self._own(side, x), label=suffixed(x, overlap, suffixes[side], depth)
            )
            for side in SIDES
            for x in labels[side]
        }
        taken = {column.label for column in columns.values()}
        inserted = []
        for position, key in enumerate(order):
            if (side := self._holder(key)) is None:
                continue
            field = self.keys[side][key]
            label = padded(self._key_name(key), depth) if isinstance(field, Level) else field
            if isinstance(field, Level) or label not in taken:  # Suffixes may have renamed it.
                inserted.append((position, self._shared(key, label, side)))
            # Of two columns with the key's name, pandas looks only at the left one.
            elif columns[side, field].label == label and (side == LEFT or field not in overlap):
                columns[side, field] = self._shared(key, label, side)
        # pandas counts the keys that it then moves to the index as columns too.
        moved = [] if any(self.by_index) else [order.index(x.key or 0) for x in self.levels]
        result = list(columns.values())
        for position, column in inserted:
            result.insert(position - sum(other < position for other in moved), column)
        return result

    def _holder(self, key: int) -> Side | None:
        """Return the side whose field stands for a key pair among the columns, if either does."""
        flags, is_level = self._flags(key), isinstance(self.keys[LEFT][key], Level)
        side = RIGHT if flags.left and not self._left_only else LEFT
        in_index = any(level.key == key for level in self.levels)
        if in_index and isinstance(self.keys[side][key], Level):
            return None
        if flags.left and isinstance(
            self.spec.match, ByTime
        ):  # The times differ, so two names keep both.
            return side if self._name(LEFT, key) == self._name(RIGHT, key) else None
        shared = any(flags) or self._has_one_name(key) or (self._left_only and is_level)
        return side if shared else None

    def _flags(self, key: int) -> PerSide[bool]:
        """Return which sides give this key by ``left_index`` or ``right_index``."""
        return NEITHER if isinstance(self.spec.match, ByTime) and key else self.by_index

    def _name(self, side: Side, key: int) -> Any:
        meta, field = self.metas[side], self.keys[side][key]
        if isinstance(field, Level):
            return label_of(meta, field)
        return unpadded(field, meta.columns.nlevels)

    def _key_name(self, key: int) -> Any:
        left = self._name(LEFT, key)
        return self._name(RIGHT, key) if left is None else left

    def _has_one_name(self, key: int) -> bool:
        """Whether the user named both sides' keys, and named them alike."""
        return not any(self._flags(key)) and bool(self._name(LEFT, key) == self._name(RIGHT, key))

    @cached_property
    def _dtypes(self) -> list[dict[Field, Dtype]]:
        return list(map(dtypes_of, self.metas))

    def _own(self, side: Side, field: Field) -> OutputColumn:
        """Return a field that has the values of its own side alone."""
        label, dtype = label_of(self.metas[side], field), self._dtypes[side][field]
        if self.spec.is_merge or not self.spec.may_lack(side):
            return OutputColumn(label, dtype, {side: field})
        if self.spec.is_semi_or_anti:
            return OutputColumn(label, nullable(dtype), {}, all_null=True)
        return OutputColumn(label, nullable(dtype), {side: field})

    def _shared(self, key: int, label: Any, preferred: Side) -> OutputColumn:
        """Return a key pair as one column, taken from a side that is in every row if one is."""
        fields = {side: self.keys[side][key] for side in SIDES}
        side = next((s for s in (preferred, preferred.other) if not self.spec.may_lack(s)), None)
        if self.spec.ignore and not self.spec.is_semi_or_anti:  # The two values may differ.
            side = None if self.spec.may_lack(LEFT) else LEFT
        if side is None:
            return OutputColumn(label, promote_types(*self.key_dtypes[key]), fields, key)
        dtype = self._dtypes[side][fields[side]]
        return OutputColumn(label, dtype, {side: fields[side]}, key)
