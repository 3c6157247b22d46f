"""``join`` for frames: from its checked arguments to a lazy frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from djoin.compat.expr import Expr, meta_of
from djoin.frame.condition.binding import Condition
from djoin.frame.expr.inputs import as_expr, has_huge_partition, whole_scan, with_source
from djoin.frame.expr.key_types import compare_keys, type_text_keys, with_key_case_matched
from djoin.frame.expr.planning import lazy_join
from djoin.frame.repartition import with_equal_buckets
from djoin.frame.schema.keys import KeyPairs, keys_text, require_partitionable, resolve_keys
from djoin.frame.schema.merge_rules import output_schema
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import NEITHER, SIDES, Field, JoinSpec, NestedLoop, PerSide


@dataclass(frozen=True)
class FrameOptions:
    """The arguments of ``join`` that only frames take. ``indicator`` is that column's label."""

    by_index: PerSide[bool] = NEITHER
    suffixes: Sequence[str | None] = ("_x", "_y")
    indicator: str | None = None
    condition: Condition | None = None


def join(
    inputs: Sequence[Any], on: Any, own_keys: Sequence[Any], spec: JoinSpec, options: FrameOptions
) -> Any:
    """Join two frames. ``own_keys`` is ``left_on`` and ``right_on``."""
    frames: Sequence[Expr] = [as_expr(inputs[side], f"The {side} side") for side in SIDES]
    keys: KeyPairs = ((), ())
    if not isinstance(spec.match, NestedLoop):
        frames = [
            with_key_case_matched(frames[s], own_keys[s] if on is None else on) for s in SIDES
        ]
        keys = resolve_keys(list(map(meta_of, frames)), on, own_keys, options.by_index)
    frames = ready_to_join(type_text_keys(frames, keys), keys, spec)
    domains, key_dtypes = compare_keys(frames, keys)
    schema_of = partial(
        output_schema,
        metas=list(map(meta_of, frames)),
        keys=keys,
        key_dtypes=key_dtypes,
        suffixes=options.suffixes,
        by_index=options.by_index,
    )
    schema, test = schema_of(spec, indicator=options.indicator), None
    if options.condition is not None:
        inner = schema_of(replace(spec, how="inner"), indicator=None)
        schema, test = options.condition.bound(frames, schema, inner)
    result = lazy_join(spec, frames, keys, domains, schema, keys_text(keys), test)
    return in_partitions(result, spec.npartitions)


def in_partitions(result: Any, count: int | None) -> Any:
    """Return a join's lazy frame in the number of partitions that was asked for, if one was."""
    if count is None or count == result.npartitions:
        return result
    if count > result.npartitions and result.known_divisions:  # By those, Dask may cut too few.
        result = result.clear_divisions()
    return result.repartition(npartitions=count)


def ready_to_join(frames: Sequence[Expr], keys: KeyPairs, spec: JoinSpec) -> Sequence[Expr]:
    """Return the inputs cut as ``partitioner=`` claims, and with their buckets lined up."""
    if spec.partitioner is not None:
        frames = [_ready_for(spec, spec.partitioner, frames[side], keys[side]) for side in SIDES]
    is_in_place = spec.strategy in ("aligned", "merge")
    # Splitting a bucket takes one task that holds all of it.
    moves = spec.ignore or spec.strategy == "broadcast" or any(map(has_huge_partition, frames))
    return (
        with_equal_buckets(frames, keys, spec.partitioner) if is_in_place or not moves else frames
    )


def _ready_for(
    spec: JoinSpec, partitioner: Partitioner, frame: Expr, keys: Sequence[Field]
) -> Expr:
    """Check the keys against ``partitioner=``, and cut any files as a claim of it needs."""
    require_partitionable(meta_of(frame), keys, partitioner)
    scan, in_place = whole_scan(frame), spec.strategy in ("aligned", "merge")
    if scan is None:
        return frame
    return with_source(frame, scan, scan.source.for_partitioner(partitioner, keys, in_place))
