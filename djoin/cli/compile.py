"""``djoin compile``, which fills the cache of kernels by running common steps on made-up tables."""

import tempfile
from pathlib import Path

import click

import djoin
from djoin.cli.wording import Command

_KEYS = 100_000


@click.command("compile", cls=Command)
def compile_kernels() -> None:
    """Compile the common kernels now, as when an image is built, so that no job waits for them."""
    import dask

    with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="sync"):
        _run_common_steps(*_write_tables(Path(folder)))


def _write_tables(folder: Path) -> tuple[Path, Path]:
    """Write a large and a small table, each with keys of the common kinds."""
    import numpy as np
    import pandas as pd

    from djoin.storage.parquet.decoding.decoder import FEWEST_ROWS

    numbers = np.arange(_KEYS)
    keys = pd.DataFrame(
        {
            "serial": numbers,
            "sparse": numbers * 2**40,
            "narrow": pd.array(numbers, "Int32"),
            "name": numbers.astype(str),
            "kind": (numbers % 7).astype(str),
            "time": numbers.astype("datetime64[s]"),
            "amount": numbers / 4,
        }
    )
    keys.loc[::50, ["narrow", "name", "amount"]] = None
    large, small = folder / "large.parquet", folder / "small.csv"
    keys.sample(FEWEST_ROWS, replace=True, random_state=0).to_parquet(large, index=False)
    keys[::4].to_csv(small, index=False)
    return large, small


def _run_common_steps(large: Path, small: Path) -> None:
    facts = djoin.read(large)
    few = djoin.read(small, dtype={"name": "str", "kind": "str", "time": "datetime64[s]"})
    for keys in (["serial"], ["sparse"], ["narrow"], ["name"], ["serial", "narrow"]):
        djoin.join(facts, few, on=keys, strategy="broadcast").compute()
        djoin.join(few, facts, on=keys, how="outer", strategy="shuffle", npartitions=2).compute()
    djoin.join(few, facts, on="serial", how="outer", broadcast="right").compute()
    rows = djoin.join(facts, few, on="serial", how="left", suffixes=("", "_small"))
    rows = rows[(rows.amount > 9) & (rows.time > "1970") & (rows.kind != "0")]
    rows = rows[(rows.serial <= rows["sparse"]) & rows.name.str.contains("1")]
    for keys in (["kind_small"], ["kind", "name_small"], ["narrow", "sparse", "name"]):
        totals = rows.groupby(keys)[["amount", "serial"]].agg(["sum", "mean", "min", "count"])
        totals.compute()
    rows.sort_values(["kind", "amount"]).compute()
    rows.nlargest(10, "amount").compute()
    djoin.join_asof(facts, few, on="time", by="kind").compute()
