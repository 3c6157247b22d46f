"""From checked arguments to lazy frames: the frame side of the public functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dask.dataframe.api import new_collection

from djoin.compat.expr import Expr
from djoin.frame.expr.inputs import as_expr, whole_scan, with_source
from djoin.frame.expr.join import Join, JoinPlan
from djoin.frame.expr.key_types import type_text_keys, with_key_case_matched
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.expr.repartition import RepartitionByKey, Repartitioning
from djoin.frame.expr.scan import OptimizerBarrier
from djoin.frame.expr.sizes import estimate_bytes
from djoin.frame.expr.split_buckets import with_equal_buckets
from djoin.frame.expr.statistics import Survey, survey, with_measured_spans
from djoin.frame.schema.batch import BatchSchema, name_of
from djoin.frame.schema.keys import KeyPairs, compare_keys, fields_named, resolve_keys
from djoin.frame.schema.output import OutputSchema, result_schema
from djoin.frame.sort import sampled_ranges
from djoin.kernels.keys.domains import Domain, domain_of, key_type
from djoin.observe.metrics import JoinTag
from djoin.plan.describe import describe
from djoin.plan.layout import Layout
from djoin.plan.partitioners import Partitioner, RangePartitioner
from djoin.plan.planner import Planner, choose_transport
from djoin.plan.spec import SIDES, Field, JoinSpec, Level, directions
from djoin.plan.statistics import InputStats
from djoin.plan.strategies import Merge, Shuffle
from djoin.runtime.resources import current_resources


@dataclass(frozen=True)
class FrameOptions:
    """The arguments of ``join`` that mean something for frames alone."""

    by_index: tuple[bool, bool]
    suffixes: Sequence[str | None]
    indicator: str | None


def join(
    inputs: Sequence[Any], on: Any, names: Sequence[Any], spec: JoinSpec, options: FrameOptions
) -> Any:
    frames = [as_expr(inputs[side], f"The {side} side") for side in SIDES]
    keys: KeyPairs = ((), ())
    if spec.how != "cross":
        frames = [with_key_case_matched(frames[s], names[s] if on is None else on) for s in SIDES]
        keys = resolve_keys([frame._meta for frame in frames], on, names, options.by_index)
    frames = type_text_keys(frames, keys)
    if spec.partitioner is not None:
        frames = [_ready_for(spec, spec.partitioner, frames[side], keys[side]) for side in SIDES]
    if spec.strategy != "broadcast":
        frames = with_equal_buckets(frames, keys, spec.partitioner)
    domains, key_dtypes = compare_keys(frames, keys)
    metas = [frame._meta for frame in frames]
    schema = result_schema(spec, metas, keys, key_dtypes, options.suffixes, options.indicator)

    surveys = [survey(frames[s], keys[s], list({*keys[s], *schema.fields(s)})) for s in SIDES]
    frames, job = planned(Planner, spec, frames, surveys, keys, domains, schema, keys_text(keys))
    result = new_collection(Join.of(frames, job, [column.label for column in schema.columns]))
    if spec.npartitions not in (None, result.npartitions):
        return result.repartition(npartitions=spec.npartitions)
    return result


def planned(
    kind: type[Planner],
    spec: JoinSpec,
    frames: Sequence[Expr],
    surveys: Sequence[Survey],
    keys: KeyPairs,
    domains: Sequence[Domain],
    schema: OutputSchema,
    text: str,
) -> tuple[list[Expr], JoinPlan]:
    """The job, and the inputs as its strategy wants them cut. ``text`` names the keys."""
    facts, resources = [found.facts for found in surveys], current_resources()
    width = 1 if spec.by_time else len(domains)  # Of the key that a merge goes by.
    for s in kind(spec, facts, resources).needs_key_pass():
        facts[s] = with_measured_spans(facts[s], frames[s], keys[s][:width], domains[:width], s)
    planner = kind(spec, facts, resources)
    choice = planner.choose()
    if isinstance(choice, Merge):
        frames = [found.by_key_range for found in surveys]
    counts = [frame.npartitions for frame in frames]
    outputs = choice.partitioner.n if isinstance(choice, Shuffle) else max(counts)
    transport = choose_transport(facts, outputs, resources)
    tag = JoinTag.new(spec.name, describe(planner, choice, transport, text))
    return list(frames), JoinPlan(
        tag, spec, keys, domains, schema, choice, transport, resources, counts
    )


def _ready_for(
    spec: JoinSpec, partitioner: Partitioner, frame: Expr, keys: Sequence[Field]
) -> Expr:
    _require_placeable(frame, keys, partitioner)
    scan, in_place = whole_scan(frame), spec.strategy in ("aligned", "merge")
    if scan is None:
        return frame
    return with_source(frame, scan, scan.source.for_claim(partitioner, keys, in_place))


def keys_text(keys: KeyPairs) -> str:
    def text(field: Field) -> str:
        return name_of(field) if isinstance(field, Level) else str(field)

    return ", ".join(
        text(a) if a == b else f"{text(a)} = {text(b)}" for a, b in zip(*keys, strict=True)
    )


def _require_placeable(
    frame: Expr, keys: Sequence[Field], partitioner: Partitioner | None
) -> BatchSchema:
    """Raise at the call what every task would raise."""
    shape = BatchSchema.of("the frame", frame._meta, keys, ())
    for key, dtype in zip(keys, shape.dtypes, strict=True):
        domain_of(key_type(dtype), None, (name_of(key), ""))
    if isinstance(partitioner, RangePartitioner):
        partitioner._partition_ids(shape.empty())
    return shape


def partition(data: Any, on: Any, partitioner: Partitioner, sort: bool) -> Any:
    frame = with_key_case_matched(as_expr(data, "The frame"), on)
    keys = fields_named(frame._meta, on, "The frame")
    _require_placeable(frame, keys, partitioner)
    if any(Layout(keys, partitioner, ordered) in layouts_of(frame) for ordered in (True, sort)):
        return new_collection(frame)
    return _arranged(frame, keys, partitioner, [False] * len(keys) if sort else None)


def sort(data: Any, by: Any, ascending: bool | Sequence[bool], npartitions: int | None) -> Any:
    frame = with_key_case_matched(as_expr(data, "The frame"), by)
    keys = fields_named(frame._meta, by, "The frame")
    descending = directions(ascending, len(keys))
    shape = _require_placeable(frame, keys, None)
    ranges = sampled_ranges(frame, shape, descending, npartitions or frame.npartitions)
    return _arranged(frame, keys, ranges, descending)


def _arranged(
    frame: Expr,
    keys: tuple[Field, ...],
    partitioner: Partitioner,
    descending: Sequence[bool] | None,
) -> Any:
    facts = InputStats(frame.npartitions, estimate_bytes(frame))
    transport = choose_transport([facts], partitioner.n, current_resources())
    return new_collection(
        RepartitionByKey(
            OptimizerBarrier(frame), Repartitioning(keys, partitioner, descending, transport)
        )
    )
