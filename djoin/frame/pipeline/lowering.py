"""The lowering of a planned pipeline's tree to tasks."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from djoin.compat.tasks import DataNode, GraphNode, List, Task, TaskRef
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.pipeline.filters import FilterStep
from djoin.frame.pipeline.joins import joined_rows, joiner_of, read_twice
from djoin.frame.pipeline.key_filters import (
    CountedBy,
    KeyFilter,
    KeyFilterStep,
    KeyPart,
    KeySummary,
)
from djoin.frame.pipeline.measured import Meter, measured, measured_step
from djoin.frame.pipeline.outline import Work, step_names
from djoin.frame.pipeline.probe import ProbeStep
from djoin.frame.pipeline.rows import Rows
from djoin.frame.pipeline.sinks import Collect
from djoin.frame.pipeline.steps import AssignStep, Sink
from djoin.frame.pipeline.stream import Stream
from djoin.frame.pipeline.tables import DaskInput, FileReader, Files, ReadRestStep
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.strategies.broadcast import FrameBroadcast
from djoin.frame.strategies.matched import MatchedBitmap, count_matched
from djoin.graph import Graph, after
from djoin.kernels.columns.batch import Batch
from djoin.observe.marks import MOST_RECORDED_BYTES
from djoin.observe.outline import Step, outline_key
from djoin.plan.expressions import ColumnRef, Expression
from djoin.plan.pipeline.nodes import (
    Assign,
    Coalesce,
    ColumnId,
    Filter,
    Join,
    KeyTransfer,
    Node,
    Table,
    joins_of,
    tables_of,
    walk,
    wanted_columns,
)
from djoin.plan.pipeline.transfer import most_keys
from djoin.plan.spec import SIDES, Side
from djoin.plan.strategies import Merge
from djoin.runtime.broadcast import add_probed
from djoin.storage.source import empty_batch


class Lowering:
    """The builder of one pipeline's tasks.

    ``wanted`` has the columns that the sink reads. ``dask_input`` gives the partitions of a table
    that Dask computes, by its position. With an ``outline``, the tasks report its steps, and more
    are added for the counters that need a view of all partitions. ``picked`` says that only some
    partitions will be read.
    """

    def __init__(
        self,
        graph: Graph,
        tree: Node,
        wanted: frozenset[ColumnId],
        dask_input: Callable[[int, BatchSchema], JoinInput],
        outline: Sequence[Step],
        picked: bool,
    ) -> None:
        self._graph, self._tree, self._dask_input = graph, tree, dask_input
        self._counts, self._step_names = bool(outline), step_names(tree) if outline else {}
        self._wanted = wanted_columns(tree, wanted)
        self._parents = {below: node for node in walk(tree) for below in node.inputs}
        self._tables = {column: table for table in tables_of(tree) for column in table.fields}
        joins = joins_of(tree)
        self._joiners = {join: joiner_of(join, self._wanted, graph.token, picked) for join in joins}
        joins.sort(key=lambda join: join.written.tag.created)
        self._graphs = {
            join: graph.within(str(i)) if len(joins) > 1 else graph
            for i, join in enumerate(joins, 1)
        }
        self._builds: dict[Join, TaskRef] = {}
        self._summaries: dict[Any, TaskRef] = {}
        self._count_tasks: list[GraphNode] = []
        if outline and joins:
            self._count_tasks.append(graph.add(DataNode(outline_key(graph.token), outline)))

    def outputs(self, sink: Sink) -> list[GraphNode]:
        """Add the tasks, and return a node for the sink's result for each partition."""
        *nodes, last = self._finished(self._stream(self._tree), sink)
        for table in tables_of(self._tree) if self._counts else ():
            self._count_skipped_files(table)
        return [*nodes, Task(None, after, last, *self._count_tasks) if self._count_tasks else last]

    def collect(self, expressions: Sequence[Expression]) -> Collect:
        return Collect(expressions, next(iter(self._joiners.values()), None))

    def meter(self, step: str, counts_rows: bool = True) -> Meter | None:
        """Return the meter of one of the outline's steps, or None if there is no outline."""
        return Meter(self._graph.token, step, counts_rows) if self._counts else None

    def _meter(self, node: Node, work: Work, counts_rows: bool = True) -> Meter | None:
        return self.meter(self._step_names.get((node, work), ""), counts_rows)

    def _batches(self, stream: Stream, columns: Sequence[ColumnId]) -> list[GraphNode]:
        last_join = stream.probes[-1].joiner if stream.probes else None
        return self._finished(stream, Collect([ColumnRef(c, c.dtype) for c in columns], last_join))

    def _finished(self, stream: Stream, sink: Sink) -> list[GraphNode]:
        tasks, marking = stream.tasks(sink), [probe for probe in stream.probes if probe.marks]
        if not marking:
            return list(tasks)
        graphs = {joiner.tag.id: self._graphs[join] for join, joiner in self._joiners.items()}
        nodes, sets = add_probed(graphs[marking[-1].joiner.tag.id], tasks)
        for probe in marking:
            joiner = probe.joiner
            own = [Task(None, _bitmap_of, found, joiner.tag.id) for found in sets]
            self._count_matched(graphs[joiner.tag.id], joiner, probe.side.other, own)
        return nodes

    def _count_matched(
        self, graph: Graph, joiner: FrameJoiner, side: Side, bitmaps: Sequence[GraphNode]
    ) -> None:
        union = graph.fold("all-matched", MatchedBitmap.union, bitmaps)
        self._count_tasks.append(
            graph.add(graph.task("count", 0, count_matched, joiner.tag, side, union))
        )

    def _stream(self, node: Node) -> Stream:
        match node:
            case Table():
                return self._table_stream(node, self._wanted[node], counted=True)
            case Filter():
                keep = FilterStep([p.expression for p in node.predicates])
                return self._stream(node.input).then(
                    measured_step(self._meter(node, "filter"), keep)
                )
            case Assign():
                return self._stream(node.input).then(AssignStep(node.column, node.expression))
            case Coalesce():
                return self._coalesced(node)
            case Join() if node.is_fused:
                return self._probed(node)
            case Join():
                return self._joined(node)

    def _probed(self, join: Join) -> Stream:
        side = join.probe_side
        assert side is not None
        stream = self._input_stream(join, side)
        build, rows = join.inputs[side.other], join.plan._rows[side.other]
        tasks = len(stream.sources)
        records = self._counts and rows is not None and tasks * rows / 8 <= MOST_RECORDED_BYTES
        is_stored = isinstance(build, Table) and isinstance(build.source, Files)
        marks = (False, tasks) if records else (self._counts, 0)
        step = ProbeStep(self._joiners[join], side, join.moved, is_stored, *marks)
        return stream.then(step, self._build(join))

    def _input_stream(self, join: Join, side: Side) -> Stream:
        """Return a join's input, in as many pieces as its output needs."""
        node, pieces = join.inputs[side], join.pieces(side)
        if pieces == 1:
            return self._stream(node)
        graph, columns = self._graphs[join], sorted(self._wanted[node])
        batches = enumerate(self._batches(self._stream(node), columns))
        refs = [graph.add(graph.task("whole", i, after, batch)) for i, batch in batches]
        return Stream(
            [Task(None, _piece, columns, ref, i, pieces) for ref in refs for i in range(pieces)]
        )

    def _build(self, join: Join) -> TaskRef:
        """Return the task that gathers the build side of a fused join."""
        if join not in self._builds:
            assert join.probe_side is not None
            joiner, side = self._joiners[join], join.probe_side.other
            batches = self._join_input(join, side).batches()
            self._builds[join] = FrameBroadcast(joiner, side).add_build(self._graphs[join], batches)
        return self._builds[join]

    def _joined(self, join: Join) -> Stream:
        graph, joiner, probe = self._graphs[join], self._joiners[join], join.probe_side
        inputs = [self._join_input(join, side) for side in SIDES]
        # A join that emits its build side's lone rows counts its matches anyway.
        marks = probe is not None and not (
            join.spec.is_temporal or join.spec.emits_alone(probe.other)
        )
        bitmaps: list[GraphNode] | None = [] if marks and self._counts else None
        sources = joined_rows(graph, join, joiner, inputs, sorted(self._wanted[join]), bitmaps)
        if bitmaps and probe is not None:
            self._count_matched(graph, joiner, probe.other, bitmaps)
        return Stream(sources)

    def _join_input(self, join: Join, side: Side) -> JoinInput:
        """Return a side's partitions. Any work on one that is read twice is done once."""
        node, schema = join.inputs[side], self._joiners[join].schemas[side]
        columns: Any = schema.fields
        graph, twice = self._graphs[join], read_twice(join, side)
        is_whole = isinstance(node, Table) and not (node.predicates or node.transfers)
        if isinstance(node, Table) and is_whole and join.pieces(side) == 1:
            rows = self._whole_table(node, schema)
            if rows.in_fixed_order or join.transport.most_held is None or not twice:
                return rows
            # A local scheduler may make any of them before the sample is done, and spills nothing.
            return rows.holding(graph, f"input-{side}", range(len(rows)), join.transport)
        nodes = self._batches(self._input_stream(join, side), columns)

        def reader(wanted: BatchSchema, index: int) -> Task:
            return Task(None, Batch.first_columns, nodes[index], len(wanted.fields))

        from_files = isinstance(node, Table) and isinstance(node.source, Files)
        rows = JoinInput(schema, len(nodes), reader, from_files, in_fixed_order=from_files)
        return rows.holding(graph, f"input-{side}", twice, join.transport)

    def _whole_table(self, table: Table, schema: BatchSchema) -> JoinInput:
        """Return an unfiltered table's partitions, of which a sample reads only what it needs."""
        source, columns = table.source, schema.fields
        fields = [table.fields[column] for column in columns]  # type: ignore[index]
        own = BatchSchema(schema.owner, fields, schema.dtypes, schema.width)
        if isinstance(source, DaskInput):
            return self._dask_input(source.position, own)

        def reader(wanted: BatchSchema, index: int) -> Task:
            fragment = source.fragments[table.partitions[index]]
            meter = self._meter(table, "read", counts_rows=False)  # A sample reads it too.
            return measured(meter, fragment.read, wanted.fields, wanted.dtypes)

        return JoinInput(own, table.npartitions, reader, from_files=True, in_fixed_order=True)

    def _coalesced(self, node: Coalesce) -> Stream:
        stream, count, columns = self._stream(node.input), node.count, sorted(self._wanted[node])
        if len(stream.sources) == count:
            return stream
        nodes = self._batches(stream, columns)
        if len(nodes) > count:
            graph = self._graphs[joins_of(node)[0]]
            refs = [graph.add(graph.task("coalesce", i, after, x)) for i, x in enumerate(nodes)]
            edges = pairwise(len(refs) * i // count for i in range(count + 1))
            nodes = [Task(None, Batch.concat, List(*refs[start:stop])) for start, stop in edges]
        nodes += [Task(None, empty_batch, [c.dtype for c in columns])] * (count - len(nodes))
        return Stream([Task(None, Rows.of, columns, batch) for batch in nodes])

    def _table_stream(self, table: Table, wanted: Collection[ColumnId], counted: bool) -> Stream:
        """Return the table's rows that pass its filters. ``counted`` is false for a second read."""
        predicates = [predicate.expression for predicate in table.predicates]
        columns = table.columns_read(wanted)
        filters = [self._key_filter(transfer) for transfer in table.transfers]
        read = self._meter(table, "read", counted)
        by = self._counted_by(table) if counted and self._counts else None
        late: set[ColumnId] = set()  # The columns that no filter needs.
        if isinstance(source := table.source, Files):
            if predicates or filters:
                late = set(columns).difference(table.columns_read(by.keys if by else ()))
            reader, inputs = self._file_reader(table, columns, late)
            fragments = [source.fragments[i] for i in table.partitions]
            stream = Stream(
                [measured(read, reader.rows, fragment, *inputs) for fragment in fragments]
            )
        else:
            fields = [table.fields[column] for column in columns]
            schema = BatchSchema(source.owner, fields, [column.dtype for column in columns], 0)
            batches = self._dask_input(source.position, schema).batches()
            stream = Stream([measured(read, Rows.of, columns, batch) for batch in batches])
        if predicates:
            stream = stream.then(
                measured_step(self._meter(table, "filter", counted), FilterStep(predicates))
            )
        own = [x for x in filters if by and self._is_own(table, x[0].transfer)]
        for group, counted_by in (([x for x in filters if x not in own], None), (own, by)):
            if group:
                steps, inputs = zip(*group, strict=True)
                meter = self._meter(table, "keys", counted and (group is own or not own))
                stream = stream.then(
                    measured_step(meter, KeyFilterStep(steps, counted_by)), *inputs
                )
        if late:
            meter = self._meter(table, "read", counts_rows=False)
            stream = stream.then(measured_step(meter, ReadRestStep(wanted)))
        return stream

    def _file_reader(
        self, table: Table, columns: Sequence[ColumnId], late: Collection[ColumnId] = ()
    ) -> tuple[FileReader, Any]:
        found = [self._key_filter(transfer) for transfer in table.transfers]
        filters = [(table.fields[x.transfer.column], x) for x, _ in found]
        fields = [table.fields[column] for column in columns]
        return FileReader(dict(zip(columns, fields, strict=True)), filters, late), [
            ref for _, ref in found
        ]

    def _key_filter(self, transfer: KeyTransfer) -> tuple[KeyFilter, TaskRef]:
        """Return a transfer's filter and its input: a build side if one has the keys anyway."""
        table = self._tables[transfer.source]
        join, side = self._join_above(table)
        is_build_side = join.is_fused and side != join.probe_side and join.inputs[side] is table
        if is_build_side and transfer.source in (
            fields := self._joiners[join].schemas[side].fields
        ):
            return KeyFilter(transfer, fields.index(transfer.source)), self._build(join)
        name = transfer.source, transfer.domain
        if name not in self._summaries:
            stream = self._table_stream(table, [transfer.source], counted=False)
            graph = self._graph.within(str(len(self._summaries) + 1))
            summarise = partial(
                KeyPart.of, transfer, 2 * most_keys(join.resources) // table.npartitions
            )
            parts = [
                graph.add(graph.task("keys", i, summarise, batch))
                for i, batch in enumerate(self._batches(stream, [transfer.source]))
            ]
            self._summaries[name] = graph.add(
                graph.task("key-filter", 0, KeySummary.of, List(*parts))
            )
        return KeyFilter(transfer), self._summaries[name]

    def _join_above(self, node: Node) -> tuple[Join, Side]:
        while not isinstance(parent := self._parents[node], Join):
            node = parent
        return parent, SIDES[parent.inputs[1] is node]

    def _counted_by(self, table: Table) -> CountedBy | None:
        if not isinstance(self._parents.get(table), Join):
            return None
        join, side = self._join_above(table)
        return CountedBy(self._joiners[join].tag, side, join.keys[side])

    def _is_own(self, table: Table, transfer: KeyTransfer) -> bool:
        """Whether a filter drops only rows that the table's own join would leave unmatched."""
        join, side = self._join_above(table)
        pairs = zip(join.keys[side], join.keys[side.other], strict=True)
        return (transfer.column, transfer.source) in pairs and join.inputs[
            side.other
        ] is self._tables[transfer.source]

    def _count_skipped_files(self, table: Table) -> None:
        source = table.source
        if not (self._joiners and isinstance(source, Files) and source.before_pruning):
            return
        join, side = self._join_above(table)
        numbers: Sequence[int] = range(len(source.fragments))
        if isinstance(join.strategy, Merge):  # It counts the files that it skips itself.
            numbers = [found.number for found in join.strategy.partitions.key_ranges[side]]
        files = frozenset().union(*(source.before_pruning[i] for i in numbers))
        (reader, inputs), graph = self._file_reader(table, []), self._graphs[join]
        count = partial(
            reader.count_skipped,
            self._joiners[join].tag,
            files,
            [source.fragments[i] for i in numbers],
        )
        # The last output can do it, unless that would keep a build side in memory for longer.
        if not inputs or all(join.is_fused for join in self._joiners):
            self._count_tasks.append(Task(None, count, *inputs))
        else:
            self._count_tasks.append(
                graph.add(graph.task(f"count-skipped-{side}", 0, count, *inputs))
            )


def _piece(columns: Sequence[ColumnId], batch: Batch, index: int, count: int) -> Rows:
    return Rows.of(
        columns, batch.slice(len(batch) * index // count, len(batch) * (index + 1) // count)
    )


def _bitmap_of(matched: dict[str, list[MatchedBitmap]], join_id: str) -> MatchedBitmap:
    return MatchedBitmap.union(matched[join_id])
