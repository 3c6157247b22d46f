"""Expressions whose partitions can stay Arrow, for a consumer that would only convert them back."""

from djoin.compat.expr import Expr, Node


class BatchNode(Node):
    """The base of an expression that makes each partition as a batch, and then converts it.

    If it ``gives_batches`` it skips that last step. Each partition is then a batch of its columns
    and its index levels, which nothing of Dask's own can read.
    """

    @property
    def gives_batches(self) -> bool:
        return False

    def giving_batches(self) -> "BatchNode":
        """Return the same node giving batches, or itself if it can't."""
        return self


def as_batches(expr: Expr) -> Expr:
    """Return an optimised expression with batches for partitions, if it can give those."""
    return expr.giving_batches() if isinstance(expr, BatchNode) else expr
