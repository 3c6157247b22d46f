"""The ``djoin write`` command, which stores an input as a dataset with ``djoin.write``."""

from pathlib import Path
from typing import Any

import click

import djoin
from djoin.cli import options
from djoin.cli.wording import Command


@click.command(cls=Command)
@click.argument("source")
@click.argument("dest")
@click.option("--on", **options.names, help="The key column, or several between commas.")
@click.option("--buckets", type=click.IntRange(min=1), help="How many. By default, by size.")
@click.option("--sort", is_flag=True, help="Sort each bucket by the key.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset in DEST.")
@click.option("--append", is_flag=True, help="Add to it, in its own layout.")
@options.reading
@options.running
def write(
    source: str,
    dest: str,
    on: list[str] | None,
    buckets: int | None,
    scheduler: str | None,
    scheduler_file: str | None,
    counters: Path | None,
    **given: Any,
) -> None:
    """Store a file, folder or glob as Parquet buckets that later joins needn't shuffle."""
    from djoin.cli import inputs, session

    flags = {name: given.pop(name) for name in ("sort", "overwrite", "append")}
    if not on and not flags["append"]:
        raise click.UsageError("Pass --on with the key that later joins will use.")
    frames = inputs.read_all([source], [on], **given)
    partitioner = djoin.HashPartitioner(buckets) if buckets else None
    with (
        session.connected(scheduler, scheduler_file, inputs.are_large(frames)) as client,
        session.observed(client, counters),
    ):
        djoin.write(frames[0], dest, on=on, partitioner=partitioner, **flags)
