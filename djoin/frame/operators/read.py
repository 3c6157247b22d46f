"""The operators that read a table, with the predicates and key filters that were pushed to it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from djoin.compat.expr import partition_key
from djoin.compat.tasks import GraphNode, List, Task, TaskRef
from djoin.frame.exec.file_reading import FileReader, ReadRestStep
from djoin.frame.exec.input import BatchInput
from djoin.frame.exec.key_filters import (
    Charge,
    KeyFilter,
    KeyFilterStep,
    KeyPart,
    KeysKnownStep,
    TransferredKeys,
)
from djoin.frame.exec.measured import measured, measured_step
from djoin.frame.exec.rows import Rows
from djoin.frame.operators.base import (
    Description,
    Operator,
    Properties,
    Requirement,
    RowOperator,
)
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.exchange import ExchangeExec
from djoin.frame.operators.filter import filter_step, filter_step_outline
from djoin.frame.operators.joins.base import JoinExec
from djoin.frame.operators.joins.broadcast import BroadcastJoinExec, Replicated
from djoin.frame.operators.project import FusedExec
from djoin.frame.operators.stream import Stream
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch
from djoin.observe.outline import OutlineStep
from djoin.plan.describe import counted
from djoin.plan.explain import fallback_text
from djoin.plan.logical import ColumnId, KeyTransfer, Predicate
from djoin.plan.rules.predicate_transfer import most_keys
from djoin.plan.scalar.expressions import columns_of
from djoin.plan.spec import SIDES, Field, Side
from djoin.plan.strategies import Merge
from djoin.storage.source import Fragment


@dataclass(frozen=True, eq=False, kw_only=True)
class ReadExec(RowOperator):
    """The base of a read. The fields are as in the logical plan's ``Table``.

    ``transfers`` gives each one's source table. ``stored_rows`` are expected before any filter, and
    ``passed_rows`` after the predicates. ``time_range`` is like ``transfers``, but only prunes.
    """

    inputs: tuple[Operator, ...] = ()
    label: str
    fields: Mapping[ColumnId, Field]
    partitions: Sequence[int]
    predicates: Sequence[Predicate]
    transfers: Mapping[KeyTransfer, str]
    stored_rows: int | None
    passed_rows: int | None
    time_range: Mapping[KeyTransfer, str] = field(default_factory=dict)
    is_repeatable: bool = True
    skipped_files: int = 0

    @property
    def properties(self) -> Properties:
        return Properties(len(self.partitions), is_repeatable=self.is_repeatable)

    def requirements(self) -> Sequence[Requirement]:
        return ()

    def columns_read(self, wanted: Iterable[ColumnId]) -> list[ColumnId]:
        """Return the columns to read in order to give these: also those that its filters test."""
        tested = columns_of(predicate.expression for predicate in self.predicates)
        return sorted({*wanted, *tested, *(transfer.column for transfer in self.transfers)})

    @abstractmethod
    def stored(self, tasks: TaskBuilder, schema: BatchSchema) -> BatchInput:
        """Return the table's partitions before any filter."""

    @abstractmethod
    def _unfiltered(
        self,
        tasks: TaskBuilder,
        columns: Sequence[ColumnId],
        late: Collection[ColumnId],
        counts: bool,
    ) -> Stream:
        """Return the stream before any filter. It may leave the ``late`` columns unread."""

    def batches(self, tasks: TaskBuilder, schema: BatchSchema) -> BatchInput:
        is_whole = not (self.predicates or self.transfers)
        return self.stored(tasks, schema) if is_whole else super().batches(tasks, schema)

    def stream(self, tasks: TaskBuilder) -> Stream:
        return self._filtered(tasks, self.columns, counts=True)

    def _filtered(self, tasks: TaskBuilder, wanted: Collection[ColumnId], counts: bool) -> Stream:
        """Return the rows that pass the filters. ``counts`` is false for a second read."""
        columns = self.columns_read(wanted)
        filters = self._key_filters(tasks, counts)
        charges = (x.charge for x, _ in filters if x.charge)
        late = set(columns).difference(self.columns_read(k for x in charges for k in x.keys))
        late = late if self.predicates or self.transfers else set()
        stream = self._unfiltered(tasks, columns, late, counts)
        if self.predicates:
            keep, sets = filter_step(tasks, self.predicates)
            meter = tasks.meter(f"filter-{self.step}", counts)
            stream = stream.then(measured_step(meter, keep), *sets)
        if filters:
            steps, inputs = zip(*filters, strict=True)
            stream = stream.then(KeyFilterStep(steps), *inputs)
        if late:
            meter = tasks.meter(self.step, counts_rows=False)
            stream = stream.then(measured_step(meter, ReadRestStep(wanted)))
        return stream

    def _join_above(self, tasks: TaskBuilder) -> tuple[JoinExec, Side] | None:
        """Return the join that takes these rows before anything moves them, and as which side."""
        side: Operator = self
        while isinstance(parent := tasks.parents.get(side), FusedExec):
            side = parent
        parent = tasks.parents.get(parent) if isinstance(parent, ExchangeExec) else parent
        return (parent, SIDES[parent.sides[1] is side]) if isinstance(parent, JoinExec) else None

    def _key_filters(self, tasks: TaskBuilder, counts: bool) -> list[tuple[KeyFilter, GraphNode]]:
        """Return each transfer's filter and its input. ``counts`` is false for a second read."""
        found = []
        for transfer in self.transfers:
            key_filter, summary = _key_filter(tasks, transfer, self._step_of(transfer))
            if counts and (meter := tasks.meter(self._step_of(transfer))):
                join, side = self._charged_join(tasks, transfer)
                # To count all null keys, a tracked plan reads the join's other keys early.
                at_hand = self.fields if tasks.counts else self.columns_read(())
                keys = [x for x in join.keys[side] if x in at_hand] or [transfer.column]
                charge = Charge(meter, join.joiner(tasks).tag, side, keys)
                key_filter = replace(key_filter, charge=charge)
            found.append((key_filter, summary))
        return found

    def _step_of(self, transfer: KeyTransfer) -> str:
        return f"keys-{list(self.transfers).index(transfer)}-{self.step}"

    def _charged_join(self, tasks: TaskBuilder, transfer: KeyTransfer) -> tuple[JoinExec, Side]:
        """Return the join in which these rows would meet a transfer's source, and as which side."""
        ours, theirs = (_up_from(tasks, x) for x in (self, _source_of(tasks, transfer)))
        join = next(x for x in ours if x in theirs and isinstance(x, JoinExec))
        return join, SIDES[join.sides[1] in ours]

    def outline(self, tasks: TaskBuilder) -> Sequence[OutlineStep]:
        early = [
            OutlineStep(
                self._step_of(transfer),
                f"filter {transfer.column} by the keys of {table}",
                kind="early filter",
                join=self._charged_join(tasks, transfer)[0].tag,
            )
            for transfer, table in self.transfers.items()
        ]
        first = [x._replace(estimate=self.rows) for x in early[:1]]
        return [*first, *early[1:], *self.describe().steps]

    def describe(self) -> Description:
        skips = f", skips {counted(self.skipped_files, 'file')}" if self.skipped_files else ""
        ranges = [f"skip the files that no window of {x} reaches" for x in self.time_range.values()]
        title, hints = f"read {self.label}{skips}", [f"Tasks {text}." for text in ranges]
        steps = [OutlineStep(self.step, title, self.stored_rows, notes=hints)]
        if self.predicates:
            steps.append(
                filter_step_outline(f"filter-{self.step}", self.predicates, self.passed_rows)
            )
        notes = [*ranges, *(f"filter {predicate}" for predicate in self.predicates)]
        notes += [f"filter {x.column} by {x.source} of {own}" for x, own in self.transfers.items()]
        size = f"{counted(self.properties.partitions, 'partition')}{skips}, {self.rows_text()}"
        return Description(f"read {self.label}: {size}", notes, steps[::-1], notable=bool(notes))


def _broadcast_of(tasks: TaskBuilder, table: ReadExec) -> Replicated | None:
    """Return the distribution that makes a build side of a table as it is read, if any does."""
    parent = tasks.parents.get(table)
    found = parent.distribution if isinstance(parent, ExchangeExec) else None
    return found if isinstance(found, Replicated) else None


def _up_from(tasks: TaskBuilder, operator: Operator) -> list[Operator]:
    """Return an operator and all above it, the nearest first."""
    parent = tasks.parents.get(operator)
    return [operator, *(_up_from(tasks, parent) if parent else ())]


def _source_of(tasks: TaskBuilder, transfer: KeyTransfer) -> ReadExec:
    reads = (x for x in tasks.operators if isinstance(x, ReadExec))
    return next(x for x in reads if transfer.source in x.fields)


def _key_filter(
    tasks: TaskBuilder, transfer: KeyTransfer, step: str = ""
) -> tuple[KeyFilter, GraphNode]:
    """Return a transfer's filter and its input: a build side if one has the keys anyway."""
    source, table = transfer.source, _source_of(tasks, transfer)
    if build := _broadcast_of(tasks, table):
        fields = build.join.template.schemas[build.join.strategy.side].fields
        return KeyFilter(transfer, fields.index(source)), tasks.values(tasks.parents[table])[0]

    def add_summary() -> GraphNode:
        graph, joins = tasks.new_part(step), (x for x in tasks.operators if isinstance(x, JoinExec))
        most = 2 * min(most_keys(join.template.resources) for join in joins)
        summarise = partial(KeyPart.of, transfer, most // table.properties.partitions)
        batches = table._filtered(tasks, [source], counts=False).batches([source])
        summaries = enumerate(Task(None, summarise, batch) for batch in batches)
        parts = graph.side_by_side(
            [graph.task("keys", i, KeyPart.remembered, x) for i, x in summaries]
        )
        return graph.add_broadcast(graph.task("key-filter", 0, TransferredKeys.of, List(*parts)))

    return KeyFilter(transfer), tasks.once(transfer.summarised, add_summary)


@dataclass(frozen=True, eq=False, kw_only=True)
class _HeldReadExec(ReadExec):
    """The base of a read of partitions that other tasks hold in memory."""

    def _unfiltered(
        self,
        tasks: TaskBuilder,
        columns: Sequence[ColumnId],
        late: Collection[ColumnId],
        counts: bool,
    ) -> Stream:
        schema = BatchSchema("", columns, [column.dtype for column in columns], 0)
        meter, batches = tasks.meter(self.step, counts), self.stored(tasks, schema).batches()
        return Stream([measured(meter, Rows.of, columns, batch) for batch in batches])


@dataclass(frozen=True, eq=False, kw_only=True)
class CommonReadExec(_HeldReadExec):
    """A read of a common table. Its input, which other reads share, gives batches of ``given``."""

    given: Sequence[Field]

    @property
    def properties(self) -> Properties:
        return Properties(self.inputs[0].properties.partitions)

    def stored(self, tasks: TaskBuilder, schema: BatchSchema) -> BatchInput:
        partitions = tasks.values(*self.inputs)

        def reader(wanted: BatchSchema, index: int) -> Task:
            positions = list(map(self.given.index, wanted.fields))
            return Task(None, Batch.select, partitions[index], positions)

        own = replace(schema, fields=_fields(self, schema.fields))
        return BatchInput(own, len(partitions), reader, is_repeatable=False, is_stored=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class DaskReadExec(_HeldReadExec):
    """A read of a frame that Dask computes, by its ``position`` among the pipeline's inputs."""

    position: int
    owner: str
    is_lenient: bool
    fallbacks: Sequence[tuple[str, str]]

    def describe(self) -> Description:
        found = super().describe()
        notes = [*found.notes, *(fallback_text(*fallback) for fallback in self.fallbacks)]
        return found._replace(notes=notes, notable=bool(notes))

    def outline(self, tasks: TaskBuilder) -> Sequence[OutlineStep]:
        *filters, read = super().outline(tasks)
        source, _ = partition_key(tasks.frames[self.position], 0)
        notes = [f"{fallback_text(*fallback)}." for fallback in self.fallbacks]
        return [*filters, read._replace(source=source, notes=notes)]

    def batches(self, tasks: TaskBuilder, schema: BatchSchema) -> BatchInput:
        if self._summaries(tasks):
            return self.stream(tasks).as_input(schema, self.is_repeatable)
        return super().batches(tasks, schema)

    def stream(self, tasks: TaskBuilder) -> Stream:
        stream = super().stream(tasks)
        for transfer, summary in self._summaries(tasks):
            stream = stream.then(KeysKnownStep(transfer), summary)
        return stream

    def _summaries(self, tasks: TaskBuilder) -> list[tuple[KeyTransfer, GraphNode]]:
        """Return the summaries of its keys for which a cluster reads it a second time."""
        joins = (x for x in tasks.operators if isinstance(x, JoinExec))
        is_on_cluster = any(x.template.resources.distributed for x in joins)
        if self.is_repeatable or not is_on_cluster or _broadcast_of(tasks, self):
            return []
        reads = (x for x in tasks.operators if isinstance(x, ReadExec))
        own = {x.summarised: x for read in reads for x in (*read.transfers, *read.time_range)}
        found = (_key_filter(tasks, x) for x in own.values() if x.source in self.columns)
        return [(x.transfer, summary) for x, summary in found]

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        """Return the pandas partitions as Dask gives them, before any filter."""
        return [TaskRef(partition_key(tasks.frames[self.position], i)) for i in self.partitions]

    def stored(self, tasks: TaskBuilder, schema: BatchSchema) -> BatchInput:
        partitions = self.values(tasks)

        def reader(wanted: BatchSchema, index: int) -> Task:
            return Task(None, wanted.batch, partitions[index])

        fields = _fields(self, schema.fields)
        own = replace(schema, owner=self.owner, fields=fields, is_lenient=self.is_lenient)
        return BatchInput(own, len(partitions), reader, self.is_repeatable, is_stored=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class FileReadExec(ReadExec):
    """A read of files, straight to Arrow, with a fragment for each of the source's partitions.

    If a filter may leave files unread, ``files`` has those of each fragment before any pruning.
    """

    fragments: Sequence[Fragment]
    files: Sequence[Collection[str]]

    def stored(self, tasks: TaskBuilder, schema: BatchSchema) -> BatchInput:
        meter = tasks.meter(self.step, counts_rows=False)  # A sample reads it too.
        files, inputs = self._reader(tasks, [], (), counts=False)
        self._count_skipped_files(tasks)

        def reader(wanted: BatchSchema, index: int) -> Task:
            fragment = self.fragments[self.partitions[index]]
            return measured(meter, files.batch, fragment, wanted.fields, wanted.dtypes, *inputs)

        own = replace(schema, fields=_fields(self, schema.fields))
        return BatchInput(own, len(self.partitions), reader, is_repeatable=True, is_stored=True)

    def _unfiltered(
        self,
        tasks: TaskBuilder,
        columns: Sequence[ColumnId],
        late: Collection[ColumnId],
        counts: bool,
    ) -> Stream:
        if counts:
            self._count_skipped_files(tasks)
        reader, inputs = self._reader(tasks, columns, late, counts)
        meter = tasks.meter(self.step, counts)
        return Stream(
            [measured(meter, reader.rows, self.fragments[i], *inputs) for i in self.partitions]
        )

    def _reader(
        self,
        tasks: TaskBuilder,
        columns: Sequence[ColumnId],
        late: Collection[ColumnId],
        counts: bool,
    ) -> tuple[FileReader, list[GraphNode]]:
        ranges = (_key_filter(tasks, x, self.step) for x in self.time_range)
        found = [*self._key_filters(tasks, counts), *ranges]
        filters = [(self.fields[x.transfer.column], x) for x, _ in found]
        fields = {column: self.fields[column] for column in columns}
        return FileReader(fields, filters, late), [ref for _, ref in found]

    def _count_skipped_files(self, tasks: TaskBuilder) -> None:
        if not (tasks.counts and self.files) or (found := self._join_above(tasks)) is None:
            return
        (join, side), (reader, inputs) = found, self._reader(tasks, [], (), counts=False)
        numbers: Sequence[int] = range(len(self.fragments))
        if isinstance(strategy := join.choice.strategy, Merge):  # It counts those that it skips.
            numbers = [key_range.number for key_range in strategy.partitions.key_ranges[side]]
        files = frozenset().union(*(self.files[i] for i in numbers))
        fragments, graph = [self.fragments[i] for i in numbers], join.graph(tasks)
        count = partial(reader.count_skipped, join.joiner(tasks).tag, files, fragments)
        task = graph.task(f"count-skipped-{side}", 0, count, *inputs)
        # The last output can do it, unless that would keep a build side in memory for longer.
        joins = [x for x in tasks.operators if isinstance(x, JoinExec)]
        is_one_stream = all(isinstance(x, BroadcastJoinExec) and x.is_fused for x in joins)
        tasks.add_counting(task if is_one_stream or not inputs else graph.add(task))


def _fields(read: ReadExec, columns: Sequence[Any]) -> list[Field]:
    return [read.fields[column] for column in columns]
