"""A pipeline's tree as it was written, built from Dask's expressions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr, identity_of, meta_of
from djoin.frame.expr.inputs import in_memory, under_selections
from djoin.frame.expr.join import Join
from djoin.frame.expr.scan import Scan
from djoin.frame.expr.sizes import estimate, is_filtered
from djoin.frame.optimizer.finder import Chain, Finder
from djoin.frame.pipeline.aggregate import Aggregate
from djoin.frame.pipeline.joins import WrittenJoin
from djoin.frame.pipeline.tables import DaskInput, Files
from djoin.frame.schema.batch import as_series, name_of
from djoin.frame.schema.output import OutputColumn
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, from_pandas
from djoin.kernels.columns.printed import widened_as_printed
from djoin.kernels.keys.domains import key_type, kind_of_type
from djoin.kernels.keys.near_miss import ignoring
from djoin.kernels.keys.normalized_keys import decoded
from djoin.plan.estimates import Estimate
from djoin.plan.expressions import Call, ColumnRef, Expression, conjuncts, substituted
from djoin.plan.float_keys import widened_keys
from djoin.plan.pipeline import nodes
from djoin.plan.pipeline.nodes import ColumnId, Node
from djoin.plan.spec import SIDES, Field, Level, Side
from djoin.storage.source import dtypes_of
from djoin.storage.text.types import TEXT

Fields = Mapping[Field, Expression]  # What gives each of a frame's columns and index levels.


@dataclass(frozen=True)
class WrittenPipeline:
    """A tree, and what gives its result: ``fields`` for a frame of rows, or else ``aggregate``.

    ``inputs`` has the expression of each table that Dask computes.
    """

    tree: Node
    fields: Fields
    aggregate: Aggregate | None
    inputs: Sequence[Expr]


def as_written(finder: Finder, last: Chain) -> WrittenPipeline:
    """Return the pipeline whose last chain this is."""
    builder = _Builder(finder)
    tree, fields, aggregate = builder.chain(last)
    return WrittenPipeline(tree, fields, aggregate, builder.inputs)


class _Builder:
    """The builder of one tree. Each use of a table gets its own columns, as a self-join needs."""

    def __init__(self, finder: Finder) -> None:
        self._finder, self._numbers = finder, count()
        self.inputs: list[Expr] = []

    def chain(self, chain: Chain) -> tuple[Node, Fields, Aggregate | None]:
        base = chain.base
        node, fields = self._join(base) if isinstance(base, Join) else self._scan(base)
        frames, aggregate = {identity_of(base): fields}, None

        def bound(expression: Expression) -> Expression:
            return substituted(expression, lambda ref: frames[ref.column[0]][ref.column[1]])

        for frame, step in chain.steps:
            if step.keeps is not None:
                node = nodes.Filter(node, tuple(map(nodes.Predicate, conjuncts(bound(step.keeps)))))
            if found := step.aggregate:
                measures = [replace(x, input=x.input and bound(x.input)) for x in found.measures]
                aggregate = replace(found, keys=list(map(bound, found.keys)), measures=measures)
            fields = frames[identity_of(frame)] = {
                **{field: value for field, value in fields.items() if isinstance(field, Level)},
                **{new: fields[old] for new, old in step.kept.items()},
                **{label: bound(value) for label, value in step.assigned.items()},
            }
        return node, fields, aggregate

    def _column(self, field: Field, dtype: Dtype) -> ColumnId:
        return ColumnId(
            next(self._numbers), name_of(field) if isinstance(field, Level) else field, dtype
        )

    def _scan(self, scan: Scan) -> tuple[Node, Fields]:
        source = Files([scan.fragment(i) for i in range(scan.npartitions)])
        return self._table(
            scan, source, scan.source.name, estimate(scan), filtered=not scan.has_all_partitions
        )

    def _table(
        self, frame: Expr, source: Any, label: str, found: Estimate | None, filtered: bool
    ) -> tuple[Node, Fields]:
        dtypes = dtypes_of(meta_of(frame))
        fields = {self._column(field, dtype): field for field, dtype in dtypes.items()}
        stored = found and found.renamed(fields)  # type: ignore[arg-type]
        table = nodes.Table(source, label, fields, range(frame.npartitions), stored, filtered)
        return table, {field: ColumnRef(column, column.dtype) for column, field in fields.items()}

    def _input(self, join: Join, side: Side) -> tuple[Node, Mapping[Field, ColumnId]]:
        """Return a join's input, and the column of each field that the join reads."""
        frame, plan = join.frames[side], join.plan
        if (chain := self._finder.chain_into(join, side)) is not None:
            node, fields, _ = self.chain(chain)
        else:
            source = DaskInput(len(self.inputs), f"the {side} side")
            self.inputs.append(frame)
            is_pandas = in_memory(under_selections(frame)[0]) is not None
            label = "a pandas frame" if is_pandas else "a Dask frame"
            node, fields = self._table(
                frame, source, label, plan.input_estimates[side], is_filtered(frame)
            )
        columns = {}
        for field in dict.fromkeys([*plan.keys[side], *plan.schema.fields(side)]):
            if isinstance(value := fields[field], ColumnRef):
                columns[field] = value.column
            else:
                columns[field] = self._column(field, value.dtype)
                node = nodes.Assign(node, columns[field], value)
        return node, columns

    def _join(self, join: Join) -> tuple[Node, Fields]:
        plan = join.plan
        inputs, columns = zip(*(self._input(join, side) for side in SIDES), strict=True)
        outputs: dict[Field, OutputColumn] = {
            output.label: output for output in plan.schema.columns
        }
        outputs |= {Level(i): level for i, level in enumerate(plan.schema.levels)}
        fields, made, all_null = {}, {}, set()
        for field, output in outputs.items():
            sources = {side: columns[side][source] for side, source in output.sources.items()}
            column = next(iter(sources.values())) if len(sources) == 1 else None
            if column is None or not _same_physical_type(column.dtype, output.dtype):
                column = self._column(field, output.dtype)
                made[column] = sources
                all_null |= {column} if output.all_null else set()
            fields[field] = ColumnRef(column, output.dtype)
        keys = [[columns[s][key] for key in plan.keys[s]] for s in SIDES]
        widened = widened_keys(plan.spec, [[key_type(x.dtype) for x in own] for own in keys])
        (left, left_keys), (right, right_keys) = (
            self._keys(inputs[s], keys[s], plan.spec.ignore, widened[s]) for s in SIDES
        )
        tested = [(s, columns[s][field]) for s, field in (plan.test.columns if plan.test else ())]
        test = plan.test and replace(plan.test, columns=tested)
        node = nodes.Join(
            inputs=(left, right),
            keys=(left_keys, right_keys),
            domains=plan.domains,
            spec=plan.spec,
            resources=plan.resources,
            strategy=plan.strategy,
            transport=plan.transport,
            plan=plan.tag.plan,
            written=WrittenJoin(plan.tag, plan.matcher, all_null, test),
            made=made,
            tested=frozenset(column for _, column in tested),
        )
        return node, fields

    def _keys(
        self, node: Node, keys: list[ColumnId], ignore: Sequence[str], widened: Collection[int]
    ) -> tuple[Node, tuple[ColumnId, ...]]:
        """Return an input and its keys, with a new column for each key that is relaxed or widened.

        So the strategies and the filters see only equal keys, and no layout of the old column.
        """
        for i, key in enumerate(keys):
            kind = kind_of_type(key_type(key.dtype))
            convert: Callable[[Column], Column]
            dtype: Dtype
            if i in widened:
                name, convert, dtype = "widened", widened_as_printed, np.dtype(np.float64)
            elif ignore and kind in ("text", None):
                name, convert = "ignoring", partial(ignoring, ignore)
                dtype = TEXT if kind else np.dtype(object)
            else:
                continue
            keys[i] = self._column(key.name, dtype)
            func = partial(_converted, convert, dtype)
            value = Call(name, func, (ColumnRef(key, key.dtype),), dtype)
            node = nodes.Assign(node, keys[i], value)
        return node, tuple(keys)


def _converted(convert: Callable[[Column], Column], dtype: Dtype, keys: pd.Series) -> pd.Series:
    return as_series(convert(decoded(from_pandas(keys))), dtype)


def _same_physical_type(first: Dtype, second: Dtype) -> bool:
    type_ = arrow_type(first)
    return bool(type_ == arrow_type(second) and (type_ is not None or first == second))
