"""Shuffle TPC-H's lineitem between two hosts, and count the bytes that cross their network.

The hosts are network namespaces on this machine, linked only to each other. Making them takes root
and iproute2. The scheduler, this client and one worker are on the first.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
import duckdb
import pandas as pd
import psutil
from distributed import Client

import djoin
from benchmarks.tpch import data

ADDRESSES = "10.0.0.1", "10.0.0.2"
_LINK = "link"


def _ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True, capture_output=True)


@contextmanager
def two_hosts(rate: str | None = None) -> Iterator[list[str]]:
    """Yield the names of two new namespaces. Their link is limited to a ``rate`` such as 1gbit."""
    names = [f"djoin-{uuid.uuid4().hex[:8]}" for _ in ADDRESSES]
    with ExitStack() as stack:
        for name in names:
            _ip(f"netns add {name}")
            stack.callback(_ip, f"netns delete {name}")
        _ip(f"-n {names[0]} link add name {_LINK} type veth peer name {_LINK} netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            _ip(f"-n {name} address add {address}/24 dev {_LINK}")
            _ip(f"-n {name} link set dev {_LINK} up")
            _ip(f"-n {name} link set dev lo up")
            if rate:
                limit = f"tbf rate {rate} burst 1mb latency 50ms"
                _ip(f"netns exec {name} tc qdisc add dev {_LINK} root {limit}")
        yield names


@contextmanager
def _cluster(names: list[str]) -> Iterator[Client]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        shared = (
            "--scheduler-file",
            f"{folder}/scheduler.json",
            "--dashboard-address",
            "127.0.0.1:0",
        )
        worker = "worker", "--nthreads", "1", "--no-nanny", "--local-directory", folder
        for host, command in ((0, ["scheduler"]), (0, worker), (1, worker)):
            inside = "ip", "netns", "exec", names[host], sys.executable, "-m", "dask"
            process = subprocess.Popen(
                [*inside, *command, *shared, "--host", ADDRESSES[host]], stderr=subprocess.DEVNULL
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
        client = stack.enter_context(Client(scheduler_file=shared[1], timeout=120))
        client.wait_for_workers(2, timeout=120)
        yield client


def _sizes(part: pd.DataFrame) -> pd.Series:
    return pd.Series({"rows": len(part), "bytes": part.memory_usage(index=False).sum()})


def _sent() -> int:
    link = psutil.net_io_counters(pernic=True)[_LINK]
    return int(link.bytes_sent + link.bytes_recv)


def measured(folder: Path, names: list[str]) -> dict[str, Any]:
    """Check a pipeline against DuckDB, and then measure the shuffle, on the first host."""
    items, orders = folder / "lineitem", folder / "orders"
    rows, length = duckdb.sql(
        f"select count(*), sum(length(l_comment)) from '{items}/*.parquet' "
        f"join '{orders}/*.parquet' on l_orderkey = o_orderkey"
    ).fetchall()[0]
    with _cluster(names), dask.config.set({"djoin.exchange": "p2p"}):
        keys = {"left_on": "l_orderkey", "right_on": "o_orderkey"}
        joined = djoin.join(items, orders, **keys, strategy="shuffle", npartitions=8)
        joined = joined.assign(length=joined.l_comment.str.len())
        assert joined.groupby("o_custkey").length.sum().compute().sum() == length
        for _ in range(2):  # The first warms up.
            before, start = _sent(), time.perf_counter()
            placed = djoin.partition(djoin.read(items), "l_orderkey", djoin.HashPartitioner(16))
            sizes = placed.map_partitions(_sizes, meta=(None, "int64")).compute()
            seconds, sent = time.perf_counter() - start, _sent() - before
    assert sizes["rows"].sum() == rows
    return {"in memory": int(sizes["bytes"].sum()), "sent": sent, "seconds": round(seconds, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hosts", description=__doc__)
    parser.add_argument("--scale", type=float, default=2.0, help="TPC-H's scale factor")
    parser.add_argument("--rate", help="the link's speed each way, such as 1gbit")
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    folder = data.SHUFFLED.prepare(args.data, args.scale)
    if args.inside:
        print(json.dumps(measured(folder, args.inside)))
        return
    with two_hosts(args.rate) as names:
        again = sys.executable, "-m", "benchmarks.hosts", *sys.argv[1:], "--inside", *names
        subprocess.run(["ip", "netns", "exec", names[0], *again], check=True)


if __name__ == "__main__":
    main()
