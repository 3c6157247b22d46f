"""The types of a join's keys, and how each pair of key columns compares.

A key in a text file has no type of its own, and its name may be in another letter case. The call
settles both from the other side and from the user's arguments. A key that a ``key=value`` folder
gives has no type either, in any format.
"""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.compat import operations
from djoin.compat.expr import Expr, expr_of, frame_of, meta_of
from djoin.errors import InputError, KeyTypeError
from djoin.frame.expr.inputs import (
    in_memory,
    require_key_in_every_file,
    under_selections,
    with_source,
)
from djoin.frame.expr.origins import Untyped
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.schema.batch import name_of
from djoin.frame.schema.keys import KeyPairs, labels_in
from djoin.kernels.columns.arrays import Dtype, nullable
from djoin.kernels.keys.domains import Domain, domain_of, key_type, kind_of_type
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import SIDES, Field, Level
from djoin.storage.folder_keys import FilesInFolders
from djoin.storage.source import dtype_of, values_of
from djoin.storage.text.misfit import KeyRule
from djoin.storage.text.numbers import comparable_numbers, marks_of, shared_spelling
from djoin.storage.text.options import is_time, match_case
from djoin.storage.text.source import TextSource
from djoin.storage.text.times import ISO_TIMES, Spelling, spelling_advice, spellings_of
from djoin.storage.text.types import TEXT

_IMPOSED = KeyRule(imposed=True)


def compare_keys(frames: Sequence[Expr], keys: KeyPairs) -> tuple[list[Domain], list[list[Dtype]]]:
    """Return each key pair's domain and its two dtypes. A blank key takes the other's dtype."""
    domains, settled = [], []
    for pair in zip(*keys, strict=True):
        dtypes = [dtype_of(meta_of(frames[side]), pair[side]) for side in SIDES]
        names = names_of(frames, pair)
        for side in SIDES:
            require_key_in_every_file(frames[side], pair[side])
        try:
            domain_of(key_type(dtypes[0]), key_type(dtypes[1]), names)
        except KeyTypeError:
            blank = next((side for side in SIDES if is_blank(frames[side], pair[side])), None)
            if blank is None:
                raise
            dtypes[blank] = nullable(dtypes[blank.other])
        domains.append(domain_of(key_type(dtypes[0]), key_type(dtypes[1]), names))
        settled.append(dtypes)
    return domains, settled


def names_of(frames: Sequence[Expr], pair: Sequence[Field]) -> tuple[str, str]:
    """Return a pair of key columns as messages name them."""
    left, right = (
        f"{name_of(pair[s])} of the {s} side ({dtype_of(meta_of(frames[s]), pair[s]).name})"
        for s in SIDES
    )
    return left, right


def with_key_case_matched(frame: Expr, names: Any) -> Expr:
    """Rename a text file's columns to the given names, where they differ in letter case alone."""
    scan, _ = under_selections(frame)
    if not (isinstance(scan, ScanExpr) and isinstance(scan.source, TextSource)):
        return frame
    wanted = [label for label in labels_in(meta_of(frame), names) if isinstance(label, str)]
    labels = {match_case(x, frame.columns): x for x in wanted if x not in scan.source.meta.columns}
    if not labels:
        return frame
    if frame is scan and scan.has_all_columns:
        return with_source(frame, scan, scan.source.renamed(labels))
    return operations.renamed(frame, labels)


def type_text_keys(frames: Sequence[Expr], keys: KeyPairs) -> list[Expr]:
    """Read each text file's key in the type that the other side calls for."""
    frames = list(frames)
    for pair in zip(*keys, strict=True):
        frames = _with_uuids_as_bytes(frames, pair)
        dtypes = [dtype_of(meta_of(frames[side]), pair[side]) for side in SIDES]
        sources = [x[1] for side in SIDES if (x := untyped(frames[side], pair[side]))]
        has_text = any(dtype == TEXT for dtype in dtypes)
        settled: Sequence[Dtype]
        texts = [source for source in sources if isinstance(source, TextSource)]
        if len(sources) == 2 and has_text:
            _require_one_spelling(sources, pair, dtypes)
            settled, rules = [TEXT] * 2, [KeyRule()] * 2
        elif len(texts) == 2:
            settled, rules = _untyped_pair(texts, pair, dtypes)
        else:
            settled, rules = dtypes[::-1], [KeyRule(imposed=True, by_equality=True)] * 2
        blank = [is_blank(frames[side], pair[side]) for side in SIDES]
        for side in SIDES:
            if not blank[side.other]:
                frames[side] = read_as(frames[side], pair[side], settled[side], rules[side])
    return frames


def _with_uuids_as_bytes(frames: Sequence[Expr], pair: Sequence[Field]) -> list[Expr]:
    """Turn a UUID key into bytes if the other key is bytes, as some programs store UUIDs."""
    frames = list(frames)
    types = [key_type(dtype_of(meta_of(frames[side]), pair[side])) for side in SIDES]
    for side in SIDES:
        other = types[side.other]
        is_bytes = other == pa.binary(16) or kind_of_type(other) == "bytes"
        if kind_of_type(types[side]) == "UUID" and is_bytes and not isinstance(pair[side], Level):
            frames[side] = expr_of(
                frame_of(frames[side]).astype({pair[side]: pd.ArrowDtype(other)})
            )
    return frames


def type_stored_keys(frame: Expr, keys: Sequence[Field]) -> Expr:
    """Read a text file's keys as text, if as numbers some that differ would be stored as one."""
    for key in keys:
        found = untyped(frame, key)
        if (
            found
            and isinstance(found[1], TextSource)
            and (spellings := found[1].spellings(key)) is not None
        ):
            dtype, spelling = dtype_of(meta_of(frame), key), shared_spelling([spellings])
            if spelling is None:
                frame = read_as(frame, key, TEXT, KeyRule(numbers_as_text=True))
            elif dtype.kind not in "iu":
                frame = read_as(frame, key, dtype, KeyRule(spelling=spelling))
    return frame


def _require_one_spelling(
    sources: Sequence[Untyped], pair: Sequence[Field], dtypes: Sequence[Dtype]
) -> None:
    """Raise if two keys would be compared as text, but spell numbers or dates differently."""
    examples = [sources[side].examples(pair[side]) for side in SIDES]
    spellings = [set(spellings_of(pa.array(found, pa.string()))) for found in examples]
    for side in SIDES:
        ours, theirs, others = spellings[side], spellings[side.other], examples[side.other]
        if ours == {Spelling.OTHER_DATE} and theirs and theirs <= {*ISO_TIMES}:
            value, other = examples[side][0], others[0]
        elif ours - {Spelling.NUMBER} == {Spelling.MARKED_NUMBER} and dtypes[side.other] != TEXT:
            value = next(filter(marks_of, sorted(examples[side], key=len, reverse=True)), "")
            other = next((x for x in others if re.match(r"-?\d{4}", x)), "")
        else:
            continue
        if value and other:
            as_text = Phrase(
                "pass {} to compare them as text", Option("dtype", {pair[side]: "str"})
            )
            cause = (
                f"Column {pair[side]!r} of the {side} side holds text like {value!r}, which never "
                f"equals the other side's spelling, as in {other!r}."
            )
            with sources[side].options.advising():
                raise InputError(Message(cause, *spelling_advice(pair[side], value), as_text))


def _untyped_pair(
    sources: Sequence[TextSource], pair: Sequence[Field], dtypes: Sequence[Dtype]
) -> tuple[Sequence[Dtype], list[KeyRule]]:
    """Return the dtype and the rule for each of two keys that both come from text files.

    Keys that look like numbers stay numbers only if that makes no two different keys equal.
    """
    found = [x for side in SIDES if (x := sources[side].spellings(pair[side])) is not None]
    spelling = shared_spelling(found) if len(found) == 2 else None
    if len(found) == 2 and spelling is None:
        return [TEXT] * 2, [KeyRule(numbers_as_text=True)] * 2
    examples = [value for side in SIDES for value in sources[side].examples(pair[side])]
    dtypes = comparable_numbers(dtypes, examples)
    return dtypes, [KeyRule(spelling=None if x.kind in "iu" else spelling) for x in dtypes]


def read_as(frame: Expr, field: Field, dtype: Dtype, rule: KeyRule = _IMPOSED) -> Expr:
    """Read a field in a type that holds ``dtype``'s values, if its own type was only inferred."""
    found = _scan_behind(frame, field)
    if found is None or key_type(dtype) is None:  # Objects: only the tasks can tell what they are.
        return frame
    scan, source = found
    wanted = nullable(dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype)
    if not source.is_inferred(field):
        # A format leaves open whether its values are dates or timestamps.
        is_open = not source.options.is_declared(field) and is_time(wanted)
        if not (is_open and source.options.format_of(field)):
            return frame
    elif isinstance(source, FilesInFolders):
        own = dtype_of(source.meta, field)
        if kind_of_type(key_type(own)) == kind_of_type(key_type(wanted)):
            return frame
    return with_source(frame, scan, source.retyped(field, wanted, rule))


def read_as_spelled(frame: Expr, field: Field) -> Expr:
    """Read a field that the options make a time as the text that its file has."""
    found = _scan_behind(frame, field)
    if found is None or (dtype := found[1].options.declared(field)) is None or not is_time(dtype):
        return frame
    return with_source(frame, found[0], found[1].retyped(field, TEXT, _IMPOSED))


def untyped(frame: Expr, field: Field) -> tuple[ScanExpr, Untyped] | None:
    """Return the scan behind a field, if the field's type is still open to change."""
    found = _scan_behind(frame, field)
    return found if found and found[1].is_inferred(field) else None


def _scan_behind(frame: Expr, field: Field) -> tuple[ScanExpr, Untyped] | None:
    """Return the scan that a column comes from, if no step above it depends on its type."""
    scan, filtered = under_selections(frame)
    if not (isinstance(scan, ScanExpr) and isinstance(scan.source, Untyped)):
        return None
    return (scan, scan.source) if field in frame.columns and field not in filtered else None


def is_blank(frame: Expr, field: Field) -> bool:
    """Whether the key is in memory, and empty or all null, so that its type says nothing."""
    data = in_memory(under_selections(frame)[0])
    if not isinstance(data, pd.DataFrame):
        return False
    values = values_of(data, field)
    return bool(values[:1].isna().all() and values.isna().all())
