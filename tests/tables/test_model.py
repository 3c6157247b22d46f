"""After each of some random appends, batches, upserts and compactions, a table equals a dict."""

import random
from collections import Counter

import dask
import pandas as pd
import pytest

import djoin
from tests.support import cut, in_turns
from tests.tables.support import LAYOUTS, files_of, stored, table_of

pytestmark = pytest.mark.slow

DTYPES = {"k": "int64", "v": "int32", "at": "int64", "note": "str", "more": "Float64", "gone": bool}


class Model:
    """A table, and the rows that it should have, by key."""

    def __init__(self, seed, folder, layout):
        self.rng, self.layout, self.columns = random.Random(seed), layout, ["k", "v", "at", "note"]
        self.rows, self.batches, self.fresh = {}, {}, iter(range(10, 10**6))
        self.rows = {k: self.row(k, self.columns) for k in range(10)}
        self.table = table_of(self.frame(self.rows.values(), self.columns, 0), folder, layout)

    def row(self, k, columns):
        pick = self.rng.choice
        large = 2**40 if self.rows and self.rng.random() < 0.02 else 0
        values = (
            k,
            pick(range(99)) + large,
            pick(range(4)),
            pick(["a", "é", None]),
            pick([0.5, None]),
        )
        return dict(zip(columns, values, strict=False))

    def frame(self, rows, columns, parts=None):
        frame = pd.DataFrame(list(rows), columns=columns)
        frame = frame.astype(
            {x: DTYPES[x] for x in columns} | ({} if parts == 0 else {"v": "int64"})
        )
        return frame if parts == 0 else cut(frame, self.rng.randint(1, 3))

    def new_rows(self):
        columns = [*self.columns[:4], *["more"] * (self.rng.random() < 0.3)]
        rows = [self.row(next(self.fresh), columns) for _ in range(self.rng.choice([0, 1, 8]))]
        return rows, columns

    def add(self, rows, columns):
        self.rows |= {row["k"]: row for row in rows}
        if rows and "more" in columns:
            self.columns = [*self.columns[:4], "more"]

    def append(self):
        rows, columns = self.new_rows()
        djoin.write(self.frame(rows, columns), self.table, append=True)
        self.add(rows, columns)

    def batch(self):
        name, (rows, columns) = self.rng.choice("ab"), self.new_rows()
        keys, files = self.batches.get(name, ([], set()))
        before, frame = set(files_of(self.table)), self.frame(rows, columns)
        if not files <= before:
            with pytest.raises(djoin.InputError, match="since been rewritten"):
                djoin.write(frame, self.table, append=True, batch=name)
            return
        djoin.write(frame, self.table, append=True, batch=name)
        self.rows = {k: row for k, row in self.rows.items() if k not in keys}
        self.add(rows, columns)
        self.batches[name] = (
            [row["k"] for row in rows],
            set(files_of(self.table)) - before if rows else set(),
        )

    def upsert(self):
        rng, columns = (
            self.rng,
            self.columns if self.rng.random() < 0.8 else [*self.columns[:4], "more"],
        )
        latest, delete = rng.choice([None, "at"]), rng.choice([None, "gone"])
        keys = [
            *rng.sample(list(self.rows), min(len(self.rows), rng.choice([0, 1, 6]))),
            next(self.fresh),
        ]
        changes = [
            self.row(k, columns) | {"at": at, "gone": bool(delete) and rng.random() < 0.3}
            for k in keys
            for at in rng.sample(range(5), rng.randint(1, 3) if latest else 1)
        ]
        changes += changes[:1] * bool(latest)  # A change that is delivered twice.
        rng.shuffle(changes)
        frame = self.frame(changes, [*columns, *["gone"] * bool(delete)])
        counts = djoin.upsert(self.table, frame, "k", latest=latest, delete=delete)
        expected = {"inserted": 0, "updated": 0, "deleted": 0}
        for k in keys:
            change = max((x for x in changes if x["k"] == k), key=lambda x: x["at"])
            if latest and k in self.rows and self.rows[k]["at"] > change["at"]:
                continue
            if change["gone"]:
                expected["deleted"] += self.rows.pop(k, None) is not None
            else:
                expected["updated" if k in self.rows else "inserted"] += 1
                self.add([change], columns)
        assert counts == expected

    def compact(self):
        if self.layout.startswith("iceberg"):
            return self.upsert()
        is_hashed = self.layout in ("hash", "sorted") and self.rng.random() < 0.3
        partitioner = djoin.HashPartitioner(self.rng.randint(1, 4)) if is_hashed else None
        djoin.compact(self.table, partitioner=partitioner)
        assert len(files_of(self.table)) <= 4 or self.layout == "no key"

    def check(self):
        expected = Counter(tuple(map(row.get, self.columns)) for row in self.rows.values())
        assert stored(self.table, *self.columns) == expected
        if self.layout in ("hash", "sorted", "range", "iceberg buckets") and self.rows:
            strategy = "merge" if self.layout in ("sorted", "range") else "aligned"
            with djoin.track() as run:
                assert len(djoin.join(self.table, self.table, "k", strategy=strategy)) == len(
                    self.rows
                )
            assert run.counters["join"]["shuffled_rows"] == 0


def check(seed, folder, layout, steps):
    model = Model(seed, folder, layout)
    for _ in range(steps):
        model.rng.choice([model.append, model.batch, model.upsert, model.upsert, model.compact])()
        model.check()


@pytest.mark.parametrize(("layout", "seed"), in_turns(8, LAYOUTS, range(8)))
def test_on_threads(tmp_path, layout, seed):
    # Small partitions make tasks cut files, and split their changes on disk.
    with dask.config.set({"djoin.partition-size": 16} if seed % 2 else {}):
        check(f"{layout} {seed}", tmp_path, layout, 12)


@pytest.mark.parametrize(("layout", "exchange"), in_turns(8, LAYOUTS, ["p2p", "tasks", "storage"]))
def test_on_worker_processes(tmp_path, client, store, layout, exchange):
    with store.in_use(client, exchange):
        check(f"{layout} {exchange}", tmp_path / "t", layout, 6)
