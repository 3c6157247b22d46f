"""How long djoin takes to start, in new processes, with its kernel cache empty and then filled."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_DEMO = Path(__file__).parents[1] / "examples" / "flights.py"


def seconds(arguments: list[str], cache: str) -> float:
    start, env = time.perf_counter(), {**os.environ, "NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, *arguments], env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.starting", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="warm runs of each")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{name}.csv") for name in ("a", "b")]
        for file in files:
            rows = (f"{i},{file.stem}{i}\n" for i in range(1000))
            file.write_text(f"id,{file.stem}\n" + "".join(rows))
        jobs = {
            "djoin --help": ["-m", "djoin", "--help"],
            "djoin join, 1,000 rows": ["-m", "djoin", "join", *map(str, files), "--on", "id"],
            "the demo": [str(_DEMO)],
        }
        for name, arguments in jobs.items():
            cache = tempfile.mkdtemp(dir=folder)
            cold, *warm = (seconds(arguments, cache) for _ in range(1 + args.repeats))
            print(f"{name}: cold {cold:.2f} s, warm {statistics.median(warm):.2f} s", flush=True)


if __name__ == "__main__":
    main()
