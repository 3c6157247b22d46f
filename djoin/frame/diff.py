"""``diff``: from its arguments to a lazy frame.

It is an outer join on unique keys, where null equals null, whose tasks drop the pairs that are
equal before they gather any output.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.compat.expr import Expr, meta_of
from djoin.errors import InputError, KeyTypeError
from djoin.frame.equi_join import ready_to_join
from djoin.frame.exec.differences import Differences, numbers_in_text_error
from djoin.frame.expr.inputs import as_expr
from djoin.frame.expr.key_types import (
    compare_keys,
    is_blank,
    type_text_keys,
    untyped,
    with_key_case_matched,
)
from djoin.frame.expr.origins import text_origin
from djoin.frame.expr.planning import lazy_join
from djoin.frame.schema.keys import KeyPairs, fields_named, keys_text, label_of, labels_in
from djoin.frame.schema.output import OutputColumn, OutputSchema
from djoin.frame.schema.type_promotion import promote_types
from djoin.kernels.columns.arrays import nullable
from djoin.kernels.keys.domains import key_type, kind_of_type
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import BOTH, LEFT, RIGHT, SIDES, Diff, Field, JoinSpec
from djoin.storage.source import dtype_of, require_distinct
from djoin.storage.text.times import Spelling, spellings_of

# In the order of an indicator's codes: only on the left, only on the right, and on both.
CHANGES = pd.CategoricalDtype(["removed", "added", "changed"])

_SPEC = JoinSpec("outer", unique=BOTH, nulls_equal=True, match=Diff())
_AGES = "old", "new"
_OWNERS = "The old side", "The new side"


def diff(inputs: Sequence[Any], on: Any, columns: Any, tolerance: Any) -> Any:
    """Compare an old and a new frame. ``columns`` is None for all that they share."""
    frames: Sequence[Expr] = [as_expr(inputs[side], _OWNERS[side]) for side in SIDES]
    for names in [on] if columns is None else [on, columns]:
        frames = [with_key_case_matched(frame, names) for frame in frames]
    keys = _named(frames, on)
    if columns is None:
        _require_no_rename(frames)
        columns = [label for label in frames[LEFT].columns if label in frames[RIGHT].columns]
    values = _named(frames, columns) if labels_in(meta_of(frames[LEFT]), columns) else ((), ())
    pairs = list(dict.fromkeys(x for x in zip(*values, strict=True) if x[LEFT] not in keys[LEFT]))
    frames = type_text_keys(frames, keys)
    for old, new in pairs:
        frames = _comparable(frames, ((old,), (new,)))
    frames = ready_to_join(frames, keys, _SPEC)
    domains, key_dtypes = compare_keys(frames, keys)
    metas = list(map(meta_of, frames))
    outputs = [
        OutputColumn(
            label_of(metas[LEFT], old), promote_types(*key_dtypes[i]), {LEFT: old, RIGHT: new}, i
        )
        for i, (old, new) in enumerate(zip(*keys, strict=True))
    ]
    outputs.append(OutputColumn("change", CHANGES, {}))
    tested = [(side, pair[side]) for pair in pairs for side in SIDES]
    for side, field in tested:
        label = f"{label_of(metas[side], field)}_{_AGES[side]}"
        outputs.append(OutputColumn(label, nullable(dtype_of(metas[side], field)), {side: field}))
    require_distinct([output.label for output in outputs], "The diff's result")
    schema = OutputSchema(outputs, (), tested=tested)
    as_text = [_text_name(frames, pair) if tolerance else None for pair in pairs]
    test = Differences(tested, tolerance, as_text)
    return lazy_join(_SPEC, frames, keys, domains, schema, keys_text(keys), test)


def _require_no_rename(frames: Sequence[Expr]) -> None:
    """Raise if each side has a column that the other lacks, as a change in it would go unseen."""
    old, new = ([x for x in frames[s].columns if x not in frames[s.other].columns] for s in SIDES)
    if not (old and new):
        return
    alike = ((x, y) for x in old for y in new if str(x).casefold() == str(y).casefold())
    ours, theirs = next(alike, (old[0], new[0]))
    cause = (
        f"The old side has the column {ours!r} and the new side {theirs!r}, which may or may not "
        "be the same one."
    )
    raise InputError(
        Message(cause, "rename one", Phrase("name those to compare in {}", Option("columns")))
    )


def _text_name(frames: Sequence[Expr], pair: Sequence[Field]) -> str | None:
    """Return the name of a compared column of text, unless the user asked for it to be text.

    Raise if a text file's first rows show that it is mostly numbers.
    """
    if any(kind_of_type(key_type(dtype_of(meta_of(frames[s]), pair[s]))) != "text" for s in SIDES):
        return None
    (name, old), (_, new) = (text_origin(frames[side], pair[side]) for side in SIDES)
    if "declared" in (old, new):
        return None
    sources = (untyped(frames[side], pair[side]) for side in SIDES)
    examples = [x for s, found in enumerate(sources) if found for x in found[1].examples(pair[s])]
    is_number = spellings_of(pa.array(examples, pa.large_string())) == Spelling.NUMBER
    words = sorted(set(compress(examples, ~is_number)))
    may_be_codes = any(map(str.isdigit, "".join(words)))  # As 7 is beside A7.
    if 0 < len(words) <= is_number.sum() and not may_be_codes:
        raise numbers_in_text_error(str(name), f"it holds numbers and {words[0]!r:.200}", words[0])
    return str(name)


def _named(frames: Sequence[Expr], names: Any) -> KeyPairs:
    if names is None:
        raise InputError(Message("A diff needs a key.", Phrase("pass {}", Option("on"))))
    old, new = (fields_named(meta_of(frames[side]), names, _OWNERS[side]) for side in SIDES)
    return old, new


def _comparable(frames: Sequence[Expr], pair: KeyPairs) -> Sequence[Expr]:
    """Read a text file's column in the other side's type. Raise if the two can't compare."""

    def types() -> list[pa.DataType | None]:
        return [key_type(dtype_of(meta_of(frames[side]), pair[side][0])) for side in SIDES]

    # Values, unlike keys, are the same number however they are spelt.
    if not all(kind_of_type(x) == "number" or _is_nested(x) for x in types()):
        frames = type_text_keys(frames, pair)
    old, new = map(kind_of_type, types())
    if old and new and old != new and not any(is_blank(frames[s], pair[s][0]) for s in SIDES):
        label = label_of(meta_of(frames[LEFT]), pair[LEFT][0])
        cause = (
            f"Column {label!r} is {old} on the old side and {new} on the new, which never match."
        )
        remedies = "give both one type", Phrase("leave it out of {}", Option("columns"))
        raise KeyTypeError(Message(cause, *remedies))
    return frames


def _is_nested(type_: pa.DataType | None) -> bool:
    return type_ is not None and bool(pa.types.is_nested(type_))
