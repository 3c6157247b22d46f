"""The outline of a planned pipeline, which the dashboard and the report fill with true numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from djoin.frame.pipeline.aggregate import Aggregate
from djoin.observe.outline import Step, counter_name, join_step
from djoin.plan.describe import counted
from djoin.plan.expressions import columns_of
from djoin.plan.pipeline.nodes import Filter, Join, Node, Predicate, Table, tables_of, walk
from djoin.plan.pipeline.transfer import expected_rows
from djoin.plan.spec import SIDES

RESULT = "result"  # The name of the topmost step.
Work = Literal["read", "filter", "keys"]  # One node may have a step for each.


def step_names(tree: Node) -> dict[tuple[Node, Work], str]:
    """Return the name of each step that a node may have, other than a join's own."""
    works: list[Work] = ["read", "filter", "keys"]
    return {(node, work): f"{work}-{i}" for i, node in enumerate(walk(tree)) for work in works}


def outline_of(tree: Node, aggregate: Aggregate | None) -> list[Step]:
    """Return the steps of a tree that still has its tables' statistics."""
    names = step_names(tree)
    labels = {column: table.label for table in tables_of(tree) for column in table.fields}

    def steps(node: Node, depth: int, counter: str) -> Iterator[Step]:
        estimate = _whole(expected_rows(node))
        match node:
            case Join():
                tag = replace(node.written.tag, plan=node.plan)
                yield join_step(tag, depth, estimate)
                for side in SIDES:
                    rows = counter_name(tag, f"{side}_rows")
                    yield from steps(node.inputs[side], depth + 1, rows)
            case Filter():
                yield _filter(names[node, "filter"], depth, node.predicates, estimate)
                yield from steps(node.input, depth + 1, "")
            case Table():
                if node.transfers:
                    sources = _listed(labels[x.source] for x in node.transfers)
                    title = (
                        f"filter {_listed(x.column for x in node.transfers)} by keys of {sources}"
                    )
                    yield Step(names[node, "keys"], depth, title, estimate)
                    depth += 1
                if node.predicates:
                    passed = _whole(node.estimate.rows if node.estimate else None)
                    yield _filter(names[node, "filter"], depth, node.predicates, passed)
                    depth += 1
                stored = _whole(node.stored.rows if node.stored else None)
                skips = f", skips {counted(len(node.skipped_files), 'file')}"
                title = f"read {node.label}{skips if node.skipped_files else ''}"
                counter = "" if node.transfers or node.predicates else counter
                yield Step(names[node, "read"], depth, title, stored, counter=counter)
            case _:  # An assigned column is computed by the step that reads it.
                yield from steps(node.input, depth, counter)

    top = Step(RESULT, 0, "result", _whole(expected_rows(tree)))
    if aggregate:
        # An assigned key has its label. The text of any other expression may hold a literal.
        keys = (getattr(key, "label", None) or _listed(key.columns) for key in aggregate.keys)
        top = Step(RESULT, 0, f"group by {_listed(keys)}", None)
    return [top, *steps(tree, 1, "")]


def _filter(name: str, depth: int, predicates: Iterable[Predicate], estimate: int | None) -> Step:
    tested = columns_of(predicate.expression for predicate in predicates)
    return Step(name, depth, f"filter on {_listed(sorted(tested))}", estimate)


def _listed(names: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, names)))


def _whole(rows: float | None) -> int | None:
    return None if rows is None else round(rows)
