"""Turn the times that ``python -m benchmarks --save`` kept into a table and a chart."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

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


def table(results: Mapping[str, Mapping[str, float]]) -> str:
    lines = [["Workload", *_COLUMNS.values()], ["---", *["--:"] * len(_COLUMNS)]]
    for name, seconds in results.items():
        cells = {**seconds, **ratios(seconds)}
        lines.append([name, *(f"{cells[x]:.2f}" if x in cells else "" for x in _COLUMNS)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(results: Mapping[str, Mapping[str, float]], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 2, figsize=(10, 7), sharey=True, layout="constrained")
    titles = {
        AS_FAST: "Times as fast as stock Dask, on the cluster\n(more is better)",
        AGAINST_PEER: "Time against the faster of DuckDB and Polars\n(less is better)",
    }
    for ax, (ratio, title) in zip(axes, titles.items(), strict=True):
        values = [ratios(seconds).get(ratio, float("nan")) for seconds in results.values()]
        colours = ["#2f7ed8" if (v > 1) == (ratio == AS_FAST) else "#e0622b" for v in values]
        ax.bar_label(ax.barh(list(results), values, color=colours), fmt="%.2f", padding=3)
        ax.axvline(1, color="grey", linewidth=1)
        ax.set_title(title, fontsize=11)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("saved", type=Path)
    parser.add_argument("--chart", type=Path, help="where to draw it")
    args = parser.parse_args()
    results = json.loads(args.saved.read_text())
    print(table(results))
    if args.chart:
        chart(results, args.chart)


if __name__ == "__main__":
    main()
