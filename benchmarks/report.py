"""Turn the times that ``python -m benchmarks --save`` kept into a table and a chart."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

Run = Mapping[str, Mapping[str, float]]  # Seconds, by workload and then by engine.

AS_FAST, AGAINST_PEER, AGAINST_FORCED = "Times as fast", "Against the peer", "Against forced"
_COLUMNS = {
    "djoin-cluster": "djoin, cluster",
    "dask-cluster": "Dask, cluster",
    AS_FAST: f"**{AS_FAST}**",
    "djoin": "djoin, threads",
    "duckdb": "DuckDB",
    "polars": "Polars",
    AGAINST_PEER: f"**{AGAINST_PEER}**",
    "reading": "Only reading",
    AGAINST_FORCED: AGAINST_FORCED,
    "daft": "Daft",
    "spark": "Spark",
}


def ratios(seconds: Mapping[str, float]) -> dict[str, float]:
    found = {}
    for name, over, under in (
        (AS_FAST, "dask-cluster", ["djoin-cluster"]),
        (AGAINST_PEER, "djoin", ["duckdb", "polars"]),
        (AGAINST_FORCED, "djoin", ["djoin-shuffle", "djoin-broadcast"]),
    ):
        if over in seconds and (times := [seconds[x] for x in under if x in seconds]):
            found[name] = seconds[over] / min(times)
    return found


def _over_runs(runs: Sequence[Run], workload: str, ratio: str) -> list[float]:
    found = (ratios(run.get(workload, {})) for run in runs)
    return sorted(each[ratio] for each in found if ratio in each)


def table(runs: Sequence[Run]) -> str:
    """Return a Markdown table of the first run's seconds, and each ratio's range over runs."""
    rows = {}
    for name, seconds in runs[0].items():
        rows[name] = {engine: f"{value:.2f}" for engine, value in seconds.items()}
        for ratio in (AS_FAST, AGAINST_PEER, AGAINST_FORCED):
            if values := [f"{value:.2f}" for value in _over_runs(runs, name, ratio)]:
                rows[name][ratio] = " to ".join(dict.fromkeys([values[0], values[-1]]))
    columns = [x for x in _COLUMNS if any(x in cells for cells in rows.values())]
    lines = [["Workload", *(_COLUMNS[x] for x in columns)], ["---", *["--:"] * len(columns)]]
    lines += [[name, *(cells.get(x, "") for x in columns)] for name, cells in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(runs: Sequence[Run], path: Path) -> None:
    """Draw the two main ratios of each workload, from the run that was worst for djoin."""
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 2, figsize=(10, 7), sharey=True, layout="constrained")
    titles = {
        AS_FAST: "Times as fast as stock Dask, on the cluster\n(more is better)",
        AGAINST_PEER: "Time against the faster of DuckDB and Polars\n(less is better)",
    }
    for ax, (ratio, title) in zip(axes, titles.items(), strict=True):
        worst = min if ratio == AS_FAST else max
        values = [worst(_over_runs(runs, name, ratio), default=float("nan")) for name in runs[0]]
        colours = ["#2f7ed8" if (v > 1) == (ratio == AS_FAST) else "#e0622b" for v in values]
        ax.bar_label(ax.barh(list(runs[0]), values, color=colours), fmt="%.2f", padding=3)
        ax.axvline(1, color="grey", linewidth=1)
        ax.set_title(title, fontsize=11)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("saved", type=Path, nargs="+", help="a file for each run")
    parser.add_argument("--chart", type=Path, help="where to draw it")
    args = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in args.saved]
    print(table(runs))
    if args.chart:
        chart(runs, args.chart)


if __name__ == "__main__":
    main()
