"""The search for the pipelines in a Dask expression.

A *chain* is a scan or a call such as a join, and some steps on top of it. A pipeline is a tree of
chains. It takes a step over only if nothing else reads what lies between: two consumers must see
the same rows in the same order, and the work for them must be done once.
"""

from collections import defaultdict
from dataclasses import dataclass

from djoin.compat import optimizer
from djoin.compat.expr import Expr, identity_of, inputs_of
from djoin.compat.row_operations import is_row_wise
from djoin.frame.bridge.recognizers import RecognizedStep, input_of_step, step_of
from djoin.frame.expr.calls import CallExpr
from djoin.frame.expr.join import JoinExpr
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.expr.sizes import estimate
from djoin.settings import size_setting
from djoin.storage.text.source import TextSource


@dataclass(frozen=True)
class Chain:
    """A scan or a call, and each frame that is made from the one before, with its step."""

    base: ScanExpr | CallExpr
    steps: tuple[tuple[Expr, RecognizedStep], ...] = ()

    @property
    def ends_in_aggregate(self) -> bool:
        return bool(self.steps) and self.steps[-1][1].aggregate is not None

    def scope(self) -> list[Expr]:
        """Return the last frame, and those before it that have the same rows."""
        frames = []
        for frame, step in reversed(self.steps):
            frames.append(frame)
            if step.node is not None:
                return frames
        return [*frames, self.base]


class Finder:
    """What one expression's parts are to each other: which are chains, and what reads each."""

    def __init__(self, root: Expr) -> None:
        self._consumers: dict[str, list[Expr]] = defaultdict(list)
        self._chains: dict[str, Chain] = {}
        parts = list(optimizer.inputs_first(root, open_inputs))
        for expr in parts:
            for below in inputs_of(expr):
                self._consumers[identity_of(below)].append(expr)
            if (chain := self._chain(expr)) is not None:
                self._chains[identity_of(expr)] = chain
        self._free: set[str] = set()
        self._picked: set[str] = set()
        for expr in reversed(parts):
            consumers = self._consumers[identity_of(expr)]
            if consumers and all(map(self._takes_any_order, consumers)):
                self._free.add(identity_of(expr))
            if any(map(self._picks, consumers)):
                self._picked.add(identity_of(expr))

    def _chain(self, expr: Expr) -> Chain | None:
        if isinstance(expr, ScanExpr | CallExpr):
            return Chain(expr) if expr.ndim == 2 or isinstance(expr, CallExpr) else None
        frame = input_of_step(expr)
        below = None if frame is None else self._chains.get(identity_of(frame))
        if below is None or below.ends_in_aggregate or not (step := step_of(expr, below.scope())):
            return None
        if step.aggregate and len(step.aggregate.keys) > 1 and not _fits_one_task(expr, below):
            return None  # Dask may spread those groups over several partitions.
        return Chain(below.base, (*below.steps, (expr, step)))

    def _takes_any_order(self, consumer: Expr) -> bool:
        if optimizer.is_index(consumer):
            return all(
                map(optimizer.is_length, self._consumers[identity_of(consumer)] or [consumer])
            )
        passes_on = identity_of(consumer) in self._free and is_row_wise(consumer)
        return passes_on or optimizer.totals_in_any_order(consumer)

    def _picks(self, consumer: Expr) -> bool:
        passes_on = identity_of(consumer) in self._picked and optimizer.is_by_partition(consumer)
        return passes_on or optimizer.picks_partitions(consumer)

    def is_free(self, expr: Expr) -> bool:
        """Whether no consumer can tell which partition a row is in, or where in it."""
        return identity_of(expr) in self._free

    def is_picked(self, expr: Expr) -> bool:
        """Whether a consumer reads only some of the partitions."""
        return identity_of(expr) in self._picked

    def pipeline_ending_in(self, expr: Expr) -> Chain | None:
        """Return the last chain of the pipeline that gives the expression, if one does."""
        chain = self._chains.get(identity_of(expr))
        if chain is None or isinstance(chain.base, CallExpr):
            return chain if chain and self._is_closed(chain) else None
        # Reading some columns of a Parquet file again costs less than keeping them all.
        if chain.ends_in_aggregate and not isinstance(chain.base.source, TextSource):
            return chain
        pays = chain.ends_in_aggregate or any(step.node for _, step in chain.steps)
        return chain if pays and self._is_closed(chain) else None

    def chain_into(self, frame: Expr) -> Chain | None:
        """Return the chain that gives a call's input, or None if Dask must compute that."""
        chain = self._chains.get(identity_of(frame))
        if chain is None or chain.ends_in_aggregate:
            return None
        if isinstance(chain.base, ScanExpr):  # Each call reads its files by itself.
            return chain
        is_shared = len(self._consumers[identity_of(frame)]) > 1
        return None if is_shared or not self._is_closed(chain) else chain

    def _is_closed(self, chain: Chain) -> bool:
        """Whether nothing outside the chain reads any part of it but its last frame."""
        frames = [identity_of(x) for x in (chain.base, *(frame for frame, _ in chain.steps))]
        inner = set(frames[:-1]).union(*(step.parts for _, step in chain.steps))
        inside = {*inner, frames[-1]}
        return all(identity_of(x) in inside for part in inner for x in self._consumers[part])


def open_inputs(expr: Expr) -> list[Expr]:
    """Return an expression's inputs, unless Dask has already fused it and they can't change."""
    return [] if optimizer.is_fused(expr) else inputs_of(expr)


def _fits_one_task(aggregate: Expr, chain: Chain) -> bool:
    found, base = estimate(aggregate), chain.base
    is_join = isinstance(base, JoinExpr)
    limit = base.call.promise.resources.task_limit if is_join else size_setting("partition-size")
    return found is not None and found.unfiltered_rows * found.row_bytes(found.columns) <= limit
