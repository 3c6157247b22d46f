"""The step from a join's inputs to its expression, which asks the planner for a promise to Dask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from djoin.compat.expr import Expr, frame_of, meta_of
from djoin.frame.exec.pair_test import PairTest
from djoin.frame.expr.inputs import cut_finer
from djoin.frame.expr.join import JoinCall, JoinExpr, estimate_join
from djoin.frame.expr.lineage import nearest_plan
from djoin.frame.expr.sizes import with_counted_keys
from djoin.frame.expr.statistics import analyze, with_measured_ranges
from djoin.frame.schema.keys import KeyPairs, key_types
from djoin.frame.schema.output import OutputSchema
from djoin.frame.temporal.matcher import Matcher
from djoin.kernels.keys.domains import Domain
from djoin.observe.metrics import JoinTag
from djoin.plan.describe import describe
from djoin.plan.float_keys import comparable_ranges, usable_layouts
from djoin.plan.selection import CHEAP_BUILD_BYTES, choose_join, needs_key_pass
from djoin.plan.spec import LEFT, SIDES, ByTime, JoinSpec, Side
from djoin.plan.statistics import OutputStats
from djoin.plan.strategies import Merge, relies_on_partitions
from djoin.runtime.resources import current_resources
from djoin.storage.source import dtypes_of

_FAN_OUT = 8


def lazy_join(
    spec: JoinSpec,
    frames: Sequence[Expr],
    keys: KeyPairs,
    domains: Sequence[Domain],
    schema: OutputSchema,
    on: str,
    test: PairTest | None = None,
    matcher: Matcher | None = None,
    rather: Side | None = None,
) -> Any:
    """Return the lazy frame of a join with this schema. ``on`` names the keys for ``explain``.

    If the side ``rather`` is surely small, the promise broadcasts it even if the other is smaller.
    """
    resources, metas = current_resources(), list(map(meta_of, frames))
    fields = [list(dict.fromkeys([*keys[side], *schema.fields(side)])) for side in SIDES]
    by_time = isinstance(spec.match, ByTime)
    width = (
        0 if spec.ignore else 1 if by_time else len(domains)
    )  # Of the keys that may lie in order.
    inputs = [analyze(frames[side], keys[side][:width], fields[side]) for side in SIDES]
    # Equal times in one partition are no use, since a match may lie in another.
    stats = [replace(x.stats, partitioner=None) if by_time else x.stats for x in inputs]
    if by_time and (earlier := nearest_plan(frames[LEFT])):
        stats[LEFT] = replace(stats[LEFT], is_shuffled=earlier.strategy == "shuffle")
    stats = usable_layouts(spec, stats, types := key_types(metas, keys))
    for side in needs_key_pass(spec, stats, resources):
        measured = with_measured_ranges(
            frames[side], stats[side], side, keys[side][:width], domains[:width]
        )
        stats[side] = measured
    stats = comparable_ranges(spec, stats, types)
    estimates = [found.estimate for found in inputs]
    for side in SIDES if width and not by_time else ():
        # Metadata can't say whether keys repeat. That is worth a read if a task couldn't bear it.
        share = (stats[side.other].nbytes or 0) / stats[side.other].npartitions
        if (found := estimates[side]) and _FAN_OUT * share > resources.output_target:
            estimates[side] = with_counted_keys(frames[side], found, keys[side])
    size = estimate_join(spec, estimates, keys, schema)
    output = OutputStats.of(size, estimates, [column.label for column in schema.columns])
    dtypes = [x for side in SIDES for x in map(dtypes_of(metas[side]).__getitem__, fields[side])]
    most = None if rather is None else stats[rather].max_bytes
    is_cheap = spec.broadcast is None and most is not None and most <= CHEAP_BUILD_BYTES
    wish = replace(spec, broadcast=rather) if is_cheap else spec
    promise = choose_join(wish, stats, resources, output, dtypes)
    frames = [x.by_key_range if isinstance(promise.strategy, Merge) else x.frame for x in inputs]
    for side in SIDES:
        is_too_large = stats[side].largest_bytes > resources.task_limit
        if is_too_large and not relies_on_partitions(promise.strategy, side):
            frames[side] = cut_finer(frames[side], resources)
            stats[side] = replace(stats[side], npartitions=frames[side].npartitions)
            # It is of the same kind, with counts that follow the partitions.
            promise = choose_join(wish, stats, resources, output, dtypes)
    tag = JoinTag.new(spec.name, describe(spec, promise, on))
    call = JoinCall(tag, spec, on, keys, domains, schema, promise, estimates, size, matcher, test)
    return frame_of(JoinExpr(*frames, call))
