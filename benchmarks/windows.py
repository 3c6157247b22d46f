"""``join_window`` against DuckDB's ways to write it, and with half of the rows in one group."""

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
from benchmarks.tables import compare, timed

FILE_ROWS, FILES, USERS, DAYS = 1_000_000, 20, 100_000, (1, 7, 30)
_YEAR_IN_MICROSECONDS = 365 * 86_400 * 10**6
AGG: Any = {name: ("amount", name) for name in ("count", "sum", "max")}


def prepare(root: Path, hot_share: float) -> Path:
    """Write a file of labels and 20 of events, at random times of one year."""
    folder, rng = root / f"windows-{hot_share}", np.random.default_rng(0)
    if (folder / "complete").exists():
        return folder
    for name, count in (("labels", 1), ("events", FILES)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            rows = {
                "who": rng.integers(0, USERS, FILE_ROWS) * (rng.random(FILE_ROWS) >= hot_share),
                "time": rng.integers(0, _YEAR_IN_MICROSECONDS, FILE_ROWS).astype("M8[us]"),
                "amount" if name == "events" else "id": rng.random(FILE_ROWS),
            }
            pq.write_table(pa.table(rows), folder / name / f"{i:02}.parquet")
    (folder / "complete").touch()
    return folder


def _for_each_total(template: str) -> str:
    return ", ".join(template.format(f=f, days=days) for days in DAYS for f in AGG)


_WITHIN = "e.time >= l.time - interval {days} day"
_FILTERED = _for_each_total("{f}(amount) filter (" + _WITHIN + ") as {f}_{days}")
_FRAMED = _for_each_total(
    "{f}(amount) over (partition by who order by time range between interval {days} day preceding"
    " and interval 1 microsecond preceding) as {f}_{days}"
)
FORMS = {
    "join": f"""
        select {_FILTERED} from labels l left join events e
        on l.who = e.who and e.time < l.time and {_WITHIN.format(days=DAYS[-1])} group by l.id""",
    "window": f"""
        select {_FRAMED} from (
            select who, time, null amount, true is_label from labels
            union all select who, time, amount, false from events
        ) qualify is_label""",
}


def with_djoin(folder: Path, strategy: Any) -> list[float]:
    window = {days: f"{days}D" for days in DAYS}
    inputs = folder / "labels", folder / "events"
    found = djoin.join_window(*inputs, "time", by="who", window=window, agg=AGG, strategy=strategy)
    return list(found[[f"{f}_{days}" for days in DAYS for f in AGG]].compute().sum())


def with_duckdb(folder: Path, query: str) -> list[float]:
    connection = duckdb.connect(config={"threads": CORES})
    connection.execute("set enable_progress_bar = false")
    for name in ("labels", "events"):
        connection.read_parquet(str(folder / name / "*.parquet")).create_view(name)
    return list(connection.sql(f"select sum(columns(*)) from ({query})").fetchall()[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.windows", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--forms", nargs="*", choices=FORMS, default=list(FORMS))
    parser.add_argument("--strategy", default="auto")
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    args = parser.parse_args()
    even, hot = (prepare(args.data, share) for share in (0, 0.5))
    answers: list[list[float]] = []

    def answering(job: Callable[[], list[float]]) -> Callable[[], float]:
        return partial(timed, lambda: answers.append(job()))

    runs = {
        "djoin": answering(partial(with_djoin, even, args.strategy)),
        "djoin, half in one group": partial(timed, partial(with_djoin, hot, args.strategy)),
        **{f"DuckDB, {x}": answering(partial(with_duckdb, even, FORMS[x])) for x in args.forms},
    }
    compare("windows", runs, args.repeats)
    if not all(all(map(partial(math.isclose, rel_tol=1e-9), x, answers[0])) for x in answers):
        raise SystemExit(f"The answers differ: {answers}")


if __name__ == "__main__":
    main()
