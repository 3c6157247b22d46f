"""The plan that ``explain`` gives for a frame: its last join's, with those of all before it."""

from dataclasses import replace

from djoin.compat.expr import Expr, breadth_first, carried_by
from djoin.compat.fixes.meta import with_true_meta
from djoin.compat.fixes.scope import holds_djoin
from djoin.compat.optimizer import simplified
from djoin.compat.takeover import noted_fallback
from djoin.frame.bridge.expressions import PlannedExpr
from djoin.frame.bridge.fallbacks import fallbacks_above
from djoin.frame.bridge.finder import Finder
from djoin.frame.expr.lineage import nearest_plan
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.operators.base import walk
from djoin.frame.operators.describe import plans_of, tree_lines
from djoin.frame.operators.read import DaskReadExec
from djoin.plan.explain import NO_JOIN, Plan, fallback_text


def explain(expr: Expr) -> Plan | None:
    """Plan the expression as a compute would now. Return None if djoin has no part in it."""
    is_accelerated = any(map(_is_accelerated, breadth_first(expr)))
    if not (is_accelerated or holds_djoin(expr)):
        return None
    last = nearest_plan(expr)
    parts = list(breadth_first(simplified(expr)))
    roots = [part.pipeline.root for part in parts if isinstance(part, PlannedExpr)]
    persisted = [found.plan for part in parts if (found := carried_by(part)) and found.plan]
    to_run = [plan for root in roots for plan in plans_of(root)]
    plans = {plan._created: plan for plan in (last, *persisted, *to_run) if plan}
    whole = with_true_meta(expr)
    finder = Finder(whole)
    above = fallbacks_above([whole, *finder.parameters.values()], finder)
    reads = [x for root in roots for x in walk(root) if isinstance(x, DaskReadExec)]
    fallbacks = [*above, *(fallback for read in reads for fallback in read.fallbacks)]
    blocks = [[fallback_text(*x) for x in above], *(tree_lines(x, bool(fallbacks)) for x in roots)]
    trees = [line for lines in blocks if lines for line in ("", *lines)]
    if last is None and not (trees or is_accelerated):
        return None
    return replace(
        plans[last._created] if last else NO_JOIN,
        _tree=tuple(trees[1:]),
        _fallbacks=tuple(reversed(fallbacks)),
        _joins=tuple(map(plans.__getitem__, sorted(plans))),
    )


def _is_accelerated(step: Expr) -> bool:
    return bool(noted_fallback(step) or (isinstance(step, ScanExpr) and step.source.is_loose))
