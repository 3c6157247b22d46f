"""The translation of a pipeline's relations into its logical plan, as it was written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from djoin.compat.expr import Expr, meta_of
from djoin.compat.operations import as_frame
from djoin.frame.bridge.calls import plan_of_call
from djoin.frame.bridge.columns import ColumnMaker, ref, without_floats
from djoin.frame.bridge.fallbacks import fallbacks_above
from djoin.frame.bridge.finder import Finder
from djoin.frame.bridge.relations import (
    DaskInput,
    Fields,
    Relation,
    Translated,
    View,
    columns_in,
    levels_in,
)
from djoin.frame.expr.calls import CallExpr
from djoin.frame.expr.inputs import in_memory, under_selections
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.expr.sizes import estimate, is_filtered
from djoin.frame.operators.base import Operator
from djoin.frame.operators.to_pandas import ToPandasExec
from djoin.frame.schema.batch import PandasConverter
from djoin.plan import logical
from djoin.plan.estimates import Estimate
from djoin.plan.logical import Definition, Exposure, LogicalNode, walk
from djoin.plan.scalar.expressions import (
    ColumnRef,
    Expression,
    Parameter,
    columns_of,
    parameters_of,
    substituted,
    with_literals,
)
from djoin.plan.spec import SIDES, Field
from djoin.storage.pruning import ScanFiles
from djoin.storage.source import dtypes_of


@dataclass(frozen=True)
class WrittenPipeline:
    """A logical plan, and what gives each field of its result, unless the plan has its sink.

    ``inputs`` has the expression of each table and parameter that Dask computes. ``last`` is the
    last relation.
    """

    plan: LogicalNode
    fields: Fields
    inputs: Sequence[Expr]
    definitions: Sequence[Definition]
    last: Relation

    @property
    def has_sink(self) -> bool:
        return isinstance(self.plan, logical.Sink)

    def nodes(self) -> list[LogicalNode]:
        plans = self.plan, *(definition.plan for definition in self.definitions)
        return [node for plan in plans for node in walk(plan)]

    def sink(self, meta: Any, exposure: Exposure) -> LogicalNode:
        """Return the whole plan, for a result that is like this meta."""
        if self.has_sink:
            return self.plan
        is_frame, reshape = isinstance(meta, pd.DataFrame), self.last.reshape
        labels = meta.columns if is_frame else pd.Index(list(columns_in(self.fields)))
        columns, levels = [self.fields[x] for x in labels], list(levels_in(self.fields).values())
        converter = PandasConverter(
            labels,
            [value.dtype for value in columns],
            level_names=[] if reshape else list(meta.index.names),
            level_dtypes=[value.dtype for value in levels],
            sorts_levels=self.plan.is_ordered,
        )
        if not (is_frame or reshape):
            reshape = partial(_as_series, meta.name)
        return logical.Sink(
            (self.plan,),
            outputs=[[*columns, *levels]],
            exposure=exposure,
            sized_by=columns_of(self.fields.values() if exposure else ()),
            consumer=partial(_to_pandas, converter, reshape),
        )


def _to_pandas(converter: PandasConverter, reshape: Any, batches: Operator) -> Operator:
    return ToPandasExec((batches,), converter, reshape)


def _as_series(name: Any, frame: pd.DataFrame) -> pd.Series:
    series = frame.iloc[:, 0]
    series.name = name
    return series


def as_written(finder: Finder, last: View) -> WrittenPipeline:
    """Return the pipeline that gives a view."""
    builder = _PlanBuilder(finder)
    plan, fields = builder.view(builder.relation(last.relation), last)
    definitions = [definition for definition, _ in builder.common.values()]
    return WrittenPipeline(plan, fields, builder.inputs, definitions, last.relation)


class _PlanBuilder:
    """The builder of one pipeline's plan, and of the definitions of its common tables."""

    def __init__(self, finder: Finder) -> None:
        self._finder, self._maker = finder, ColumnMaker()
        self._parameters: dict[Parameter, Parameter] = {}
        self.inputs: list[Expr] = []
        self.common: dict[Relation, tuple[Definition, Mapping[Field, ColumnRef]]] = {}

    def relation(self, relation: Relation) -> Translated:
        expr = relation.step
        inputs = [self._input(relation, i, below) for i, below in enumerate(relation.inputs)]
        if relation.build:
            return relation.build(self._maker, *inputs)
        if isinstance(expr, CallExpr):
            return plan_of_call(expr, self._maker, inputs)
        assert isinstance(expr, ScanExpr)
        source = ScanFiles.of([expr.fragment(i) for i in range(expr.npartitions)])
        scan = partial(logical.Scan, source=source, filtered=not expr.has_all_partitions)
        node, fields = self._table(scan, expr, expr.source.name, estimate(expr))
        shown = {
            field: replace(value, dtype=expr.source.shown_dtype(field, value.dtype))
            for field, value in fields.items()
        }
        return Translated(node, shown)

    def view(self, rows: Translated, view: View) -> Translated:
        """Return a view, given its relation."""

        def value_of(label: ColumnRef) -> Expression:
            return rows.fields[label.column]

        def as_declared(label: ColumnRef) -> Expression:
            return without_floats(value_of(label), label.dtype)

        def bound(value: Expression) -> Expression:
            if isinstance(value, ColumnRef):
                return value_of(value)
            value = with_literals(value, self._placed) if parameters_of(value) else value
            # A test of integers is exact, and can skip files.
            return substituted(value, as_declared if value.dtype.kind == "b" else value_of)

        columns = {label: bound(value) for label, value in view.columns.items()}
        return self._maker.evaluated(Translated(rows.node, {**columns, **levels_in(rows.fields)}))

    def _placed(self, literal: Any) -> Any:
        """Return a parameter with the position of its input, and any other literal as it is."""
        if not isinstance(literal, Parameter):
            return literal
        if literal not in self._parameters:
            self._parameters[literal] = replace(literal, source=len(self.inputs))
            self.inputs.append(literal.source)
        return self._parameters[literal]

    def _input(self, reader: Relation, position: int, below: View | DaskInput) -> Translated:
        call = reader.step if isinstance(reader.step, CallExpr) else None
        is_side = call is not None and len(reader.inputs) == 2
        owner = f"the {SIDES[position]} side" if is_side else "the frame"
        if isinstance(below, DaskInput):
            size = estimate(below.frame) if call is None else call.input_estimate(position)
            return self._from_dask(below, owner, size)
        if (relation := below.relation) in self._finder.materialised:
            frame = as_frame(relation.step, next(iter(relation.dtypes), 0))
            whole = DaskInput(frame, [relation.step], is_lenient=True)
            rows = self._from_dask(whole, owner, estimate(frame))
        elif relation in self._finder.common:
            rows = self._common_table(relation)
        else:
            rows = self.relation(relation)
        return self.view(rows, below)

    def _table(
        self, make: Callable[..., LogicalNode], frame: Expr, label: str, size: Estimate | None
    ) -> Translated:
        dtypes = dtypes_of(meta_of(frame))
        fields = {self._maker.column(x, dtype): x for x, dtype in dtypes.items()}
        stored = size and size.renamed(fields)  # type: ignore[arg-type]
        table = make(label=label, fields=fields, partitions=range(frame.npartitions), stored=stored)
        return Translated(table, {field: ref(column) for column, field in fields.items()})

    def _from_dask(self, below: DaskInput, owner: str, size: Estimate | None) -> Translated:
        frame = below.frame
        is_pandas = in_memory(under_selections(frame)[0]) is not None
        opaque = partial(
            logical.Opaque,
            position=len(self.inputs),
            owner=owner,
            is_repeatable=is_pandas,
            is_lenient=below.is_lenient,
            filtered=is_filtered(frame),
            fallbacks=fallbacks_above(below.parts, self._finder),
        )
        self.inputs.append(frame)
        return self._table(opaque, frame, "a pandas frame" if is_pandas else "a Dask frame", size)

    def _common_table(self, relation: Relation) -> Translated:
        if relation not in self.common:
            rows = self.relation(relation)
            node, columns = self._maker.as_columns(rows, rows.fields)
            refs = {x: ColumnRef(columns[x], value.dtype) for x, value in rows.fields.items()}
            self.common[relation] = Definition(len(self.common) + 1, node), refs
        definition, given = self.common[relation]
        columns = {x: self._maker.column(x, value.column.dtype) for x, value in given.items()}
        fields: Any = {columns[x]: value.column for x, value in given.items()}
        size = definition.plan.estimate
        table = logical.CommonTable(
            label=f"shared rows {definition.number}",
            fields=fields,
            partitions=range(definition.plan.npartitions),
            stored=size and size.renamed(fields),
            filtered=logical.is_filtered(definition.plan),
            definition=definition,
        )
        return Translated(table, {x: ColumnRef(own, given[x].dtype) for x, own in columns.items()})
