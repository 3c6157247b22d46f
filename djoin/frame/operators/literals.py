"""The literals that a step takes as inputs: parameters, and long lists of values.

A list is an input so that a worker gets it, and indexes it, only once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from djoin.compat.expr import partition_key
from djoin.compat.tasks import GraphNode, TaskRef
from djoin.frame.operators.builder import TaskBuilder
from djoin.graph import after
from djoin.plan.scalar.expressions import Expression, Parameter, with_literals
from djoin.plan.scalar.value_sets import ValueSet


@dataclass(frozen=True)
class _StepInput:
    """The stand-in for a literal that is one of a step's inputs."""

    position: int


def with_step_inputs(
    tasks: TaskBuilder, expressions: Sequence[Expression]
) -> tuple[list[Expression], list[GraphNode]]:
    """Return the expressions with stand-ins for such literals, and the inputs for those."""
    inputs: list[GraphNode] = []

    def add(literal: ValueSet | Parameter) -> GraphNode:
        graph = tasks.new_part()
        if isinstance(literal, ValueSet):
            return graph.add(graph.task("values", 0, after, literal))
        value = TaskRef(partition_key(tasks.frames[literal.source], 0))
        return (
            graph.add(graph.task("values", 0, literal.prepare, value)) if literal.prepare else value
        )

    def as_input(literal: Any) -> Any:
        if not isinstance(literal, ValueSet | Parameter):
            return literal
        inputs.append(tasks.once(literal, partial(add, literal)))
        return _StepInput(len(inputs) - 1)

    return [with_literals(x, as_input) for x in expressions], inputs


def with_given(expression: Expression, inputs: Sequence[Any]) -> Expression:
    """Return an expression with a running step's inputs in the places of their stand-ins."""

    def given(literal: Any) -> Any:
        return inputs[literal.position] if isinstance(literal, _StepInput) else literal

    return with_literals(expression, given) if inputs else expression
