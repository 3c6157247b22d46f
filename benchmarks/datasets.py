"""The benchmark's tables. Each maker gives them as (path within its folder, rows)."""

import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Files = Iterator[tuple[str, pa.Table]]
ACTIONS = pa.array(["view", "click", "search", "purchase"])


@dataclass(frozen=True)
class Dataset:
    name: str
    make: Callable[[float], Files]

    def prepare(self, root: Path, scale: float) -> Path:
        """Write it once, with a folder for each table."""
        folder = root / f"{self.name}-{scale:g}"
        if not (folder / "complete").exists():
            for name, table in self.make(scale):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                pq.write_table(table, folder / name)
            (folder / "complete").touch()
        return folder


def in_files(name: str, table: pa.Table, count: int) -> Files:
    for i in range(count):
        start, stop = len(table) * i // count, len(table) * (i + 1) // count
        yield f"{name}/{i:02}.parquet", table[start:stop]


def _text(prefix: str, numbers: np.ndarray, suffix: str = "") -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast("string"), suffix, "")


def _activity(
    scale: float,
    users: int = 5_000_000,
    matching: float = 1,
    copies: int = 1,
    key: str = "number",
    in_order: bool = False,
) -> Files:
    """20M rows of activity, of which a share finds ``copies`` rows among the users."""
    rng, rows = np.random.default_rng(0), int(20_000_000 * scale / copies)
    ids = rng.choice(10**12, int(users * scale / copies), replace=False)
    strangers = rng.integers(0, 10**12, rows)
    visitors = np.where(rng.random(rows) < matching, rng.choice(ids, rows), strangers)
    ids = rng.permutation(np.repeat(ids, copies))
    if in_order:
        ids.sort()
        visitors.sort()

    def keys(values: np.ndarray) -> dict[str, pa.Array]:
        if key == "pair":
            return {"user_id": values // 1000, "site": values % 1000}
        return {"user_id": _text("", values) if key == "text" else values}

    people = {"email": _text("user", ids, "@example.com"), "age": rng.integers(18, 90, len(ids))}
    yield from in_files("users", pa.table(keys(ids) | people), 8 if users > 10**6 else 1)
    events = {
        "amount": rng.random(rows) * 100,
        "action": ACTIONS.take(rng.integers(0, len(ACTIONS), rows)),
        "ts": rng.integers(1_600_000_000, 1_700_000_000, rows),
    }
    yield from in_files("activity", pa.table(keys(visitors) | events), 20 // copies)


def _db_benchmark(scale: float) -> Files:
    """The shape of db-benchmark's join data: three levels of keys, 90% of each shared."""
    rng, rows = np.random.default_rng(0), int(10_000_000 * scale)
    levels = 10, max(10, rows // 1000), rows
    pools = [rng.permutation(n + n // 10) + 1 for n in levels]

    def table(length: int, width: int, left: bool) -> dict[str, np.ndarray | pa.Array]:
        numbers = []
        for n, pool in zip(levels[:width], pools, strict=False):
            own = pool[:n] if left else pool[-n:]
            numbers.append(rng.permutation(np.append(own, rng.choice(own, length - n))))
        prefix = "" if left else "r_"
        columns = {f"{prefix}id{i + 1}": v.astype(np.int32) for i, v in enumerate(numbers)}
        columns |= {f"{prefix}id{i + 4}": _text("id", v) for i, v in enumerate(numbers)}
        return columns | {"v1" if left else "v2": (rng.random(length) * 100).round(6)}

    yield from in_files("x", pa.table(table(rows, 3, True)), 10)
    for width, name in enumerate(("small", "medium", "big"), 1):
        yield from in_files(
            name, pa.table(table(levels[width - 1], width, False)), 10 ** (width // 3)
        )


def _tpch(scale: float) -> Files:
    generator = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
    with tempfile.TemporaryDirectory() as folder:
        tables = ["--tables", "lineitem,orders,customer"]
        subprocess.run([generator, "parquet", "-s", str(scale), *tables, "-o", folder], check=True)
        for name, count in (("lineitem", 6), ("orders", 2), ("customer", 1)):
            table = pq.read_table(f"{folder}/{name}.parquet")
            # Stock Dask would make a Python object of each decimal.
            types = [pa.float64() if pa.types.is_decimal(t) else t for t in table.schema.types]
            types = [pa.string() if pa.types.is_string_view(t) else t for t in types]
            yield from in_files(
                name, table.cast(pa.schema(zip(table.column_names, types, strict=True))), count
            )


def _readings(scale: float) -> Files:
    """20M events and 1M readings in 1,000 groups, in no order. A reading holds until the next."""
    rng, rows = np.random.default_rng(0), int(20_000_000 * scale)
    times = np.sort(rng.choice(10**12, (1000, rows // 20_000), replace=False))
    ends = np.append(times[:, 1:], np.full((1000, 1), 10**12), axis=1)
    readings = {
        "sensor": np.repeat(np.arange(1000), times.shape[1]),
        "since": times.ravel(),
        "until": ends.ravel(),
        "level": rng.random(times.size),
    }
    yield from in_files("readings", pa.table(readings).take(rng.permutation(times.size)), 1)
    events = {
        "sensor": rng.integers(0, 1000, rows),
        "time": rng.integers(0, 10**12, rows),
        "amount": rng.random(rows),
    }
    yield from in_files("events", pa.table(events), 20)


LOOKUP = Dataset("lookup", partial(_activity, users=200_000))
BIG = Dataset("big", _activity)
SORTED = Dataset("sorted", partial(_activity, in_order=True))
TEXT = Dataset("text", partial(_activity, key="text"))
SELECTIVE = Dataset("selective", partial(_activity, matching=0.02))
REPEATED = Dataset("repeated", partial(_activity, copies=4))
COMPOSITE = Dataset("composite", partial(_activity, key="pair"))
DB_BENCHMARK = Dataset("db-benchmark", _db_benchmark)
TPCH = Dataset("tpch", _tpch)
READINGS = Dataset("readings", _readings)
