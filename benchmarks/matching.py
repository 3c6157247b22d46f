"""A join with a condition, an overlap join and a diff, each against DuckDB on the same files."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import djoin
from benchmarks.engines import CORES
from benchmarks.tables import ACTIONS, compare, timed

# DuckDB tests every pair of a sensor's rows, so few intervals for each are its best case.
FILE_ROWS, FILES, SENSORS, SPAN = 1_000_000, 20, 100_000, 10**9


def prepare(root: Path) -> Path:
    folder, rng = root / "matching", np.random.default_rng(0)
    if (folder / "complete").exists():
        return folder

    def write(name: str, number: int, columns: dict[str, Any]) -> None:
        (folder / name).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / name / f"{number:02}.parquet")

    def intervals(length: int) -> tuple[Any, Any]:
        starts = rng.integers(0, SPAN, FILE_ROWS)
        return starts, starts + rng.integers(1, length, FILE_ROWS)

    ids = rng.integers(0, 2**62, FILES * FILE_ROWS)
    users, amounts = ids[: FILE_ROWS // 4], rng.random(len(ids))
    actions, order = rng.integers(0, len(ACTIONS), len(ids)), rng.permutation(len(ids))
    for i in range(FILES):
        start, end = intervals(SPAN // 20)
        events = {
            "user": rng.choice(users, FILE_ROWS),
            "sensor": rng.integers(0, SENSORS, FILE_ROWS),
        }
        write("events", i, events | {"amount": rng.random(FILE_ROWS), "start": start, "stop": end})
        own = slice(i * FILE_ROWS, (i + 1) * FILE_ROWS)
        write(
            "old", i, {"id": ids[own], "amount": amounts[own], "action": ACTIONS.take(actions[own])}
        )
        rows, chance = order[own], rng.random(FILE_ROWS)
        changed = {"id": ids[rows] + (chance < 0.01), "amount": amounts[rows] + (chance > 0.98)}
        write("new", i, changed | {"action": ACTIONS.take(actions[rows])})
    low = rng.random(FILE_ROWS)
    write("offers", 0, {"user": np.tile(users, 4), "low": low, "high": low + 0.3, "rate": low / 9})
    since, until = intervals(SPAN // 7)
    outages = {"sensor": rng.integers(0, SENSORS, FILE_ROWS), "since": since, "until": until}
    write("outages", 0, outages | {"rate": rng.random(FILE_ROWS)})
    (folder / "complete").touch()
    return folder


def condition(folder: Path) -> Any:
    """select count(*), sum(amount * rate) from events e left join offers o
    on e.user = o.user and low <= amount and amount < high"""
    inputs = folder / "events", folder / "offers"
    found = djoin.join(*inputs, "user", how="left", condition="low <= amount < high")
    return found.assign(value=found.amount * found.rate)


def overlap(folder: Path) -> Any:
    """select count(*), sum(amount * rate) from events e join outages o
    on e.sensor = o.sensor and start < until and since < stop"""
    inputs = folder / "events", folder / "outages"
    found = djoin.join_overlap(*inputs, ("start", "stop"), ("since", "until"), by="sensor")
    return found.assign(value=found.amount * found.rate)


def diff(folder: Path) -> Any:
    """select count(*), sum(n.amount - o.amount) from old o full join new n on o.id = n.id
    where o.id is null or n.id is null or o.amount is distinct from n.amount
    or o.action is distinct from n.action"""
    found = djoin.diff(folder / "old", folder / "new", "id")
    return found.assign(value=found.amount_new - found.amount_old)


def _totals(values: Any) -> Any:
    return values.agg(["size", "sum"]).to_frame().T


def run(folder: Path, job: Callable[[Path], Any], repeats: int) -> None:
    answers = []

    def with_djoin() -> None:
        totals = job(folder).value.map_partitions(_totals, meta={"size": "f8", "sum": "f8"})
        answers.append(totals.compute().sum().tolist())

    def with_duckdb() -> None:
        connection = duckdb.connect(config={"threads": CORES})
        connection.execute("set enable_progress_bar = false")
        for table in filter(Path.is_dir, folder.iterdir()):
            connection.read_parquet(str(table / "*.parquet")).create_view(table.name)
        answers.append(connection.sql(job.__doc__).fetchall()[0])

    runs = {"djoin": partial(timed, with_djoin), "DuckDB": partial(timed, with_duckdb)}
    compare(job.__name__, runs, repeats)
    rows, total = answers[0]
    if not all(x[0] == rows and math.isclose(x[1], total, rel_tol=1e-9) for x in answers):
        raise SystemExit(f"The answers differ: {answers}")


def main() -> None:
    jobs = {job.__name__: job for job in (condition, overlap, diff)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matching", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    args = parser.parse_args()
    for name in args.jobs:
        run(prepare(args.data), jobs[name], args.repeats)


if __name__ == "__main__":
    main()
