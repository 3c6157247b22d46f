"""Resolve a join's key arguments to fields, and settle how each pair compares."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr
from djoin.errors import InputError, KeyTypeError
from djoin.frame.expr.inputs import in_memory, under_selections
from djoin.frame.schema.batch import levels_of, name_of
from djoin.kernels.columns.arrays import Dtype, nullable
from djoin.kernels.keys.domains import Domain, domain_of, key_type
from djoin.plan.spec import SIDE_NAMES, SIDES, Field, Level
from djoin.storage.source import dtype_of, require_columns, values_of

KeyPairs: TypeAlias = tuple[tuple[Field, ...], tuple[Field, ...]]


def labels_in(meta: pd.DataFrame, names: Any) -> list[Any]:
    """A label, or a list of them, as a list. A tuple is one label if the frame has it."""
    is_label = isinstance(names, tuple) and names in list(meta.columns)
    listed = isinstance(names, list | tuple | pd.Index | np.ndarray) and not is_label
    return list(names) if listed else [names]


def fields_named(meta: pd.DataFrame, names: Any, owner: str) -> tuple[Field, ...]:
    """The columns or index levels that a label, or a list of them, stands for."""
    labels = labels_in(meta, names)
    if not labels or not all(pd.api.types.is_hashable(x) and not callable(x) for x in labels):
        raise InputError(
            "A frame's key is a column or index name, or a list of those. "
            "To join on something computed, assign it as a column first."
        )
    levels = {name: Level(i) for i, name in enumerate(meta.index.names) if name is not None}
    require_columns(labels, [*meta.columns, *levels], owner)
    for label in labels:
        if label in levels and label in meta.columns:
            raise InputError(
                f"{owner} has both a column and an index called {label!r}. Rename one."
            )
    return tuple(levels.get(label, label) for label in labels)


def resolve_keys(
    metas: Sequence[pd.DataFrame], on: Any, names: Sequence[Any], by_index: Sequence[bool]
) -> KeyPairs:
    given = [names[side] is not None or by_index[side] for side in SIDES]
    if on is not None and any(given):
        raise InputError("Pass on=, or the left_ and right_ keys, but not both.")
    if not any(given):
        shared = [label for label in metas[0].columns if label in metas[1].columns]
        if on is None and not shared:
            raise InputError("The sides share no column. Pass left_on= and right_on=.")
        names = [shared if on is None else on] * 2
    found = []
    for side, word in zip(SIDES, SIDE_NAMES, strict=True):
        if (names[side] is not None) == by_index[side]:
            raise InputError(f"Pass one of {word}_on= and {word}_index=True.")
        meta, owner = metas[side], f"The {word} side"
        found.append(
            tuple(levels_of(meta)) if by_index[side] else fields_named(meta, names[side], owner)
        )
    left, right = found
    if len(left) != len(right):
        raise InputError(f"The left key has {len(left)} column(s), but the right has {len(right)}.")
    return left, right


def is_blank(frame: Expr, field: Field) -> bool:
    """Whether the key is in memory, and empty or all null, so that its type says nothing."""
    data = in_memory(under_selections(frame)[0])
    if not isinstance(data, pd.DataFrame):
        return False
    values = values_of(data, field)
    return bool(values[:1].isna().all() and values.isna().all())


def names_of(frames: Sequence[Expr], pair: Sequence[Field]) -> tuple[str, str]:
    """A pair of key columns as messages name them."""
    left, right = (
        f"{name_of(pair[s])} of the {s} side ({dtype_of(frames[s]._meta, pair[s])})" for s in SIDES
    )
    return left, right


def compare_keys(frames: Sequence[Expr], keys: KeyPairs) -> tuple[list[Domain], list[list[Dtype]]]:
    """Each pair's domain and its two dtypes, where a blank side has taken the other's."""
    domains, settled = [], []
    for pair in zip(*keys, strict=True):
        dtypes = [dtype_of(frames[side]._meta, pair[side]) for side in SIDES]
        names = names_of(frames, pair)
        try:
            domain_of(key_type(dtypes[0]), key_type(dtypes[1]), names)
        except KeyTypeError:
            blank = next((side for side in SIDES if is_blank(frames[side], pair[side])), None)
            if blank is None:
                raise
            dtypes[blank] = nullable(dtypes[1 - blank])
        domains.append(domain_of(key_type(dtypes[0]), key_type(dtypes[1]), names))
        settled.append(dtypes)
    return domains, settled
