"""The plan that ``explain`` gives for a frame: its last join's, with those of all before it."""

from dataclasses import replace

from djoin.compat.expr import Expr, breadth_first, carried_by
from djoin.compat.optimizer import simplified
from djoin.frame.bridge.expressions import PlannedExpr
from djoin.frame.expr.lineage import nearest_plan
from djoin.frame.operators.describe import plans_of, tree_lines
from djoin.plan.explain import Plan


def explain(expr: Expr) -> Plan | None:
    """Plan the expression as a compute would now. Return None if it has no join."""
    if (last := nearest_plan(expr)) is None:
        return None
    parts = list(breadth_first(simplified(expr)))
    roots = [part.pipeline.root for part in parts if isinstance(part, PlannedExpr)]
    persisted = [found.plan for part in parts if (found := carried_by(part)) and found.plan]
    to_run = [plan for root in roots for plan in plans_of(root)]
    plans = {plan._created: plan for plan in (last, *persisted, *to_run)}
    trees = [line for lines in map(tree_lines, roots) if lines for line in ("", *lines)]
    return replace(
        plans[last._created],
        _tree=tuple(trees[1:]),
        _joins=tuple(map(plans.__getitem__, sorted(plans))),
    )
