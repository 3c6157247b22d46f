"""Logical plans to test the rules on, built with no Dask and no files."""

import operator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pyarrow as pa

from djoin.kernels.keys.domains import domain_of
from djoin.plan import logical
from djoin.plan.estimates import ColumnStats, Estimate
from djoin.plan.resources import Resources
from djoin.plan.scalar.expressions import ColumnRef, FunctionCall
from djoin.plan.selection import choose_join
from djoin.plan.spec import JoinSpec
from djoin.plan.statistics import OutputStats, sized

INT = np.dtype("int64")
MACHINES = Resources(False, 1, 2, 2**33, 2**27, 0.15, "auto", 32)
_numbers = count()


@dataclass(frozen=True)
class Files:
    """Eight partitions, of which any predicate leaves the last two."""

    empty: frozenset = frozenset()

    def rejoined(self, partitions):
        return self

    def pruned(self, scan):
        return Files(frozenset(range(6))), 0.25


def new_column(name):
    return logical.ColumnId(next(_numbers), name, INT)


def scan(label, names, rows=1000):
    fields = {new_column(f"{label}.{name}"): name for name in names.split()}
    size = Estimate(rows, rows, rows, dict.fromkeys(fields, ColumnStats(8, rows)))
    return logical.Scan(
        label=label, fields=fields, partitions=range(8), stored=size, source=Files()
    )


def column(node, name):
    return next(found for found in node.columns if found.name == name)


def ref(node, name):
    return ColumnRef(column(node, name), INT)


def above(node, name, other):
    """The filter ``name > other``, which is a number or another column."""
    other = ref(node, other) if isinstance(other, str) else other
    test = FunctionCall(">", operator.gt, (ref(node, name), other), np.dtype(bool))
    return logical.Filter((node,), (logical.Predicate(test),))


def join(left, right, on, how="inner", **options):
    """``on`` is a left and a right column, as in ``"a.k b.k"``."""
    spec, sides = JoinSpec(how, **options), (left, right)
    stats = [sized(x.npartitions, x.estimate, x.columns, filtered=False) for x in sides]
    return logical.Join(
        sides,
        keys=tuple((column(x, name),) for x, name in zip(sides, on.split(), strict=True)),
        domains=[domain_of(pa.int64(), pa.int64(), ("", ""))],
        spec=spec,
        promise=choose_join(spec, stats, MACHINES, OutputStats(), None),
    )


def sink(node, exposed=False):
    outputs = [[ColumnRef(found, INT) for found in sorted(node.columns)]]
    return logical.Sink((node,), outputs=outputs, exposure=logical.Exposure(2 * exposed))


def shuffled(node):
    """The join as if its call had chosen a shuffle."""
    return replace(node, promise=replace(node.promise, strategy=node.promise.candidates["shuffle"]))


def text(node):
    """The plan on one line."""
    below = ", ".join(map(text, node.inputs))
    match node:
        case logical.Sink():
            return below
        case logical.Table():
            filters = [str(predicate.expression) for predicate in node.predicates]
            filters += [f"{x.column} by {x.source}" for x in node.transfers]
            return f"{node.label}[{', '.join(filters)}]" if filters else node.label
        case logical.Filter():
            return f"filter[{', '.join(map(str, node.predicates))}]({below})"
        case logical.Join():
            return f"{node.spec.how}({below})"
    return f"{type(node).__name__}({below})"
