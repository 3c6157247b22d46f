"""The ``djoin diagnose`` command, which prints the report of ``djoin.diagnose``."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import click

import djoin
from djoin.cli import options
from djoin.cli.wording import Command
from djoin.messages import Message


@click.command(cls=Command, epilog=options.ONE_SIDE)
@click.argument("left")
@click.argument("right")
@options.keys
@options.reading_two
@options.running
def diagnose(
    left: str,
    right: str,
    scheduler: str | None,
    scheduler_file: str | None,
    counters: Path | None,
    **given: Any,
) -> None:
    """Say how many rows a join would give, and why some don't match."""
    from djoin.cli import inputs, session

    keys = {name: given.pop(name) for name in ("on", "left_on", "right_on")}
    named = [keys["on"] or keys[name] for name in ("left_on", "right_on")]
    frames = inputs.read_all((left, right), named, **given)
    with (
        session.connected(scheduler, scheduler_file, inputs.are_large(frames)) as client,
        session.observed(client, counters),
    ):
        found = djoin.diagnose(frames[0], frames[1], **keys)
    word = cast(Command, click.get_current_context().command).word
    hints = [hint.worded(word) if isinstance(hint, Message) else hint for hint in found.hints]
    click.echo(replace(found, hints=hints))
