"""Dask's ``merge``, ``join`` and ``merge_asof``, as djoin's joins with pandas' rules."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_object_dtype

from djoin.compat.expr import Expr, frame_of, meta_of
from djoin.compat.fixes.meta import input_with_true_meta
from djoin.compat.operations.merges import (
    Hints,
    MergeArguments,
    divisions_by_dask,
    hints_of,
    joined_list,
    merge_arguments,
    options_of,
)
from djoin.frame.bridge.relations import LeftToDask
from djoin.frame.bridge.steps.grouping import has_nan_values
from djoin.frame.equi_join import in_partitions, ready_to_join
from djoin.frame.expr.inputs import cut_finer, require_sound_footers
from djoin.frame.expr.key_types import compare_keys
from djoin.frame.expr.planning import lazy_join
from djoin.frame.expr.sizes import estimate
from djoin.frame.schema.keys import KeyPairs, fields_named, keys_text, resolve_keys
from djoin.frame.schema.merge_rules import output_schema
from djoin.frame.schema.output import OutputColumn, OutputSchema
from djoin.frame.temporal_join import asof_matcher
from djoin.kernels.columns.arrays import Dtype, arrow_type, nullable
from djoin.kernels.keys.domains import key_type, kind_of_type
from djoin.kernels.temporal.times import TimeScale
from djoin.plan.spec import LEFT, NEITHER, RIGHT, SIDES, AsOf, JoinSpec, Level, PerSide, Side
from djoin.runtime.resources import current_resources
from djoin.storage.source import dtype_of, dtypes_of, require_distinct

_SHUFFLE_METHODS = (None, "tasks", "p2p", "disk")


def merge(call: Expr) -> Any:
    """Return the lazy frame of a ``merge``. Raise ``LeftToDask`` if djoin can't match it."""
    given, (how, indicator) = merge_arguments(call), options_of(call, "how", "indicator")
    frames, hints = _inputs(given), hints_of(call)
    if not isinstance(indicator, bool | str) or (indicator and how == "leftsemi"):
        raise LeftToDask(f"it is given indicator={indicator!r}")
    if hints.shuffle_method not in _SHUFFLE_METHODS:
        raise LeftToDask(f"it is given shuffle_method={hints.shuffle_method!r}")
    keys = resolve_keys(list(map(meta_of, frames)), None, given.own_keys, given.by_index)
    if divisions := _divisions(call, keys):
        keys = _index_first(keys)
    spec = JoinSpec(
        "semi" if how == "leftsemi" else how,
        nulls_equal=_may_match_nulls(frames, keys),
        npartitions=hints.npartitions,
        is_merge=True,
        divisions=divisions,
    )
    domains, dtypes = compare_keys(sides := ready_to_join(frames, keys, spec), keys)
    label = "_merge" if indicator is True else indicator or None
    schema = _schema(call, given, spec, sides, keys, dtypes, label)
    # Where it costs little, keep the order and the partitions that Dask's result would have.
    rather = {"left": RIGHT, "leftsemi": RIGHT, "right": LEFT}.get(how, hints.lone)

    def join(spec: JoinSpec) -> Any:
        side = None if rather is None else SIDES[rather]
        return lazy_join(spec, sides, keys, domains, schema, keys_text(keys), rather=side)

    return in_partitions(_with_divisions(spec, _as_hinted(join, spec, hints)), hints.npartitions)


def join_all(call: Expr) -> Any:
    """Return the lazy frame of a ``DataFrame.join`` with a list, as a chain of index joins."""
    meta_of(call)  # It raises Dask's error for labels that overlap.
    frames, how = joined_list(call)
    first, *rest = (frame_of(x) if x.ndim == 2 else frame_of(x).to_frame() for x in frames)
    for other in rest:
        first = first.join(other, how=how)
    return first


def merge_asof(call: Expr) -> Any:
    """Return the lazy frame of a ``merge_asof``. Raise ``LeftToDask`` if djoin can't match it."""
    meta_of(call)  # It raises pandas' errors for the keys' dtypes and for the tolerance.
    given = merge_arguments(call)
    frames, groups = _inputs(given), options_of(call, "left_by", "right_by")
    metas = list(map(meta_of, frames))
    for frame, is_by_index in zip(frames, given.by_index, strict=True):
        if is_by_index and frame.npartitions > 1 and not frame.known_divisions:
            raise LeftToDask("Dask refuses an index that isn't known to be sorted")
    left, right = (
        (Level(0),) if given.by_index[s] else fields_named(metas[s], given.own_keys[s], "A side")
        for s in SIDES
    )
    by = ((), ()) if groups[LEFT] is None else resolve_keys(metas, None, groups, NEITHER)
    keys = (*left, *by[0]), (*right, *by[1])
    rule = AsOf(*options_of(call, "direction", "tolerance", "allow_exact_matches"))
    spec = JoinSpec("left", nulls_equal=_may_match_nulls(frames, by), match=rule, is_merge=True)
    spec = replace(spec, divisions=_divisions(call, keys))
    domains, dtypes = compare_keys(frames, keys)
    schema = _schema(call, given, spec, frames, keys, dtypes, None)
    matcher = asof_matcher(spec, domains, TimeScale.of(list(map(key_type, dtypes[0]))))
    on = keys_text((left, right)) + (f" by {keys_text(by)}" if by[LEFT] else "")
    result = lazy_join(spec, frames, keys, domains, schema, on, matcher=matcher)
    return _with_divisions(spec, iter([result]))


def _inputs(given: MergeArguments) -> list[Expr]:
    is_pair = isinstance(given.suffixes, list | tuple) and len(given.suffixes) == 2
    if not (is_pair and all(isinstance(suffix, str | None) for suffix in given.suffixes)):
        raise LeftToDask(f"it is given suffixes={given.suffixes!r}")
    frames = []
    for side, frame in zip(SIDES, given.frames, strict=True):
        if frame.ndim != 2:
            raise LeftToDask(f"its {side} side is a Series")
        require_distinct(list(frame.columns), f"The {side} side")
        require_sound_footers(frame := input_with_true_meta(frame))
        # Dask reads whole files, which may be too few to keep every thread busy.
        frames.append(frame if frame.known_divisions else cut_finer(frame, current_resources()))
    return frames


def _may_match_nulls(frames: Sequence[Expr], keys: KeyPairs) -> bool:
    """Whether some key may be null on both sides. Otherwise the rule for nulls is moot."""
    sizes = list(map(estimate, frames))

    def may_be_null(side: Side, key: Any) -> bool:
        stats = found.columns.get(key) if (found := sizes[side]) else None
        dtype = dtype_of(meta_of(frames[side]), key)
        is_counted = arrow_type(dtype) is not None and dtype.kind != "f"  # A footer omits NaN.
        return stats is None or not is_counted or stats.may_hold_nulls

    return any(all(map(may_be_null, SIDES, pair)) for pair in zip(*keys, strict=True))


def _schema(
    call: Expr,
    given: MergeArguments,
    spec: JoinSpec,
    frames: Sequence[Expr],
    keys: KeyPairs,
    key_dtypes: Sequence[Sequence[Dtype]],
    indicator: str | None,
) -> OutputSchema:
    """Return the result's schema, which has the labels and dtypes that Dask would give."""
    metas = list(map(meta_of, frames))
    for pair in key_dtypes:
        _require_same_matches(*pair)
    for side in filter(spec.may_lack, SIDES):
        for field, dtype in dtypes_of(metas[side]).items():
            if not isinstance(dtype, np.dtype) and nullable(dtype) != dtype:
                raise LeftToDask(f"it may put nulls in {field}, which is of {dtype}")
    by_index = PerSide(*given.by_index)
    schema = output_schema(spec, metas, keys, key_dtypes, given.suffixes, indicator, by_index)
    # Asking Dask is slow for wide frames, and with such keys pandas has no special rule.
    is_plain = all(left == right for left, right in key_dtypes) and all(
        meta.columns.nlevels == 1
        and len({key for key in own if not isinstance(key, Level)}) == len(own)
        for meta, own in zip(metas, keys, strict=True)
    )
    return schema if is_plain else _as_dask_has_it(schema, call)


def _require_same_matches(left: Dtype, right: Dtype) -> None:
    """Raise unless djoin matches two keys' values just where pandas does, or more exactly."""
    types = [key_type(left), key_type(right)]
    known = [type_ for type_ in types if type_ is not None]
    is_mixed = len(set(map(pa.types.is_decimal, known))) > 1
    has_objects = is_object_dtype(left) != is_object_dtype(right)
    if is_mixed or has_objects or has_nan_values(left) or has_nan_values(right):
        raise LeftToDask(f"its keys are of {left} and {right}")
    if len(known) == 1 and kind_of_type(known[0]) != "text":  # Unknown categories may be anything.
        raise LeftToDask(f"its keys are of {left} and {right}")


def _meta_by_dask(call: Expr) -> pd.DataFrame:
    try:
        return meta_of(call)
    except Exception as error:  # It is raised again, as Dask's own.
        raise LeftToDask("Dask refuses it") from error


def _as_dask_has_it(schema: OutputSchema, call: Expr) -> OutputSchema:
    """Return a schema with the dtypes that Dask gives its keys. Raise if anything else differs."""
    theirs = _meta_by_dask(call)
    ours, dtypes = schema.meta(), list(dtypes_of(theirs).values())
    if list(ours.columns) != list(theirs.columns) or ours.index.names != theirs.index.names:
        raise LeftToDask("djoin would give its result other labels")

    def typed(output: OutputColumn, dtype: Dtype) -> OutputColumn:
        # Dask's made-up rows all match, so its dtype may be too narrow for an outer join's key.
        is_promoted = len(output.sources) == 2 and dtype.kind in "iuf"
        return output if output.key is None or is_promoted else replace(output, dtype=dtype)

    return replace(
        schema,
        columns=list(map(typed, schema.columns, dtypes)),
        levels=list(map(typed, schema.levels, dtypes[len(schema.columns) :])),
    )


def _divisions(call: Expr, keys: KeyPairs) -> tuple[Any, ...] | None:
    """Return the divisions that Dask would know, which takes an index among the keys."""
    if not any(isinstance(key, Level) for own in keys for key in own):
        return None
    _meta_by_dask(call)
    return divisions_by_dask(call)


def _index_first(keys: KeyPairs) -> KeyPairs:
    """Return the keys with a pair of indexes first, so that their divisions order the rows."""
    pairs = sorted(zip(*keys, strict=True), key=lambda pair: pair != (Level(0), Level(0)))
    return tuple(left for left, _ in pairs), tuple(right for _, right in pairs)


def _as_hinted(join: Callable[[JoinSpec], Any], spec: JoinSpec, hints: Hints) -> Iterator[Any]:
    """Give the join by each strategy that the hints allow, the best first."""
    if hints.broadcast is not None:
        yield join(replace(spec, broadcast=SIDES[hints.broadcast]))
    if hints.lone is not None and spec.divisions:  # Dask would hold that side whole too.
        yield join(replace(spec, strategy="broadcast", broadcast=SIDES[hints.lone]))
    yield join(replace(spec, strategy="shuffle") if hints.shuffles else spec)


def _with_divisions(spec: JoinSpec, results: Iterator[Any]) -> Any:
    """Return the first result, or if Dask would know its divisions, the first that has some."""
    for result in results:
        if spec.divisions is None or result.known_divisions:
            return result
    raise LeftToDask("djoin's result would have unknown divisions, and Dask's has known ones")
