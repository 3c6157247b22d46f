"""The router of a frame shuffle on equal keys: the hot-key protocol's operations on batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from djoin.compat.tasks import GraphNode
from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.hash_index import HashIndex
from djoin.frame.exec.input import BatchInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.strategies.shuffle import PlainRows
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import key_hashes, subpartition_ids
from djoin.kernels.keys.domains import key_type
from djoin.kernels.keys.encoding import KeyEncoder
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.sampling import SamplePlan
from djoin.plan.spec import SIDES, Side, by_side
from djoin.plan.strategies import Shuffle
from djoin.runtime.build_side import BuildSide
from djoin.shuffle.hot_keys import HashRouter
from djoin.shuffle.rerun_check import KeyChecksum
from djoin.shuffle.routing import Role, ShufflePlan
from djoin.shuffle.sampling import KeySketch, SkewSampler


@dataclass(frozen=True)
class BatchRouter(HashRouter[Batch]):
    """The router of batches by the hash of their keys."""

    joiner: FrameJoiner

    @staticmethod
    def of(joiner: FrameJoiner, strategy: Shuffle) -> "BatchRouter":
        return BatchRouter(joiner.tag, joiner.spec, joiner.resources, strategy, joiner)

    def plan(self, graph: Graph, inputs: Sequence[BatchInput]) -> GraphNode:
        # The join task checks what object keys are, so no filter may hide any from it.
        typed = all(key_type(t) is not None for x in inputs for t in x.schema.keys_only().dtypes)
        sample = SamplePlan(self.spec, self.strategy, list(map(len, inputs)), may_filter=typed)
        if not sample.is_needed:
            return self.unsampled_plan()
        sampler, sketches = SkewSampler(sample, self.resources), []
        for side in SIDES:
            rows = inputs[side] if sample.may_broadcast(side) else inputs[side].keys_only()
            tasks = [
                graph.task(f"sample-{side}", i, self._sketch, sampler, side, i, rows.batch(i))
                for i in sample.partitions(side)
            ]
            sketches.append(list(map(graph.add, tasks)))
        return self.sampled_plan(graph, sampler, sketches)

    def _sketch(self, sampler: SkewSampler, side: Side, index: int, batch: Batch) -> KeySketch:
        with stage(self.tag, f"sample-{side}", index) as metrics:
            metrics.rows_in = len(batch)
            unread = len(self.joiner.schemas[side].fields) - len(batch.columns)
            nbytes = batch.nbytes + 8 * unread * len(batch)
            return sampler.sketch(side, index, *self.matchable_keys(batch), nbytes, batch)

    def broadcasts(self, plan: ShufflePlan) -> bool:
        return plan.tiny is not None

    def split_again(self, rows: PlainRows, count: int) -> Iterator[tuple[Side, int, Batch]]:
        for side, batch in rows:
            ids = subpartition_ids(self.hashes(batch)[0], count)
            yield from ((side, number, part) for number, part in batch.split(ids, count).items())

    def hashes(self, rows: Batch) -> tuple[Array, Array | None]:
        return key_hashes(self.joiner.keys_of(rows).columns)

    def normalized_keys(self, rows: Batch) -> Array | None:
        forms = [domain.form for domain in self.joiner.domains]
        if self.spec.nulls_equal or forms not in (["integer"], ["float"], ["ticks"]):
            return None
        return KeyEncoder(self.joiner.domains).encode(self.joiner.keys_of(rows)).values

    def partition_ids(self, rows: Batch) -> Array:
        return self.strategy.partitioner._partition_ids(self.joiner.keys_of(rows))

    def take(self, rows: Batch, numbers: Array) -> Batch:
        return rows.take(numbers)

    def add_keys(self, rows: Batch, checksum: KeyChecksum) -> None:
        checksum.add(self.joiner.keys_of(rows).columns)

    def witnesses(self, rows: Batch, numbers: Array) -> Batch:
        keys = self.joiner.keys_of(rows).take(numbers)
        firsts, counts = HashIndex(keys, self.joiner.encoder()).table.distinct()
        return Batch([*keys.take(firsts).columns, pa.array(counts)], len(firsts))

    def build(self, side: Side, parts: Sequence[Batch]) -> BuildSide[Batch]:
        return self.joiner.build(side, parts)

    def probe_tiny(
        self, side: Side, build: BuildSide[Batch], partition: Iterable[Batch], metrics: StageMetrics
    ) -> Iterator[tuple[Role, Batch]]:
        joiner = self.joiner
        for batch in partition:
            matches = joiner.probe(side, batch, build, metrics)
            batches = by_side(side, batch, build.rows)
            yield Role.JOINED, joiner.probed_rows(batches, side.other, matches)
            if self.spec.has_condition:
                yield Role.WITNESS, batch.take(matches.probe_witnesses())
            else:
                matched = np.flatnonzero(matches.build_matched())
                yield Role.WITNESS, joiner.keys_of(build.rows).take(matched)

    def pass_on(self, joined: Sequence[Batch], metrics: StageMetrics) -> Iterable[Batch]:
        return joined

    def probe_copies(
        self,
        side: Side,
        probes: Sequence[Batch],
        copies: Sequence[Batch],
        totals: Sequence[Batch],
        metrics: StageMetrics,
    ) -> Iterator[Batch]:
        joiner = self.joiner
        build, batch = joiner.build(side.other, copies), Batch.concat(probes)
        matches = joiner.probe(side, batch, build, metrics)
        batches = by_side(side, batch, build.rows)
        if self.spec.has_condition:
            witnesses = batch.take(matches.probe_witnesses())
            metrics.deferred.append(Deferred(witnesses=[(side, witnesses)]))
        counted = Batch.concat(totals) if totals else None
        yield joiner.probed_rows(batches, side.other, matches, counted)

    def emit_lone(
        self, side: Side, lone: Sequence[Batch], witnesses: Sequence[Batch], metrics: StageMetrics
    ) -> Iterator[Batch]:
        joiner, batch = self.joiner, Batch.concat(lone)
        joiner.check_unique(side, [batch])
        if self.spec.has_condition and not witnesses:  # A hot key's are still being found.
            metrics.deferred.append(Deferred(rows=[(side, batch)]))
        else:
            theirs = joiner.schemas[side.other].keys_only().concat(witnesses)
            yield joiner.lone_by_witnesses(side, batch, theirs, metrics)
