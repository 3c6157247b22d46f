"""The tasks of a diagnosis: count each input partition's keys, and compare the sides' counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.frame.diagnose.findings import ALL, NUMBERS, SEVERAL, SHOWN, Findings
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.printed import widened_as_printed
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import buckets
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.domains import Domain, domain_of, key_type, kind_of_type
from djoin.kernels.keys.encoding import KeyEncoder, kinds_in
from djoin.kernels.keys.near_miss import (
    IGNORABLE,
    Relaxation,
    as_numbers,
    as_text,
    ignoring,
    loosest,
    relaxed,
)
from djoin.kernels.keys.normalized_keys import decoded
from djoin.plan.float_keys import widened_keys
from djoin.plan.spec import LEFT, RIGHT, SIDES, JoinSpec, Side
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.rerun_check import require_same_keys

_NULLS = 2  # A side's keys go in the channel of its number, and its count of nulls this far on.


@dataclass(frozen=True)
class KeyCounter:
    """The two steps of a diagnosis, on either side of a shuffle into ``count`` partitions.

    ``names`` describe each pair of key columns, for errors.
    """

    schemas: Sequence[BatchSchema]
    names: Sequence[tuple[str, str]]
    count: int
    ignore: Sequence[str]

    def _kinds(self, column: int) -> list[str | None]:
        return [kind_of_type(key_type(shape.dtypes[column])) for shape in self.schemas]

    def _may_be_text(self, column: int) -> bool:
        """Whether a key column may hold text, and so have near misses."""
        return not {None, "text"}.isdisjoint(self._kinds(column))

    def _distinct(self, side: Side, keys: Batch, rows: Array | None) -> tuple[Batch, Array]:
        """Return each key that isn't null once, and its row count. ``rows`` weighs the keys."""
        types = map(key_type, self.schemas[side].dtypes)
        domains = [domain_of(t, t, names) for t, names in zip(types, self.names, strict=True)]
        table = HashTable(KeyEncoder(domains).learn(keys)[0])
        firsts, counts = table.distinct()
        if rows is not None and len(firsts):
            counts = np.add.reduceat(rows[table.by_group()], np.cumsum(counts) - counts)
        return keys.take(firsts), counts

    def _widened(self, side: Side, keys: Batch) -> Batch:
        """Return the keys with each float32 that meets a decimal as a join compares it."""
        types = [list(map(key_type, schema.dtypes)) for schema in self.schemas]
        widened = widened_keys(JoinSpec("inner"), types)[side]
        columns = enumerate(keys.columns)
        return Batch(
            [widened_as_printed(decoded(c)) if i in widened else c for i, c in columns], len(keys)
        )

    def _relaxed(self, keys: Batch, relax: Relaxation) -> Batch:
        columns = enumerate(keys.columns)
        return Batch(
            [relax(as_text(c)) if self._may_be_text(i) else c for i, c in columns], len(keys)
        )

    def split(self, side: Side, index: int, batch: Batch) -> list[Block]:
        """Count a partition's keys, and split them so that near misses also meet."""
        require_same_keys(batch.columns)
        if self.ignore:
            batch = Batch([ignoring(self.ignore, column) for column in batch.columns], len(batch))
        keys, rows = self._distinct(side, batch, None)
        counted = Batch([*keys.columns, pa.array(rows)], len(keys))
        placed_by = self._relaxed(self._widened(side, keys), loosest)
        ids = buckets(placed_by.columns, self.count) + side * self.count
        nulls = Batch([pa.array([len(batch) - int(rows.sum())])], 1)
        home = (_NULLS + side) * self.count + index % self.count
        return [*Block.split(counted, ids, self.count), *Block.split(nulls, home, self.count)]

    def compare(self, index: int, received: ReceivedShards) -> Findings:
        """Match both sides' keys of one partition, and say what they show."""
        found = Findings()
        keys, rows = [], []
        for side in SIDES:
            found.counts[side, "nulls"] = sum(
                sum(nulls.columns[0].to_pylist()) for _, nulls in received.of(_NULLS + side)
            )
            parts = [batch for _, batch in received.of(side)]
            whole = self.schemas[side].concat(
                [part.first_columns(len(self.names)) for part in parts]
            )
            weights = np.concatenate([np.arange(0), *(p.columns[-1].to_numpy() for p in parts)])
            distinct, counts = self._distinct(side, whole, weights)
            keys.append(distinct)
            rows.append(counts)
        partners = [self._partners(keys, side, None) for side in SIDES]
        for side in SIDES:
            self._describe(found, side, keys[side], rows[side], partners[side] < 0)
            for condition, own, theirs in self._near_misses(keys, side, partners[side] < 0):
                found.counts[side, condition] = int(rows[side][own].sum())
                found.samples[side, condition] = [
                    (
                        int(rows[side][own[i]]),
                        (_key(keys[side], own[i]), _key(keys[side.other], theirs[i])),
                    )
                    for i in _largest(rows[side][own])
                ]
        met = np.flatnonzero(partners[LEFT] >= 0)
        ours, theirs = rows[LEFT][met], rows[RIGHT][partners[LEFT][met]]
        found.counts[LEFT, "pairs"] = int(ours @ theirs)
        found.samples[LEFT, "pairs"] = [
            (int(ours[i] * theirs[i]), (_key(keys[LEFT], met[i]), int(ours[i]), int(theirs[i])))
            for i in _largest(ours * theirs)
        ]
        return found

    def _partners(self, keys: Sequence[Batch], side: Side, relax: Relaxation | None) -> Array:
        """Return for each of a side's keys the number of an equal one of the other's, or -1."""
        domains = []
        for column, names in enumerate(self.names):
            kinds = self._kinds(column)
            if relax is not None and self._may_be_text(column):
                domains.append(Domain("text", "text", names))
            elif None in kinds:
                domains.append(Domain("object", None, names))
            elif kinds[LEFT] != kinds[RIGHT]:
                return np.full(len(keys[side]), -1)
            else:
                left, right = (key_type(shape.dtypes[column]) for shape in self.schemas)
                domains.append(domain_of(left, right, names))
        keys = [self._widened(s, keys[s]) for s in SIDES]
        keys = keys if relax is None else [self._relaxed(batch, relax) for batch in keys]
        encoder = KeyEncoder(domains)
        table = HashTable(encoder.learn(keys[side.other])[0])
        at = table.probe(encoder.encode(keys[side])).start
        return np.append(table.by_group(), -1)[at]

    def _describe(
        self, found: Findings, side: Side, keys: Batch, rows: Array, unmatched: Array
    ) -> None:
        found.counts[side, "rows"], found.counts[side, "distinct keys"] = int(rows.sum()), len(keys)
        for name, mask in (("repeated", rows > 1), ("unmatched", unmatched)):
            own = np.flatnonzero(mask)
            found.counts[side, name], found.counts[side, f"{name} keys"] = (
                int(rows[own].sum()),
                len(own),
            )
            found.samples[side, name] = [
                (int(rows[i]), _key(keys, i)) for i in own[_largest(rows[own])]
            ]
        for i, column in enumerate(keys.columns if len(keys) else ()):
            kind = self._kinds(i)[side]
            found.kinds |= {(side, i, k) for k in ([kind] if kind else kinds_in(column))}

    def _near_misses(
        self, keys: Sequence[Batch], side: Side, unmatched: Array
    ) -> Iterator[tuple[str, Array, Array]]:
        """Give each relaxation, the unmatched keys that it would match, and their partners."""
        if not any(map(self._may_be_text, range(len(self.names)))) or not unmatched.any():
            return
        rows, keys = np.flatnonzero(unmatched), list(keys)
        keys[side] = keys[side].take(rows)
        any_way = self._partners(keys, side, loosest)
        near = np.flatnonzero(any_way >= 0)
        if not len(near):
            return
        rows, any_way, keys[side] = rows[near], any_way[near], keys[side].take(near)
        left_over = np.ones(len(rows), bool)
        renamed = self._partners(keys, side, as_text) < 0  # Else two numbers merely print alike.
        for word in (*IGNORABLE, NUMBERS):
            relax = as_numbers if word == NUMBERS else partial(relaxed, (*self.ignore, word))
            partners = self._partners(keys, side, relax)
            # Reading text as numbers also drops zeros and spaces, which have their own hints.
            hits = (partners >= 0) & (left_over if word == NUMBERS else renamed)
            left_over &= ~hits
            yield word, rows[hits], partners[hits]
        yield SEVERAL, rows[left_over], any_way[left_over]
        partners = self._partners(keys, side, partial(relaxed, IGNORABLE))
        hits = (partners >= 0) & renamed
        yield ALL, rows[hits], partners[hits]


def _largest(values: Array) -> Array:
    return np.argsort(-values, kind="stable")[:SHOWN]


def _key(keys: Batch, row: int) -> Any:
    key = keys.key(int(row), len(keys.columns))
    return key[0] if len(key) == 1 else key
