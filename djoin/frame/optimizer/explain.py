"""The plan that ``explain`` gives for a frame: its last join's, with those of all before it."""

from dataclasses import replace

from djoin.compat.expr import Expr, breadth_first, carried_by
from djoin.compat.optimizer import simplified
from djoin.frame.expr.lineage import nearest_plan
from djoin.frame.optimizer.expressions import Planned
from djoin.plan.explain import Plan
from djoin.plan.pipeline.nodes import joins_of


def explain(expr: Expr) -> Plan | None:
    """Plan the expression as a compute would now. Return None if it has no join."""
    if (last := nearest_plan(expr)) is None:
        return None
    parts = list(breadth_first(simplified(expr)))
    pipelines = [part.pipeline for part in parts if isinstance(part, Planned)]
    persisted = [found.plan for part in parts if (found := carried_by(part)) and found.plan]
    to_run = [join.plan for pipeline in pipelines for join in joins_of(pipeline.tree)]
    plans = {plan._created: plan for plan in (last, *persisted, *to_run)}
    trees = [line for x in pipelines if x.description for line in ("", *x.description)]
    return replace(
        plans[last._created],
        _tree=tuple(trees[1:]),
        _joins=tuple(map(plans.__getitem__, sorted(plans))),
    )
