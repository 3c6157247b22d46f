"""djoin's time to read JSON Lines over that of Arrow's own reader, for several shapes of file.

djoin's time includes sampling the types and making a pandas frame. Arrow's ends at its table.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.json

import djoin

Shape = Callable[[random.Random, int], dict[str, Any]]
WORDS = ["join", "København", "river", 'a "quote"', "partition", "of", "the", "line\nbreak"]


def text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


SHAPES: dict[str, Shape] = {
    "events": lambda rng, i: {
        "id": i,
        "user": f"u{rng.randrange(10**6)}",
        "at": f"2024-01-{rng.randint(1, 28):02} 12:00:{rng.randrange(60):02}",
        "amount": round(rng.uniform(0, 500), 2),
        "paid": rng.random() < 0.5,
    },
    "numbers": lambda rng, i: {"id": rng.getrandbits(62), "x": rng.random(), "y": rng.random()},
    "text": lambda rng, i: {"id": i, "title": text(rng, 5), "body": text(rng, 60)},
    "nested": lambda rng, i: {
        "id": i,
        "tags": rng.choices(WORDS, k=rng.randrange(4)),
        "place": {"name": text(rng, 1), "point": [rng.random(), rng.random()]},
    },
    "wide": lambda rng, i: {f"field_{n}": rng.randrange(1000) for n in range(100)},
    "long ids": lambda rng, i: {"id": rng.getrandbits(64), "name": text(rng, 3)},
}


def write(path: Path, shape: Shape, size: int) -> None:
    rng, count = random.Random(0), 0
    with path.open("wb") as file:
        while file.tell() < size:
            rows = (shape(rng, count + i) for i in range(1000))
            file.write("".join(f"{json.dumps(row)}\n" for row in rows).encode())
            count += 1000


def measured(read: Callable[[], Any]) -> tuple[float, float, int]:
    """Return a read's elapsed seconds, its CPU seconds over all threads, and its row count."""
    start, cpu = time.perf_counter(), time.process_time()
    rows = len(read())
    return time.perf_counter() - start, time.process_time() - cpu, rows


def compare(path: Path, pairs: int) -> str:
    """Time both readers by turns, and return the medians as a row of a table."""
    reads = lambda: djoin.read(path).compute(), lambda: pyarrow.json.read_json(path)
    runs = [[measured(read) for read in reads] for _ in range(pairs + 1)][1:]  # The first warms up.
    if len({rows for pair in runs for *_, rows in pair}) != 1:
        raise SystemExit(f"The row counts differ: {runs}")
    seconds = [statistics.median(pair[side][0] for pair in runs) for side in (0, 1)]
    ratios = [statistics.median(ours[i] / theirs[i] for ours, theirs in runs) for i in (0, 1)]
    return " | ".join(f"{figure:.2f}" for figure in (*seconds, *ratios))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--pairs", type=int, default=5)
    args = parser.parse_args()
    print("| Shape | djoin (s) | Arrow (s) | Ratio | Ratio of CPU time |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.jsonl")
        for name in args.shapes:
            write(path, SHAPES[name], int(args.megabytes * 10**6))
            print(f"| {name} | {compare(path, args.pairs)} |", flush=True)


if __name__ == "__main__":
    main()
