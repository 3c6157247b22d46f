"""The ``djoin diagnose`` command, which prints the report of ``djoin.diagnose``."""

import json
import math
from dataclasses import replace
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
@options.ignore
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@options.reading_two
@options.running
def diagnose(
    left: str,
    right: str,
    ignore: list[str] | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Say how many rows a join would give, and why some don't match."""
    from djoin.cli import inputs, session

    keys = {name: given.pop(name) for name in ("on", "left_on", "right_on")}
    named = [keys["on"] or keys[name] for name in ("left_on", "right_on")]
    frames = inputs.read_all((left, right), named, **given)
    with session.connected(inputs.are_large(frames)) as client, session.observed(client):
        found = djoin.diagnose(frames[0], frames[1], ignore=ignore or (), **keys)  # type: ignore[arg-type]
    word = cast(Command, click.get_current_context().command).word
    hints = [hint.worded(word) if isinstance(hint, Message) else hint for hint in found.hints]
    found = replace(found, hints=hints)
    click.echo(json.dumps(_as_data(found), indent=2) if as_json else found)


def _as_data(found: "djoin.Diagnosis") -> dict[str, Any]:
    """Return the attributes. A sample becomes a list, since JSON's keys can only be text."""

    def summary(side: Any) -> dict[str, Any]:
        return {
            name: value
            if isinstance(value, int)
            else [{"key": _json_key(key), "rows": rows} for key, rows in value.items()]
            for name, value in vars(side).items()
        }

    return {
        "output_rows": found.output_rows,
        "cardinality": found.cardinality,
        "left": summary(found.left),
        "right": summary(found.right),
        "heaviest": [x._asdict() | {"key": _json_key(x.key)} for x in found.heaviest],
        "hints": found.hints,
    }


def _json_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return list(map(_json_key, key))
    return (
        key if isinstance(key, int) or (isinstance(key, float) and math.isfinite(key)) else str(key)
    )
