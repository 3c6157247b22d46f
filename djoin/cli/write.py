"""The commands ``write``, ``upsert`` and ``compact``, which store a dataset and change one."""

import json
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
@click.option("--batch", metavar="NAME", help="Replace what a write of this name added.")
@options.reading
@options.running
def write(
    source: str,
    dest: str,
    on: list[str] | None,
    buckets: int | None,
    **given: Any,
) -> None:
    """Store a file, folder or glob as Parquet buckets that later joins needn't shuffle."""
    from djoin.cli import inputs, session

    flags = {name: given.pop(name) for name in ("sort", "overwrite", "append", "batch")}
    if not on and not flags["append"]:
        raise click.UsageError("Pass --on with the key that later joins will use.")
    frames = inputs.read_all([source], [on], **given)
    partitioner = djoin.HashPartitioner(buckets) if buckets else None
    with session.connected(inputs.are_large(frames)) as client, session.observed(client):
        djoin.write(frames[0], dest, on=on, partitioner=partitioner, **flags)


@click.command(cls=Command)
@click.argument("target")
@click.argument("changes")
@click.option("--on", **options.names, help="The key. By default, the dataset's own.")
@click.option("--latest", metavar="COLUMN", help="Of one key's rows, the highest here wins.")
@click.option("--delete", metavar="COLUMN", help="A change that is true here removes its key.")
@options.reading
@options.running
def upsert(
    target: str,
    changes: str,
    on: list[str] | None,
    latest: str | None,
    delete: str | None,
    **given: Any,
) -> None:
    """Replace the rows of a dataset whose key is in CHANGES, and add the others."""
    from djoin.cli import inputs, session

    frames = inputs.read_all([changes], [[*(on or ()), *filter(None, (latest, delete))]], **given)
    with session.connected(inputs.are_large(frames)) as client, session.observed(client):
        counts = djoin.upsert(target, frames[0], on, latest=latest, delete=delete)
    click.echo(json.dumps(counts))


@click.command(cls=Command)
@click.argument("target")
@click.option("--buckets", type=click.IntRange(min=1), help="Move the rows to so many.")
@options.running
def compact(target: str, buckets: int | None) -> None:
    """Merge a dataset's small files, and keep its layout."""
    from djoin.cli import session

    with session.connected(needs_cluster=False) as client, session.observed(client):
        djoin.compact(target, partitioner=djoin.HashPartitioner(buckets) if buckets else None)
