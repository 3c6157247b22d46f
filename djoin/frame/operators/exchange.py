"""The exchange, which is the one operator that moves rows between tasks, and the rule that adds it.

The distributions here serve any operator. Each join strategy has its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from djoin.compat.tasks import GraphNode
from djoin.frame.operators.base import Distribution, Operator, Properties, Requirement, transformed
from djoin.frame.operators.builder import TaskBuilder
from djoin.graph import after
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.blocks import Block

# Takes a partition's number and its value, and gives its blocks.
Split = Callable[[int, Any], Sequence[Block]]


@dataclass(frozen=True, eq=False)
class ExchangeExec(Operator):
    """The inputs' rows, moved to where a distribution puts them."""

    distribution: Distribution

    @property
    def properties(self) -> Properties:
        return Properties(self.distribution.partitions())

    def requirements(self) -> Sequence[Requirement]:
        return ()

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        return self.distribution.add_exchange(tasks, self.inputs)


def insert_exchanges(root: Operator) -> Operator:
    """Return the plan with an exchange in place of each operator's inputs that must move.

    ::

        ShuffleJoinExec          ShuffleJoinExec
          ReadExec        ->       ExchangeExec, by the hash of the keys
          ReadExec                   ReadExec
                                     ReadExec
    """

    def with_exchanges(operator: Operator) -> Operator:
        inputs = list(operator.inputs)
        for positions, distribution in reversed(operator.requirements()):
            moved = slice(positions[0], positions[-1] + 1)
            inputs[moved] = [ExchangeExec(tuple(inputs[moved]), distribution)]
        return replace(operator, inputs=tuple(inputs))

    return transformed(root, with_exchanges)


@dataclass(frozen=True)
class Scattered(Distribution):
    """Shards in any of ``count`` partitions. Each input has a split, after its stage's name."""

    splits: Sequence[tuple[str, Split]]
    count: int
    transport: Transport

    def partitions(self) -> int:
        return self.count

    def add_exchange(self, tasks: TaskBuilder, inputs: Sequence[Operator]) -> list[GraphNode]:
        graph = tasks.exchange_part(inputs)
        sources = [
            graph.task(stage, i, split, i, value)
            for (stage, split), operator in zip(self.splits, inputs, strict=True)
            for i, value in enumerate(tasks.values(operator))
        ]
        return all_to_all(graph, sources, self.count, self.transport)


@dataclass(frozen=True)
class Gathered(Distribution):
    """One value, which a tree of tasks makes by merging lists of neighbouring ones."""

    stage: str
    merge: Callable[[list[Any]], Any]

    def partitions(self) -> int:
        return 1

    def add_exchange(self, tasks: TaskBuilder, inputs: Sequence[Operator]) -> list[GraphNode]:
        graph, values = tasks.exchange_part(inputs), enumerate(tasks.values(*inputs))
        parts = [graph.task(f"partial-{self.stage}", i, after, x) for i, x in values]
        return [graph.nested_fold(f"merge-{self.stage}", self.merge, graph.side_by_side(parts))]
