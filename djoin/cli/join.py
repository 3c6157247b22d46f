"""``djoin join``."""

from pathlib import Path
from typing import Any

import click

import djoin
from djoin.cli import options

_HOWS = ("inner", "left", "right", "outer", "full", "semi", "leftsemi", "anti", "cross")
_JOIN_ARGUMENTS = ("on", "left_on", "right_on", "how", "strategy", "validate")
_STRATEGIES = ("auto", "shuffle", "broadcast", "aligned", "merge")


@click.command()
@click.argument("left")
@click.argument("right")
@click.option("--on", **options.names, help="The key column, or several between commas.")
@click.option("--left-on", **options.names, help="The left key, if the names differ.")
@click.option("--right-on", **options.names, help="The right key.")
@click.option("--how", type=click.Choice(_HOWS), default="inner", show_default=True)
@click.option("--strategy", type=click.Choice(_STRATEGIES), default="auto", show_default=True)
@click.option("--validate", metavar="1:1|1:m|m:1|m:m", help="Fail if a unique side repeats a key.")
@click.option("-o", "--output", metavar="OUT", help="A .csv file, a .parquet file or a folder.")
@click.option("--overwrite", is_flag=True, help="Replace OUT if it exists.")
@click.option(
    "--spreadsheet", is_flag=True, help="Keep CSV cells that start like a formula as text."
)
@click.option("--explain", is_flag=True, help="Print the plan, and run nothing.")
@options.reading
@options.running
def join(
    left: str,
    right: str,
    output: str | None,
    overwrite: bool,
    spreadsheet: bool,
    explain: bool,
    scheduler: str | None,
    scheduler_file: str | None,
    counters: Path | None,
    **given: Any,
) -> None:
    """Join two files, folders or globs. Without -o, CSV goes to standard output."""
    from djoin.cli import inputs, session
    from djoin.cli import output as writer

    if spreadsheet and output and not output.lower().endswith(".csv"):
        raise click.UsageError("--spreadsheet is for CSV output.")
    if output and not explain:
        writer.check_destination(output, overwrite)
    arguments = {name: given.pop(name) for name in _JOIN_ARGUMENTS}
    keys = [arguments["on"] or arguments[name] for name in ("left_on", "right_on")]
    frames = inputs.read_all((left, right), keys, **given)
    with session.connected(scheduler, scheduler_file, inputs.are_large(frames)) as client:
        result = djoin.join(frames[0], frames[1], **arguments)
        if explain:
            click.echo(djoin.explain(result))
            return
        with session.observed(client, counters):
            writer.write(result, output, client, overwrite, spreadsheet)
