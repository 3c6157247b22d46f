"""Which expressions are djoin's, and the hook through which it sees them as they were written.

Dask offers an expression only its parent to rewrite, by which time the steps further up have been
rewritten for one consumer at a time. So djoin wraps the methods with which optimising begins.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from djoin.compat import private_imports
from djoin.compat.expr import DjoinExpr, Persisted, SourceExpr, breadth_first
from djoin.compat.optimizer import Simplify

with private_imports():
    from dask._expr import Expr, FinalizeCompute, HLGExpr, _ExprSequence
    from dask.dataframe.dask_expr._expr import Fused

# djoin's pass. It also receives the function with which to simplify parts of the expression.
Rewrite = Callable[[Expr, Simplify], Expr]
# The number of partitions that djoin's plan gives a step, or None if Dask decides that.
PartitionCount = Callable[[Expr], int | None]

_HOLDS_DJOIN = "_holds_djoin"
_is_optimizing_ours = ContextVar("is_optimizing_ours", default=False)


def in_djoin_query(*_: Any) -> bool:
    """Whether Dask is now optimising an expression that has a node of djoin's anywhere."""
    return _is_optimizing_ours.get()


def holds_djoin(*values: Any) -> bool:
    """Whether any expression among these has a node of djoin's, or the persisted result of one."""
    return any(_holds_djoin(x) for x in values if isinstance(x, Expr))


def _holds_djoin(root: Expr) -> bool:
    # Each new step asks, so the answers are kept, lest a long chain be walked once for each step.
    stack = [root]
    while stack:
        known = vars(step := stack[-1])
        if _HOLDS_DJOIN not in known:
            below = [vars(x).get(_HOLDS_DJOIN, x) for x in step.dependencies()]
            is_found = is_ours(step) or any(x is True for x in below)
            if not is_found and (unknown := [x for x in below if x is not False]):
                stack += unknown
                continue
            known[_HOLDS_DJOIN] = is_found
        stack.pop()
    return bool(vars(root)[_HOLDS_DJOIN])


def is_ours(step: Expr) -> bool:
    """Whether the step itself is a node of djoin's, or the persisted result of one."""
    if isinstance(step, Fused):
        return any(map(is_ours, step.exprs))
    return isinstance(step, DjoinExpr | SourceExpr | Persisted)


def rewritten_first(rewrite: Rewrite, stage: Simplify, expr: Expr) -> Expr:
    """Run a stage of Dask's optimiser, after djoin's pass if the expression is djoin's."""
    # Dask lowers without simplifying where it is asked for a graph as written.
    simplify = stage if stage.__name__ == "simplify" else lambda x: x
    token = _is_optimizing_ours.set(holds_djoin(expr))
    try:
        return stage(rewrite(expr, simplify) if in_djoin_query() else expr)
    finally:
        _is_optimizing_ours.reset(token)


def divisions(count_of: PartitionCount, by_dask: Callable[[Expr], Any], step: Expr) -> Any:
    """Return the divisions of a step that djoin may plan."""
    count = count_of(step)
    return by_dask(step) if count is None else (None,) * (count + 1)


def optimized_apart(optimize: Callable[..., Expr], expr: Expr, fuse: bool = False) -> Expr:
    """Optimise the plain outputs of one compute by themselves, as Dask would with no join there."""
    whole = expr._simplify_down() if type(expr) is FinalizeCompute else expr
    outputs = list(whole.operands) if type(whole) is _ExprSequence else []
    ours = _linked_to_djoin(outputs)
    plain = [i for i, x in enumerate(outputs) if i not in ours and not isinstance(x, HLGExpr)]
    if not plain:
        return optimize(expr, fuse)
    for group in ours, plain:
        done = optimize(_ExprSequence(*(outputs[i] for i in group)), fuse)
        for i, output in zip(group, done.operands, strict=True):
            outputs[i] = output
    whole = _ExprSequence(*outputs)
    with_graphs = whole._simplify_down()  # Beside a bag or a delayed, each frame becomes a graph.
    return whole if with_graphs is None else optimize(with_graphs, fuse)


def _linked_to_djoin(outputs: list[Expr]) -> list[int]:
    """Return the positions of djoin's outputs, and of all that must share steps with them."""
    steps = [{step._name for step in breadth_first(output)} for output in outputs]
    linked: list[int] = []
    found = [i for i, output in enumerate(outputs) if holds_djoin(output)]
    while len(found) > len(linked):
        linked, shared = found, {name for i in found for name in steps[i]}
        found = [i for i, own in enumerate(steps) if own & shared]
    return linked
