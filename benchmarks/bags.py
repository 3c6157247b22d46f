"""Bag joins beside stock Dask's two ways, and a merge's memory at two sizes."""

import argparse
import random
import tempfile
from contextlib import nullcontext
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

from benchmarks.engines import Answer, cluster
from benchmarks.measure import measure

EVENTS, EVENT_PARTITIONS = 2_000_000, 8
USERS, USER_PARTITIONS = 200_000, 4
_first = itemgetter(0)


def _events(numbers: list[int]) -> list[tuple[str, int]]:
    ids = random.Random(numbers[0]).choices(range(USERS), k=EVENTS // EVENT_PARTITIONS)
    return [(f"user{user}", i) for i, user in enumerate(ids)]


def _users(numbers: list[int]) -> list[tuple[str, int]]:
    return [(f"user{user}", user % 90) for user in range(numbers[0], USERS, USER_PARTITIONS)]


def _bags() -> tuple[Any, Any]:
    import dask.bag as db

    events = db.from_sequence(range(EVENT_PARTITIONS), 1).map_partitions(_events)
    return events, db.from_sequence(range(USER_PARTITIONS), 1).map_partitions(_users)


def with_djoin(strategy: str) -> Answer:
    import djoin

    return (djoin.join(*_bags(), 0, strategy=strategy).count().compute(),)


def with_bag_join() -> Answer:
    events, users = _bags()
    return (events.join(users.repartition(npartitions=1), _first).count().compute(),)


def _pairs(group: tuple[str, list[Any]]) -> list[Any]:
    events, users = ([record for _, tag, record in group[1] if tag == side] for side in (0, 1))
    return [(event, user) for event in events for user in users]


def with_groupby() -> Answer:
    import dask.bag as db

    tagged = [bag.map(lambda r, tag=tag: (r[0], tag, r)) for tag, bag in enumerate(_bags())]
    return (db.concat(tagged).groupby(_first).map(_pairs).flatten().count().compute(),)


def merge_files(folder: Path) -> Answer:
    import dask
    import dask.bag as db

    import djoin

    left, right = (db.read_text(folder / name).map(str.split) for name in ("left", "right"))
    with dask.config.set(scheduler="threads"):
        return (djoin.join(left, right, 0, strategy="merge").count().compute(),)


STOCK = {"broadcast": with_bag_join, "shuffle": with_groupby}


def compare_speed(strategies: list[str], repeats: int) -> None:
    for strategy in strategies:
        stock = STOCK[strategy]
        ours = measure(cluster, partial(with_djoin, strategy), repeats)
        theirs = measure(cluster, stock, repeats)
        if not ours.answer == theirs.answer == (EVENTS,):
            raise SystemExit(f"The answers differ: {ours.answer} and {theirs.answer}")
        for name, found in ((f"djoin {strategy}", ours), (stock.__name__[5:], theirs)):
            print(
                f"{name:<18}{found.seconds:8.2f} s{found.cold:8.2f} s cold"
                f"{found.peak_bytes / 2**30:6.2f} GiB"
            )
        print(f"  djoin: {theirs.seconds / ours.seconds:.1f} times as fast", flush=True)


def compare_memory() -> None:
    for lines in (300_000, 3_000_000):
        with tempfile.TemporaryDirectory() as folder:
            for name, step in (("left", 1), ("right", 3)):
                with open(Path(folder, name), "w") as file:
                    file.writelines(f"{i:09} {name}\n" for i in range(0, lines, step))
            found = measure(nullcontext, partial(merge_files, Path(folder)), 1)
        if found.answer != (lines // 3,):
            raise SystemExit(f"The merge gave {found.answer} pairs")
        print(
            f"merge of {lines:,} lines: {found.seconds:.1f} s, "
            f"peak {found.peak_bytes / 2**20:.0f} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bags", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="warm runs per engine")
    parser.add_argument("--strategies", nargs="*", choices=STOCK, default=list(STOCK))
    args = parser.parse_args()
    compare_memory()
    compare_speed(args.strategies, args.repeats)


if __name__ == "__main__":
    main()
