"""The broadcast join of frames, which is a step in the tasks of its probe side.

``runtime.broadcast`` describes the strategy, and gathers the build side.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from djoin.compat.tasks import GraphNode, Task, TaskRef
from djoin.errors import InputError
from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.input import BatchInput
from djoin.frame.operators.base import Description, Distribution, Operator, Properties, Requirement
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.joins.base import JoinExec, settle
from djoin.frame.operators.joins.build import BatchBuilder, Built, SpillingBuilder
from djoin.frame.operators.joins.probe import ProbeStep
from djoin.frame.operators.joins.spilled import SpilledRows
from djoin.frame.operators.stream import Stream
from djoin.frame.strategies.hash_routing import BatchRouter
from djoin.frame.strategies.shuffle import Splitter
from djoin.graph import after
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.messages import Message, Option, Phrase
from djoin.observe.marks import MOST_RECORDED_BYTES
from djoin.observe.metrics import JoinTag, count_for, stage
from djoin.plan.spec import RIGHT, ByValues, Equi, NestedLoop, Side
from djoin.plan.strategies import Broadcast, Shuffle, output_count
from djoin.runtime.uniqueness import with_unique_keys
from djoin.shuffle.exchange.shards import ReceivedShards


@dataclass(frozen=True, eq=False, kw_only=True)
class BroadcastJoinExec(JoinExec):
    """A probe of a side that every worker has whole, and that may take ``build_bytes``."""

    build_bytes: int

    @property
    def strategy(self) -> Broadcast:
        assert isinstance(self.choice.strategy, Broadcast)
        return self.choice.strategy

    @property
    def probe_side(self) -> Side:
        return self.strategy.side.other

    @property
    def is_fused(self) -> bool:
        """Whether later steps run in the same tasks. They can't if something must follow it."""
        has_check = self.defers or self.has_untyped_keys or self._checks_probe_keys
        return not (has_check or self._needs_matched_rows)

    @property
    def _needs_matched_rows(self) -> bool:
        return self.spec.needs_matches_of(self.strategy.side)

    @property
    def _checks_probe_keys(self) -> bool:
        return self.spec.unique[self.probe_side] and isinstance(self.spec.match, ByValues)

    @property
    def properties(self) -> Properties:
        sides = [side.properties for side in self.sides]
        probed = sides[self.probe_side]
        return Properties(
            output_count(self.spec, self.strategy, [side.partitions for side in sides]),
            hashed_by=probed.hashed_by if self.is_fused else (),
            build_bytes=probed.build_bytes + self.build_bytes,
        )

    def requirements(self) -> Sequence[Requirement]:
        return [Requirement([self.strategy.side], Replicated(self))]

    def streamed_input(self) -> int | None:
        return self.probe_side if self.is_fused else None

    def describe(self) -> Description:
        return self.described(f" the {self.strategy.side} side", ["fused"] if self.is_fused else [])

    def read_twice(self, side: Side) -> Collection[int]:
        if side == self.probe_side and (self.has_untyped_keys or self._checks_probe_keys):
            return range(self.sides[side].properties.partitions * self.strategy.pieces)
        return super().read_twice(side)

    def side_batches(self, tasks: TaskBuilder, side: Side) -> BatchInput:
        if side != self.probe_side or self.strategy.pieces == 1:
            return super().side_batches(tasks, side)
        is_repeatable = self.sides[side].properties.is_repeatable
        return self._in_pieces(tasks).as_input(self.template.schemas[side], is_repeatable)

    def _in_pieces(self, tasks: TaskBuilder) -> Stream:
        """Return the probe side, cut as finely as the result's size needs."""
        rows, count = self.sides[self.probe_side], self.strategy.pieces
        if count == 1:
            return rows.stream(tasks)
        graph, batches = self.graph(tasks), enumerate(rows.stream(tasks).batches(rows.columns))
        refs = [graph.add(graph.task("whole", i, after, batch)) for i, batch in batches]
        return Stream.of(
            rows.columns, [Task(None, _piece, ref, i, count) for ref in refs for i in range(count)]
        )

    def stream_of_side(self, tasks: TaskBuilder, side: Side) -> Stream:
        if self.read_twice(side):
            columns: Any = self.template.schemas[side].fields
            return Stream.of(columns, self.input(tasks, side).batches())
        return self._in_pieces(tasks) if side == self.probe_side else self.sides[side].stream(tasks)

    def stream(self, tasks: TaskBuilder) -> Stream:
        side, graph, joiner = self.probe_side, self.graph(tasks), self.joiner(tasks)
        stream = self.stream_of_side(tasks, side)
        (build,) = tasks.values(self.inputs[side.other])
        step = self._probe_step(tasks, len(stream.sources))
        deferred: list[TaskRef] = []
        waiting: list[Callable[[TaskRef], object]] = []
        if self.defers or self._needs_matched_rows:
            waiting.append(deferred.append)
        if step.marks and not self._needs_matched_rows:
            waiting.append(partial(self._add_count, tasks))
        stream = replace(
            stream.then(step, build),
            last_join=joiner,
            is_probed=True,
            waiting=(*stream.waiting, *((graph, take) for take in waiting)),
        )
        if self.is_fused:
            return stream
        outputs = stream.batches(self.columns)
        if deferred:
            outputs = self._with_last_task(step, outputs, build, *deferred)
        if self._checks_probe_keys:
            outputs = self._with_unique_keys(tasks, outputs)
        return self.stream_of(tasks, outputs)

    def _probe_step(self, tasks: TaskBuilder, partitions: int) -> ProbeStep:
        spec, build = self.spec, self.sides[self.strategy.side]
        gives_no_rows = spec.is_semi_or_anti and spec.emits_alone(self.strategy.side)
        is_late = isinstance(spec.match, Equi | NestedLoop) and not (self.made or gives_no_rows)
        counts = tasks.counts and isinstance(spec.match, ByValues) and not self._needs_matched_rows
        counts &= not (self.template.tag.skips_left_rows and self.strategy.side == RIGHT)
        is_small = build.rows is not None and partitions * build.rows / 8 <= MOST_RECORDED_BYTES
        return ProbeStep(
            self.joiner(tasks),
            self.probe_side,
            gathers=None if is_late else self.joined_rows(),
            moved=self.moved,
            is_repeatable=build.properties.is_repeatable,
            marks=self._needs_matched_rows or (counts and not is_small),
            recording_tasks=partitions if counts and is_small else 0,
        )

    def _add_count(self, tasks: TaskBuilder, deferred: TaskRef) -> None:
        graph, tag = self.graph(tasks), self.joiner(tasks).tag
        task = graph.task("count", 0, _count_matched, tag, self.strategy.side, deferred)
        tasks.add_counting(graph.add(task))

    def _with_last_task(
        self, step: ProbeStep, outputs: list[GraphNode], build: GraphNode, deferred: TaskRef
    ) -> list[GraphNode]:
        """Return the partitions, of which the last waits for what every probe deferred."""
        end = _LastTask(step, len(outputs), self._needs_matched_rows, self.defers).run
        if not self.spec.adds_partition_for(self.strategy.side):
            return [*outputs[:-1], Task(None, end, build, deferred, outputs[-1])]
        return [*([] if self.spec.is_semi_or_anti else outputs), Task(None, end, build, deferred)]

    def _with_unique_keys(self, tasks: TaskBuilder, outputs: list[GraphNode]) -> list[GraphNode]:
        side, graph, joiner = self.probe_side, self.graph(tasks), self.joiner(tasks)
        keys, transport = self.input(tasks, side).keys_only(), self.choice.transport

        def split_keys(shuffle: Shuffle, plan: GraphNode) -> list[Task]:
            return Splitter(BatchRouter.of(joiner, shuffle), transport).tasks(
                graph, side, keys, plan
            )

        return with_unique_keys(
            graph, outputs, joiner, side, len(keys), split_keys, transport, _batches
        )


@dataclass(frozen=True)
class Replicated(Distribution):
    """All of a broadcast join's build side as one value, which Dask copies to each worker."""

    join: BroadcastJoinExec

    def partitions(self) -> int:
        return 1

    def add_exchange(self, tasks: TaskBuilder, inputs: Sequence[Operator]) -> list[GraphNode]:
        join, side = self.join, self.join.strategy.side
        joiner, graph = join.joiner(tasks), join.graph(tasks)
        if not join.spec.may_spill_broadcast:
            return [BatchBuilder(joiner, side).add_build(graph, join.input(tasks, side).batches())]
        rows = join.stream_of_side(tasks, side)
        count = sum(isinstance(x, BroadcastJoinExec) for x in tasks.operators)
        stats = join.choice.stats[side]
        planned = stats.build_weight(join.spec.match)
        most = None if stats.is_guess else stats.max_bytes
        builder = SpillingBuilder(joiner, side, len(rows.sources), count, planned, most)
        return [builder.add_build(graph, rows)]


@dataclass(frozen=True)
class _LastTask:
    """The end of the last partition. ``index`` is the number of the partitions that probe."""

    step: ProbeStep
    index: int
    needs_matched_rows: bool
    defers: bool

    def run(self, build: Built, deferred: Deferred, probed: Batch | None = None) -> Batch:
        """Return the last probe's rows if it is given those, and build rows that come out alone."""
        joiner, side = self.step.joiner, self.step.side.other
        if self.needs_matched_rows:
            matched = deferred.matched[joiner.tag.id]
            if matched.checksum != self.step.checksum(build):
                raise _reordered_error(side)
            name, index = ("join", self.index) if probed is None else ("settle", 0)
            with stage(joiner.tag, name, index) as metrics:
                for rows, mask in _with_masks(build, matched.mask()):
                    joiner.count_matched(side, rows, mask, metrics)
                if joiner.spec.emits_alone(side):
                    lone = (joiner.lone_rows(side, *x) for x in _with_masks(build, matched.mask()))
                    rest = joiner.output.partition(lone, metrics)
                    probed = rest if probed is None else Batch.concat([probed, rest])
            deferred = Deferred.merge([deferred, *metrics.deferred])
        assert probed is not None
        return settle(joiner, probed, deferred) if self.defers else probed


def _with_masks(build: Built, mask: Array) -> Iterator[tuple[Batch, Array]]:
    """Give a build side's rows a batch at a time, each with its part of a mask of them all."""
    for rows in build.batches() if isinstance(build, SpilledRows) else [build.rows]:
        yield rows, mask[: len(rows)]
        mask = mask[len(rows) :]


def _reordered_error(side: Side) -> InputError:
    cause = (
        f"The {side} side was computed again, after a lost worker, and gave its rows in another "
        "order."
    )
    shuffle = Phrase("use {}", Option("strategy", "shuffle"))
    return InputError(Message(cause, "run the join again", shuffle))


def _count_matched(tag: JoinTag, side: Side, deferred: Deferred) -> None:
    """Count a build side's matched and unmatched rows, unless a rerun has renumbered them."""
    bitmap = deferred.matched[tag.id]
    if bitmap.checksum is not None:
        matched = int(bitmap.mask().sum())
        count_for(tag, {f"{side}_matched": matched, f"{side}_unmatched": bitmap.length - matched})


def _batches(received: ReceivedShards) -> list[Batch]:
    return [batch for _, batch in received]


def _piece(batch: Batch, index: int, count: int) -> Batch:
    return batch.slice(len(batch) * index // count, len(batch) * (index + 1) // count)
