"""The step from a join's analyzed inputs to its expression, which is where it is planned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from djoin.compat.expr import frame_of, meta_of
from djoin.frame.exec.pair_test import PairTest
from djoin.frame.expr.inputs import cut_finer
from djoin.frame.expr.join import Join, JoinPlan, estimate_join
from djoin.frame.expr.statistics import AnalyzedInput, with_measured_ranges
from djoin.frame.schema.keys import KeyPairs, key_types
from djoin.frame.schema.output import OutputSchema
from djoin.frame.temporal.matcher import Matcher
from djoin.kernels.keys.domains import Domain
from djoin.observe.metrics import JoinTag
from djoin.plan.describe import describe
from djoin.plan.float_keys import comparable_ranges, usable_layouts
from djoin.plan.planner import Planner, choose_transport
from djoin.plan.resources import Resources
from djoin.plan.spec import SIDES, JoinSpec
from djoin.plan.statistics import OutputStats
from djoin.plan.strategies import Merge, Shuffle, relies_on_partitions
from djoin.plan.temporal import TemporalPlanner
from djoin.storage.source import dtypes_of


def planned_join(
    spec: JoinSpec,
    inputs: Sequence[AnalyzedInput],
    keys: KeyPairs,
    domains: Sequence[Domain],
    schema: OutputSchema,
    resources: Resources,
    on: str,
    matcher: Matcher | None = None,
    test: PairTest | None = None,
) -> Any:
    """Choose the strategy, and return the lazy frame. ``on`` names the keys for ``explain``."""
    planner_class = TemporalPlanner if spec.is_temporal else Planner
    types = key_types([meta_of(found.frame) for found in inputs], keys)
    stats = usable_layouts(spec, [found.stats for found in inputs], types)
    width = 1 if spec.is_temporal else len(domains)  # An as-of merge goes by the time alone.
    for side in planner_class(spec, stats, resources).needs_key_pass():
        stats[side] = with_measured_ranges(inputs[side], side, keys[side][:width], domains[:width])
    stats = comparable_ranges(spec, stats, types)
    estimates = [found.estimate for found in inputs]
    size = estimate_join(spec, estimates, keys, schema)
    output = OutputStats.of(size, estimates, [column.label for column in schema.columns])
    planner = planner_class(spec, stats, resources, output)
    strategy = planner.choose()
    frames = [x.by_key_range if isinstance(strategy, Merge) else x.frame for x in inputs]
    for side in SIDES:
        is_too_large = stats[side].largest_bytes > resources.task_limit
        if is_too_large and not relies_on_partitions(strategy, side):
            frames[side] = cut_finer(frames[side], resources)
            stats[side] = replace(stats[side], npartitions=frames[side].npartitions)
            planner = replace(planner, stats=stats)
            strategy = planner.choose()  # The same kind, with counts that follow the partitions.
    counts = [frame.npartitions for frame in frames]
    outputs = strategy.partitioner.n if isinstance(strategy, Shuffle) else max(counts)
    known = [dtypes_of(meta_of(frame)) for frame in frames]
    dtypes = [known[s][x] for s in SIDES for x in (*keys[s], *schema.fields(s))]
    transport = choose_transport(stats, outputs, resources, dtypes)
    tag = JoinTag.new(spec.name, describe(planner, strategy, transport, on))
    plan = JoinPlan(
        tag,
        spec,
        keys,
        domains,
        schema,
        strategy,
        transport,
        resources,
        estimates,
        size,
        matcher,
        test,
    )
    return frame_of(Join(*frames, plan))
