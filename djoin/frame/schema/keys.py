"""The fields that a join's key arguments name."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.errors import InputError
from djoin.frame.schema.batch import BatchSchema, levels_of, name_of
from djoin.frame.schema.labels import padded
from djoin.kernels.keys.domains import domain_of, key_type
from djoin.messages import Message, Option, Phrase, Python
from djoin.plan.partitioners import Partitioner, RangePartitioner
from djoin.plan.spec import LEFT, RIGHT, SIDES, Field, Level
from djoin.storage.source import dtype_of, require_columns

KeyPairs: TypeAlias = tuple[tuple[Field, ...], tuple[Field, ...]]  # The left key, and the right

_OWN_KEYS = Phrase("{} and {}", Option("left_on"), Option("right_on"))


def labels_in(meta: pd.DataFrame, names: Any) -> list[Any]:
    """Return a label, or a list of them, as a list. A tuple is one label if the frame has it."""
    is_label = isinstance(names, tuple) and names in list(meta.columns)
    listed = isinstance(names, list | tuple | pd.Index | np.ndarray) and not is_label
    return list(names) if listed else [names]


def fields_named(meta: pd.DataFrame, names: Any, owner: str) -> tuple[Field, ...]:
    """Return the columns or index levels that a label, or a list of them, stands for."""
    labels = labels_in(meta, names)
    if not labels or not all(pd.api.types.is_hashable(x) and not callable(x) for x in labels):
        raise InputError(
            "A frame's key is a column or index name, or a list of those. "
            "To join on something computed, assign it as a column first."
        )
    levels = {name: Level(i) for i, name in enumerate(meta.index.names) if name is not None}
    columns, fields = list(meta.columns), []
    for label in labels:
        column = padded(label, meta.columns.nlevels)
        if label in levels and column in columns:
            raise InputError(
                f"{owner} has both a column and an index called {label!r}. Rename one."
            )
        if column not in columns:
            require_columns([label], [*columns, *levels], owner)
        fields.append(levels.get(label, column))
    return tuple(fields)


def label_of(meta: pd.DataFrame, field: Field) -> Any:
    """Return a column's label, or an index level's name."""
    return meta.index.names[field.position] if isinstance(field, Level) else field


def resolve_keys(
    metas: Sequence[pd.DataFrame], on: Any, own_keys: Sequence[Any], by_index: Sequence[bool]
) -> KeyPairs:
    """Return both keys, from ``on``, ``left_on`` and ``right_on``, and the index flags."""
    if any(by_index) or any(key is not None for key in own_keys):
        require_one_key_each(on, own_keys, by_index)
    else:
        shared = [label for label in metas[LEFT].columns if label in metas[RIGHT].columns]
        if on is None and not shared:
            raise InputError(Message("The sides share no column.", Phrase("pass {}", _OWN_KEYS)))
        own_keys = [shared if on is None else on] * 2
    left, right = (
        tuple(levels_of(metas[side]))
        if by_index[side]
        else fields_named(metas[side], own_keys[side], f"The {side} side")
        for side in SIDES
    )
    if all(by_index) and (paired := _levels_by_name(metas)):
        return paired
    if len(left) != len(right):
        raise InputError(f"The left key has {len(left)} column(s), but the right has {len(right)}.")
    return left, right


def require_one_key_each(on: Any, own_keys: Sequence[Any], by_index: Sequence[bool]) -> None:
    """Raise unless each side has either its own key or its index flag, and ``on`` isn't given."""
    if on is not None:
        cause = Phrase("Pass {}, or a key for each side, but not both.", Option("on"))
        raise InputError(Message(cause))
    for side in SIDES:
        options = Option(f"{side}_on"), Option(f"{side}_index", True)
        if own_keys[side] is None and not by_index[side]:
            remedies = (Phrase("pass {} too", option) for option in options)
            raise InputError(Message(f"The {side} side has no key.", *remedies))
        if own_keys[side] is not None and by_index[side]:
            remedy = Phrase("pass only {} or only {}", *options)
            raise InputError(Message(f"The {side} side has two keys.", remedy))


def _levels_by_name(metas: Sequence[pd.DataFrame]) -> KeyPairs | None:
    """Pair the index levels that have one name on both sides. None means to go by position."""
    left, right = (list(meta.index.names) for meta in metas)
    shared = [name for name in left if name in right]
    if left == right or not shared:
        return None
    if any(names.count(name) > 1 for name in shared for names in (left, right)):
        raise InputError(
            Message(
                f"Index levels pair by name, which is ambiguous for {left} and {right}.",
                Phrase("give each level a name of its own with {}", Python(".rename_axis")),
            )
        )
    return (
        tuple(Level(left.index(name)) for name in shared),
        tuple(Level(right.index(name)) for name in shared),
    )


def key_types(metas: Sequence[pd.DataFrame], keys: KeyPairs) -> list[list[pa.DataType | None]]:
    """Return the Arrow types of each side's keys, with None where only the values can tell."""
    return [[key_type(dtype_of(metas[side], key)) for key in keys[side]] for side in SIDES]


def keys_text(keys: KeyPairs) -> str:
    """Return the keys as a plan names them, such as ``day, id = user_id``."""

    def text(field: Field) -> str:
        return name_of(field) if isinstance(field, Level) else str(field)

    return ", ".join(
        text(a) if a == b else f"{text(a)} = {text(b)}" for a, b in zip(*keys, strict=True)
    )


def require_partitionable(
    meta: pd.DataFrame, keys: Sequence[Field], partitioner: Partitioner | None
) -> BatchSchema:
    """Return the keys' schema. Raise now if every task would fail to partition such keys."""
    schema = BatchSchema.of("the frame", meta, keys, ())
    for key, dtype in zip(keys, schema.dtypes, strict=True):
        domain_of(key_type(dtype), None, (name_of(key), ""))
    if isinstance(partitioner, RangePartitioner):
        partitioner._partition_ids(schema.empty())
    return schema
