"""The words with which ``explain`` shows a planned pipeline's tree."""

from collections.abc import Iterator
from dataclasses import replace

from djoin.plan.describe import counted
from djoin.plan.pipeline.nodes import (
    Assign,
    Coalesce,
    Filter,
    Join,
    Node,
    Predicate,
    Table,
    joins_of,
    tables_of,
    walk,
    with_inputs,
)
from djoin.plan.pipeline.transfer import expected_rows
from djoin.plan.spec import LEFT, RIGHT


def with_estimates(node: Node) -> Node:
    """Return the tree with each join's expected rows in its plan, for a report to show."""
    inputs = list(map(with_estimates, node.inputs))
    if not isinstance(node, Join):
        return with_inputs(node, inputs)
    rows = tuple(
        None if (found := expected_rows(x)) is None else round(found) for x in (*node.inputs, node)
    )
    return replace(node, inputs=(inputs[LEFT], inputs[RIGHT]), plan=replace(node.plan, _rows=rows))


def describe_tree(tree: Node, aggregate: str) -> list[str]:
    """Return the lines of the tree, or none if one join's own plan already says it all."""
    joins = len(joins_of(tree))
    filters = any(
        isinstance(x, Filter) or (isinstance(x, Table) and (x.predicates or x.transfers))
        for x in walk(tree)
    )
    if not (joins > 1 or filters or aggregate):
        return []
    labels = {column: table.label for table in tables_of(tree) for column in table.fields}

    def lines(node: Node) -> Iterator[str]:
        if isinstance(node, Coalesce) and node.count == node.input.npartitions:
            yield from lines(node.input)
            return
        yield _title(node)
        if isinstance(node, Table):
            yield from (f"  filter {_text(predicate)}" for predicate in node.predicates)
            for found in node.transfers:
                yield f"  filter {found.column} by {found.source} of {labels[found.source]}"
        for below in node.inputs:
            yield from _indented(list(lines(below)), is_last=below is node.inputs[-1])

    found = list(lines(tree))
    return [f"{aggregate}, fused", *_indented(found, is_last=True)] if aggregate else found


def _indented(lines: list[str], is_last: bool) -> list[str]:
    first, rest = ("└ ", "  ") if is_last else ("├ ", "│ ")
    return [first + lines[0], *(rest + line for line in lines[1:])]


def _title(node: Node) -> str:
    match node:
        case Table():
            skips = f", skips {counted(len(node.skipped_files), 'file')}" * bool(node.skipped_files)
            return (
                f"read {node.label}: {counted(node.npartitions, 'partition')}{skips}, {_rows(node)}"
            )
        case Filter():
            return f"filter {' and '.join(map(_text, node.predicates))}: {_rows(node)}"
        case Assign():
            return f"assign {node.column}"
        case Coalesce():
            return f"into {counted(node.count, 'partition')}"
        case Join():
            how = "" if node.probe_side is None else f" the {node.probe_side.other} side"
            notes = [f"{side} rows stay in place" for side in node.stays]
            notes += ["fused"] * node.is_fused + ["moved"] * node.moved
            return ", ".join([node.plan._title + how, *notes, _rows(node)])


def _text(predicate: Predicate) -> str:
    return f"{predicate.expression}{' (from the join)' if predicate.implied else ''}"


def _rows(node: Node) -> str:
    rows = expected_rows(node)
    return (
        "rows unknown" if rows is None else f"about {counted(round(float(f'{rows:.2g}')), 'row')}"
    )
