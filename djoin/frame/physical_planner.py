"""The step from an optimised logical plan to a physical one, where each join has its strategy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.output import OutputBuilder
from djoin.frame.expr.join import JoinCall
from djoin.frame.operators.aggregate.aggregator import Aggregator
from djoin.frame.operators.aggregate.final import FinalAggregateExec
from djoin.frame.operators.base import Operator, RowOperator
from djoin.frame.operators.base import walk as operators_of
from djoin.frame.operators.coalesce import CoalesceExec
from djoin.frame.operators.filter import FilterExec
from djoin.frame.operators.functions import CollectExec, MapExec, PartialExec
from djoin.frame.operators.joins.base import JoinExec
from djoin.frame.operators.joins.broadcast import BroadcastJoinExec
from djoin.frame.operators.joins.lining_up import lined_up
from djoin.frame.operators.joins.partitioned import AlignedJoinExec, MergeJoinExec, ShuffleJoinExec
from djoin.frame.operators.project import ProjectExec, RowNumbersExec
from djoin.frame.operators.read import CommonReadExec, DaskReadExec, FileReadExec, ReadExec
from djoin.frame.operators.repartition import RepartitionExec
from djoin.frame.operators.sorting.keys import Ordering
from djoin.frame.operators.sorting.sort import SortExec
from djoin.frame.operators.sorting.top_n import TopNExec, TopRows
from djoin.frame.operators.union import UnionExec
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.schema.output import OutputColumn
from djoin.frame.temporal.joiner import TemporalJoiner
from djoin.frame.window.joiner import WindowJoiner
from djoin.frame.window.matcher import WindowMatcher
from djoin.kernels.columns.batch import Batch
from djoin.plan import logical
from djoin.plan.logical import ColumnId, Definition, LogicalNode, walk
from djoin.plan.resources import Resources
from djoin.plan.rules.predicate_transfer import expected_rows
from djoin.plan.scalar.expressions import ColumnRef
from djoin.plan.selection import choose_join, choose_transport
from djoin.plan.spec import SIDES, Diff, Field, Side
from djoin.plan.spreading import partitions_of_sort, spread_of_groups
from djoin.plan.statistics import InputStats, OutputStats, sized
from djoin.plan.strategies import Aligned, AlignedMerge, Broadcast, JoinChoice, Merge, Shuffle
from djoin.storage.pruning import ScanFiles

_PARTITION_SPACING = 2**40  # No partition has this many rows.


def lower(
    plan: LogicalNode, definitions: Mapping[Definition, LogicalNode], resources: Resources
) -> Operator:
    """Return the physical plan of a sink, which ``insert_exchanges`` then completes.

    ``definitions`` has the plan of each common table, before those that it reads.
    """
    common: dict[Definition, MapExec] = {}
    plans = [plan, *definitions.values()]
    steps = {node: f"step-{i}" for i, node in enumerate(x for own in plans for x in walk(own))}

    def batches_of(sink: LogicalNode) -> list[CollectExec]:
        assert isinstance(sink, logical.Sink)
        planner = _PhysicalPlanner(sink, steps, common, resources)
        inputs = (lined_up(planner.operator(node)) for node in sink.inputs)
        return list(map(CollectExec, zip(inputs), sink.outputs))

    for definition, own in reversed(list(definitions.items())):
        common[definition] = MapExec(tuple(batches_of(own)), "common", _as_it_is, is_shared=True)
    assert isinstance(plan, logical.Sink)
    root: Operator = plan.consumer(*batches_of(plan))
    return root


def _as_it_is(index: int, batch: Batch) -> Batch:
    return batch


class _PhysicalPlanner:
    def __init__(
        self,
        plan: LogicalNode,
        steps: Mapping[LogicalNode, str],
        common: Mapping[Definition, MapExec],
        resources: Resources,
    ) -> None:
        self._wanted, self._sized_by = logical.wanted_columns(plan), logical.sizing_columns(plan)
        self._steps, self._common, self._resources = steps, common, resources
        self._labels = {x: table.label for table in logical.tables_of(plan) for x in table.fields}

    def operator(self, node: LogicalNode) -> RowOperator:
        inputs, columns = tuple(map(self.operator, node.inputs)), sorted(self._wanted[node])
        common: dict[str, Any] = {
            "columns": columns,
            "rows": _whole(expected_rows(node)),
            "step": self._steps[node],
        }
        match node:
            case logical.Table():
                return self._read(node, common)
            case logical.Filter():
                return FilterExec(inputs, predicates=node.predicates, **common)
            case logical.Project():
                if node.column not in columns:
                    return inputs[0]
                return ProjectExec(inputs, column=node.column, expression=node.expression, **common)
            case logical.RowNumbers():
                spacing = _PARTITION_SPACING if node.across_partitions else 0
                return RowNumbersExec(inputs, column=node.column, spacing=spacing, **common)
            case logical.Coalesce():
                guard = self._resources if _has_groups(inputs[0]) else None
                return CoalesceExec(inputs, count=node.count, resources=guard, **common)
            case logical.Repartition():
                schema = _schema("the frame", node.keys, self._wanted[node])
                batches = CollectExec(inputs, list(map(ColumnRef, schema.fields, schema.dtypes)))
                return RepartitionExec((batches,), schema=schema, target=node.target, **common)
            case logical.Aggregate():
                return self._aggregate(node, inputs[0], common)
            case logical.Sort():
                return self._sort(node, inputs[0], common)
            case logical.TopN():
                top = TopRows(columns, Ordering.of(node.keys), node.count, node.from_end)
                partials = PartialExec(inputs, top, common["step"])
                return TopNExec((partials,), keys=node.keys, top=top, **common)
            case logical.Union():
                sources = [[node.sources[x][i] for x in columns] for i in range(len(inputs))]
                return UnionExec(inputs, sources=sources, **common)
            case logical.Join():
                return self._join(node, inputs, common)
            case _:
                raise logical.unknown_node(node)

    def _aggregate(
        self, node: logical.Aggregate, below: Operator, common: Mapping[str, Any]
    ) -> FinalAggregateExec:
        measures = {x: node.measures[x] for x in common["columns"] if x in node.measures}
        aggregator, resources = Aggregator(node.keys, measures, node.dropna), self._resources
        sources = below.properties.partitions
        spread = spread_of_groups(node.estimate, node.input.estimate, sources, resources)
        count, transport = 1, None
        if node.keys and spread is not None:
            count, dtypes = spread.partitions, [column.dtype for column in aggregator.columns]
            transport = choose_transport([spread.partials], count, resources, dtypes)
            # Files are known to be unchanged, and hashing every row's keys would take time.
            reads = (x for x in operators_of(below) if isinstance(x, DaskReadExec))
            may_differ = not all(read.is_repeatable for read in reads)
            aggregator = replace(aggregator, checks_reruns=may_differ and count > 1)
        return FinalAggregateExec(
            (PartialExec((below,), aggregator, common["step"]),),
            aggregator=aggregator,
            count=count,
            transport=transport,
            resources=resources,
            **common,
        )

    def _sort(self, node: logical.Sort, below: Operator, common: Mapping[str, Any]) -> SortExec:
        refs = [ColumnRef(column, column.dtype) for column in common["columns"]]
        values, stats = [*Ordering.of(node.keys).expressions, *refs], self._stats(node, below)
        count = partitions_of_sort(node.estimate, node.count, stats.npartitions, self._resources)
        stats = replace(stats, nbytes=stats.likely_bytes, kept=1.0, filtered=True)
        transport = choose_transport([stats], count, self._resources, [x.dtype for x in values])
        return SortExec(
            (CollectExec((below,), values),),
            keys=node.keys,
            count=count,
            transport=transport,
            resources=self._resources,
            **common,
        )

    def _read(self, table: logical.Table, common: Mapping[str, Any]) -> ReadExec:
        read = table.columns_read(self._wanted[table])
        shared: dict[str, Any] = {
            "label": table.label,
            "fields": {column: table.fields[column] for column in sorted(read)},
            "partitions": table.partitions,
            "predicates": table.predicates,
            "transfers": {x: self._labels[x.source] for x in table.transfers},
            "stored_rows": _whole(table.stored.rows if table.stored else None),
            "passed_rows": _whole(table.estimate.rows if table.estimate else None),
            **common,
        }
        match table:
            case logical.Opaque(position=position, owner=owner, is_repeatable=repeatable):
                return DaskReadExec(
                    position=position,
                    owner=owner,
                    is_repeatable=repeatable,
                    is_lenient=table.is_lenient,
                    fallbacks=table.fallbacks,
                    **shared,
                )
            case logical.CommonTable():
                (batches,) = (rows := self._common[table.definition]).inputs
                assert isinstance(batches, CollectExec)
                return CommonReadExec(inputs=(rows,), given=batches.plain_columns() or [], **shared)
            case logical.Scan(source=ScanFiles() as source):
                ranges = {x: self._labels[x.source] for x in [table.time_range] if x}
                files = source.files() if table.predicates or table.transfers or ranges else ()
                shared |= {"time_range": ranges, "skipped_files": source.skipped_files()}
                return FileReadExec(fragments=source.fragments, files=files, **shared)
            case _:
                raise logical.unknown_node(table)

    def _join(
        self, join: logical.Join, inputs: tuple[RowOperator, ...], common: Mapping[str, Any]
    ) -> JoinExec:
        stats = list(map(self._stats, join.inputs, inputs))
        choice = join.promise if join.keeps_promise else self._choice(join, inputs, stats)
        pairs = (dict.fromkeys(map(str, pair)) for pair in zip(*join.keys, strict=True))
        shared: dict[str, Any] = {
            "template": self._joiner(join),
            "choice": choice,
            "on": ", ".join(map(" = ".join, pairs)) if join.moved else join.call.on,
            "keys": join.keys,
            "made": join.made,
            "moved": join.moved,
            **common,
        }
        match choice.strategy:
            case Broadcast(side):
                return BroadcastJoinExec(
                    inputs, build_bytes=stats[side].likely_bytes or 0, **shared
                )
            case Shuffle():
                return ShuffleJoinExec(inputs, **shared)
            case Aligned() | AlignedMerge():
                return AlignedJoinExec(inputs, **shared)
            case Merge():
                return MergeJoinExec(inputs, **shared)

    def _stats(self, node: LogicalNode, operator: Operator) -> InputStats:
        columns, count = node.columns & self._sized_by, operator.properties.partitions
        return sized(count, node.estimate, columns, logical.is_filtered(node), expected_rows(node))

    def _choice(
        self, join: logical.Join, inputs: Sequence[Operator], stats: Sequence[InputStats]
    ) -> JoinChoice:
        """Choose a join's strategy again, now that its columns and filters are known."""
        resources, promised = join.promise.resources, join.promise.candidates
        # The build sides of fused probes are all in memory at once.
        room = resources.max_build_bytes - max(x.properties.build_bytes for x in inputs)
        fraction = min(resources.broadcast_fraction, max(0, room) / resources.worker_memory)
        sizes = [node.estimate for node in join.inputs]
        output = OutputStats.of(
            join.estimate, sizes, join.columns & self._sized_by, expected_rows(join)
        )
        dtypes = [x.dtype for node in join.inputs for x in node.columns & self._sized_by]
        resources = replace(resources, broadcast_fraction=fraction)
        choice = choose_join(join.spec, stats, resources, output, dtypes)
        if join.moved:
            return choice
        # Only the call saw how the inputs lie, and so why no layout serves.
        candidates = {
            name: promised[name] if name in ("merge", "aligned") else found
            for name, found in choice.candidates.items()
        }
        return replace(choice, candidates=candidates)

    def _joiner(self, join: logical.Join) -> FrameJoiner:
        """Return the joiner that gives the join's wanted columns, in order of their numbers."""
        call: JoinCall = join.call
        tested = join.tested_columns
        schemas = [
            _schema(f"the {s} side", join.keys[s], self._wanted[join.inputs[s]], tested)
            for s in SIDES
        ]

        def output(column: ColumnId) -> OutputColumn:
            passed = {side: column for side in SIDES if column in join.inputs[side].columns}
            sources: dict[Side, Field] = dict(join.made.get(column, passed))
            kind: dict[str, Any] = {
                "all_null": column in join.all_null,
                "total": join.totals.get(column),
            }
            return OutputColumn(column.name, column.dtype, sources, **kind)

        spec, resources = join.spec, join.promise.resources
        builder = OutputBuilder(
            spec, resources, schemas, [*map(output, sorted(self._wanted[join]))]
        )
        test = call.test if spec.has_condition or isinstance(spec.match, Diff) else None
        test = test and replace(test, columns=join.tested).only(join.condition)
        tag = replace(call.tag, skips_left_rows=True) if join.skips_left_rows else call.tag
        shared = tag, spec, resources, join.domains, builder, test
        if isinstance(call.matcher, WindowMatcher):
            return WindowJoiner(*shared, call.matcher).with_needed_states()
        return TemporalJoiner(*shared, call.matcher) if call.matcher else FrameJoiner(*shared)


def _schema(
    owner: str, keys: Sequence[ColumnId], wanted: logical.Columns, next_: Any = frozenset()
) -> BatchSchema:
    """Return the schema of the keys, then the columns in ``next_``, and then the others."""
    others = wanted.difference(keys)
    fields = [*keys, *sorted(others & next_), *sorted(others - next_)]
    return BatchSchema(owner, fields, [column.dtype for column in fields], len(keys))


def _has_groups(operator: Operator) -> bool:
    """Whether an operator's partitions are those of an aggregate."""
    streamed = operator.streamed_input() if isinstance(operator, RowOperator) else None
    if isinstance(operator, SortExec | CollectExec):
        streamed = 0
    if streamed is None:
        return isinstance(operator, FinalAggregateExec)
    return _has_groups(operator.inputs[streamed])


def _whole(rows: float | None) -> int | None:
    return None if rows is None else round(rows)
