"""The benchmark's data and joins."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

ACTIVITY_ROWS, ACTIVITY_FILES = 20_000_000, 20
ACTIONS = pa.array(["view", "click", "search", "purchase"])


@dataclass(frozen=True)
class Dataset:
    name: str
    users: int
    user_files: int
    matching: float = 1.0  # The share of the activity that finds a user.
    sorted: bool = False
    text: bool = False


@dataclass(frozen=True)
class Workload:
    dataset: Dataset
    strategy: str = "auto"
    buckets: int | None = None  # Stored beforehand by djoin.write. All engines read those files.


BIG = Dataset("big", 5_000_000, 8)
WORKLOADS = {
    "lookup": Workload(Dataset("lookup", 200_000, 1)),
    "big": Workload(BIG),
    "shuffle": Workload(BIG, "shuffle"),
    "sorted": Workload(Dataset("sorted", 5_000_000, 8, sorted=True)),
    "bucketed": Workload(BIG, buckets=32),
    "text": Workload(Dataset("text", 5_000_000, 8, text=True)),
    "selective": Workload(Dataset("selective", 5_000_000, 8, matching=0.02), "shuffle"),
}


def prepare(workload: Workload, root: Path, scale: float) -> Path:
    plain = _prepare_plain(workload.dataset, root, scale)
    if workload.buckets is None:
        return plain
    folder = plain.with_name(f"{plain.name}-in-{workload.buckets}")
    if not (folder / "complete").exists():
        import djoin

        layout = {"on": "user_id", "partitioner": djoin.HashPartitioner(workload.buckets)}
        for name in ("activity", "users"):
            djoin.write(plain / name, folder / name, overwrite=True, **layout)
        (folder / "complete").touch()
    return folder


def _prepare_plain(dataset: Dataset, root: Path, scale: float) -> Path:
    """Write the dataset once, as ``activity/`` and ``users/`` in the folder that is returned."""
    folder = root / f"{dataset.name}-{scale:g}"
    if not (folder / "complete").exists():
        for name, table in _tables(dataset, scale):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(table, folder / name)
        (folder / "complete").touch()
    return folder


def _tables(dataset: Dataset, scale: float) -> Iterator[tuple[str, pa.Table]]:
    rng = np.random.default_rng(0)
    ids = rng.choice(10**12, int(dataset.users * scale), replace=False)
    rows = int(ACTIVITY_ROWS * scale)
    visitors = np.where(
        rng.random(rows) < dataset.matching, rng.choice(ids, rows), rng.integers(0, 10**12, rows)
    )
    if dataset.sorted:
        ids.sort()
        visitors.sort()

    def key(values: np.ndarray) -> pa.Array:
        return pa.array(values).cast(pa.string() if dataset.text else pa.int64())

    for i, part in enumerate(np.array_split(ids, dataset.user_files)):
        emails = pc.binary_join_element_wise(
            "user", pa.array(part).cast("string"), "@example.com", ""
        )
        columns = {"user_id": key(part), "email": emails, "age": rng.integers(18, 90, len(part))}
        yield f"users/{i:02}.parquet", pa.table(columns)
    for i, part in enumerate(np.array_split(visitors, ACTIVITY_FILES)):
        columns = {
            "user_id": key(part),
            "amount": rng.random(len(part)) * 100,
            "action": ACTIONS.take(rng.integers(0, len(ACTIONS), len(part))),
            "ts": rng.integers(1_600_000_000, 1_700_000_000, len(part)),
        }
        yield f"activity/{i:02}.parquet", pa.table(columns)
