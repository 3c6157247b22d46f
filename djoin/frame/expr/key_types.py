"""A text file's key has no type or letter case of its own. The join's call settles both."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from djoin.compat.expr import Expr, operations
from djoin.frame.expr.inputs import under_selections, with_source
from djoin.frame.expr.scan import Scan
from djoin.frame.schema.keys import KeyPairs, is_blank, labels_in
from djoin.kernels.columns.arrays import Dtype, nullable
from djoin.kernels.keys.domains import key_type
from djoin.plan.spec import SIDES, Field
from djoin.storage.source import dtype_of
from djoin.storage.text.options import match_case
from djoin.storage.text.source import TextSource
from djoin.storage.text.types import TEXT


def with_key_case_matched(frame: Expr, names: Any) -> Expr:
    """Where the header differs from a name in case alone, the column takes that name."""
    scan, _ = under_selections(frame)
    if not (isinstance(scan, Scan) and isinstance(scan.source, TextSource)):
        return frame
    wanted = [label for label in labels_in(frame._meta, names) if isinstance(label, str)]
    labels = {match_case(x, frame.columns): x for x in wanted if x not in scan.source.meta.columns}
    if not labels:
        return frame
    if frame is scan and scan.operand("columns") is None:
        return with_source(frame, scan, scan.source.renamed(labels))
    return operations.RenameFrame(frame, labels)


def type_text_keys(frames: Sequence[Expr], keys: KeyPairs) -> list[Expr]:
    """Read a text file's key in the type that the other side calls for."""
    frames = list(frames)
    for pair in zip(*keys, strict=True):
        dtypes = [dtype_of(frames[side]._meta, pair[side]) for side in SIDES]
        untyped = all(_untyped(frames[side], pair[side]) for side in SIDES)
        for side in SIDES:
            theirs = dtypes[side.other]
            if (theirs == TEXT or not untyped) and not is_blank(
                frames[side.other], pair[side.other]
            ):
                frames[side] = read_as(frames[side], pair[side], theirs)
    return frames


def type_text_times(frames: Sequence[Expr], keys: KeyPairs) -> list[Expr]:
    """Where no side gives a time join's times a type, read ISO times as what they spell."""
    fields = [(side, field) for side in SIDES for field in keys[side]]
    found = [_untyped(frames[side], field) for side, field in fields]
    spelt = (x[1].time_dtype(field) for x, (_, field) in zip(found, fields, strict=True) if x)
    dtype, frames = next((x for x in spelt if x is not None), None), list(frames)
    for side, field in fields if all(found) and dtype is not None else ():
        frames[side] = read_as(frames[side], field, dtype)
    return frames


def read_as(frame: Expr, field: Field, dtype: Dtype) -> Expr:
    """The frame with the field in a type that holds ``dtype``'s values, if its own is a guess."""
    found = _untyped(frame, field)
    if found is None or key_type(dtype) is None:  # Objects: only the tasks can tell what they are.
        return frame
    wanted = nullable(dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype)
    return with_source(frame, found[0], found[1].retyped(field, wanted))


def _untyped(frame: Expr, field: Field) -> tuple[Scan, TextSource] | None:
    scan, filtered = under_selections(frame)
    if not (isinstance(scan, Scan) and isinstance(scan.source, TextSource)):
        return None
    open_ = field in frame.columns and scan.source.is_inferred(field) and field not in filtered
    return (scan, scan.source) if open_ else None
