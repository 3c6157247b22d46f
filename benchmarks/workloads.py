"""The benchmark's joins, in a form that every engine can follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import datasets
from benchmarks.datasets import Dataset


@dataclass(frozen=True)
class Step:
    """A join to one more table. Keys of one name are one column."""

    table: str
    left_on: Sequence[str]
    right_on: Sequence[str]
    how: str = "inner"  # Or left, or for the readings, asof or between.


@dataclass(frozen=True)
class Workload:
    """The answer is the row count, a sum for each of ``sums``, and each text's total length."""

    dataset: Dataset
    table: str
    steps: Sequence[Step]
    sums: Sequence[Sequence[str]]  # One column, or several to multiply.
    texts: Sequence[str]
    strategy: str = "auto"
    buckets: int | None = None  # Stored beforehand by djoin.write. All engines read those files.
    writes: bool = False  # The engine writes Parquet, and the answer is its row count.

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys(name for names in self.sums for name in names), *self.texts]

    def prepare(self, root: Path, scale: float) -> Path:
        plain = self.dataset.prepare(root, scale)
        if self.buckets is None:
            return plain
        folder = plain.with_name(f"{plain.name}-in-{self.buckets}")
        if not (folder / "complete").exists():
            import djoin

            layout = {"on": "user_id", "partitioner": djoin.HashPartitioner(self.buckets)}
            for name in ("activity", "users"):
                djoin.write(plain / name, folder / name, overwrite=True, **layout)
            (folder / "complete").touch()
        return folder


def _users(dataset: Dataset, *key: str) -> Workload:
    step = Step("users", ["user_id", *key], ["user_id", *key])
    return Workload(dataset, "activity", [step], [("amount", "age"), ("ts",)], ("email", "action"))


def _db_benchmark(table: str, key: str, how: str = "inner") -> Workload:
    levels = range(1, ("small", "medium", "big").index(table) + 2)
    sums = ["v1", "v2", "id1", "id2", "id3", *(f"r_id{i}" for i in levels)]
    texts = ["id4", "id5", "id6", *(f"r_id{i + 3}" for i in levels)]
    step = Step(table, [key], [f"r_{key}"], how)
    return Workload(datasets.DB_BENCHMARK, "x", [step], [(name,) for name in sums], texts)


def _readings(how: str) -> Workload:
    step = Step("readings", ["sensor"], ["sensor"], how)
    return Workload(datasets.READINGS, "events", [step], [("amount", "level")], ())


_BIG = _users(datasets.BIG)
WORKLOADS = {
    "lookup": _users(datasets.LOOKUP),
    "big": _BIG,
    "shuffle": replace(_BIG, strategy="shuffle"),
    "sorted": _users(datasets.SORTED),
    "bucketed": replace(_BIG, buckets=32),
    "text": _users(datasets.TEXT),
    "selective": replace(_users(datasets.SELECTIVE), strategy="shuffle"),
    "many-to-many": _users(datasets.REPEATED),
    "composite": _users(datasets.COMPOSITE, "site"),
    "write": replace(_users(datasets.LOOKUP), writes=True),
    "db-small": _db_benchmark("small", "id1"),
    "db-medium": _db_benchmark("medium", "id2"),
    "db-left": _db_benchmark("medium", "id2", "left"),
    "db-text": _db_benchmark("medium", "id5"),
    "db-big": _db_benchmark("big", "id3"),
    "tpch": Workload(
        datasets.TPCH,
        "lineitem",
        [
            Step("orders", ["l_orderkey"], ["o_orderkey"]),
            Step("customer", ["o_custkey"], ["c_custkey"]),
        ],
        [("l_extendedprice", "l_discount"), ("o_totalprice",), ("c_acctbal",)],
        ("l_shipmode", "o_orderpriority", "c_name"),
    ),
    "asof": _readings("asof"),
    "between": _readings("between"),
}
