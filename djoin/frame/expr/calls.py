"""The base of the Dask expressions that stand for a call of djoin's.

They have no tasks. At a compute, ``frame.bridge`` replaces each with a part of a planned pipeline.
"""

from collections.abc import Sequence

from djoin.compat.expr import Expr, inputs_of
from djoin.frame.expr.lineage import ExprWithLineage
from djoin.plan.estimates import Estimate


class CallExpr(ExprWithLineage):
    """A call on some frames, as it was written."""

    @property
    def frames(self) -> list[Expr]:
        return inputs_of(self)

    def input_estimate(self, position: int) -> Estimate | None:
        """Return an input's size as the call found it, if that matters to the plan."""
        estimates: Sequence[Estimate | None] = self.call.input_estimates
        return estimates[position] if estimates else None
