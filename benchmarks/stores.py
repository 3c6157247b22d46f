"""Time TPC-H's shapes on an S3 test server, with and without a delay added to each request."""

import argparse
import logging
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec

import djoin
from benchmarks.tpch import data
from benchmarks.tpch.engines import ALL, frame_of, require_equal, with_duckdb
from benchmarks.tpch.shapes import SHAPES


def _serve(port: Any, delay: Any, requests: Any) -> None:
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    app = DomainDispatcherApplication(create_backend_app)

    def delayed(environ: Any, respond: Any) -> Any:
        with requests.get_lock():
            requests.value += 1
        time.sleep(delay.value)
        return app(environ, respond)

    logging.disable(logging.INFO)
    server = make_server("127.0.0.1", 0, delayed, threaded=True)
    port.put(server.port)
    server.serve_forever()


@contextmanager
def _store(folder: Path) -> Iterator[tuple[dict[str, str], Any, Any]]:
    """Start moto with the tables. Give its options, and its delay and count as shared values."""
    context = multiprocessing.get_context("spawn")
    port, delay, requests = context.Queue(), context.Value("d"), context.Value("q")
    server = context.Process(target=_serve, args=(port, delay, requests))
    server.start()
    try:
        options = {"endpoint_url": f"http://127.0.0.1:{port.get()}", "key": "a", "secret": "a"}
        fs = fsspec.filesystem("s3", **options)
        fs.mkdir("tpch")
        for path in folder.glob("*/*.parquet"):
            fs.pipe_file(f"tpch/{path.relative_to(folder)}", path.read_bytes())
        yield options, delay, requests
    finally:
        server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stores", description=__doc__)
    parser.add_argument("--queries", nargs="+", choices=ALL, default=list(SHAPES))
    parser.add_argument("--delay", type=float, default=0.03, help="seconds for each request")
    parser.add_argument("--repeats", type=int, default=3, help="the warm runs of each")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[1] / "data")
    args = parser.parse_args()
    folder, ratios = data.SHUFFLED.prepare(args.data, 2.0), []
    with _store(folder) as (options, delay, requests):

        def read(table: str) -> Any:
            return djoin.read(f"s3://tpch/{table}", storage_options=options)

        for name in args.queries:
            times: dict[float, list[float]] = {0.0: [], args.delay: []}
            for added in [0.0, *[*times] * args.repeats]:
                delay.value, requests.value, start = added, 0, time.perf_counter()
                answer = frame_of(name, read, djoin.join).compute()
                times[added].append(time.perf_counter() - start)
            require_equal(answer, with_duckdb(folder, name), name)
            near, far = (statistics.median(found[-args.repeats :]) for found in times.values())
            ratios.append(far / near)
            print(
                f"{name:<8}{requests.value} requests, {near:.2f} s, delayed {far:.2f} s, "
                f"ratio {far / near:.2f}",
                flush=True,
            )
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
