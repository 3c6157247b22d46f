"""The ``djoin join`` command, which runs ``join``, ``join_asof`` or ``join_between``."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import click

import djoin
from djoin.choices import Closed, Direction, How, HowAlias, Strategy, Validate
from djoin.cli import options
from djoin.cli.wording import Command

_KEYS, _GROUPS = ("on", "left_on", "right_on"), ("by", "left_by", "right_by")
_EVERY = "strategy", "suffixes", "max_unmatched"
_PAIRS = "how", "validate", "condition", "indicator"
# The flags that each kind of join takes. A kind is named by the flag that asks for it, and None
# is the ordinary join on equal keys.
_FLAGS_BY_KIND = {
    None: (*_KEYS, *_EVERY, *_PAIRS, "ignore", "nulls_equal"),
    "asof": (*_KEYS, *_GROUPS, *_EVERY, "asof", "tolerance", "no_exact"),
    "between": ("on", *_GROUPS, *_EVERY, *_PAIRS, "between", "closed"),
}


@click.command(cls=Command, epilog=options.ONE_SIDE)
@click.argument("left")
@click.argument("right")
@options.keys
@click.option(
    "--how", type=click.Choice(get_args(How) + get_args(HowAlias)), help="By default, inner."
)
@click.option("--strategy", type=click.Choice(get_args(Strategy)), help="By default, auto.")
@click.option(
    "--validate",
    metavar="|".join(choice for choice in get_args(Validate) if ":" in choice),
    help="Fail if a unique side repeats a key.",
)
@click.option("--condition", metavar="TEXT", help="What a pair must also meet, such as 'a < b'.")
@options.ignore
@click.option("--nulls-equal", is_flag=True, help="Let null keys match each other.")
@click.option(
    "--max-unmatched",
    metavar="N",
    callback=options.rows_or_share,
    help="Fail if more left rows find no match: a number, or a share such as 0.05 or 5%.",
)
@click.option("--indicator", is_flag=True, help="Add _merge, which says which sides a row is from.")
@click.option("--suffixes", nargs=2, metavar="L R", help="For shared names. By default, _x _y.")
@click.option("--select", **options.names, help="Give only these columns, in this order.")
@click.option(
    "--asof",
    type=click.Choice(get_args(Direction)),
    help="Take the right row whose key is nearest in this direction.",
)
@click.option("--tolerance", help="The furthest that an --asof match may lie, such as 5min or 10.")
@click.option("--no-exact", is_flag=True, help="With --asof, skip rows of the very same time.")
@click.option(
    "--between", nargs=2, metavar="START END", help="Take the right rows that span the left key."
)
@click.option(
    "--closed",
    type=click.Choice(get_args(Closed)),
    help="The ends that belong to a --between interval. By default, left.",
)
@click.option("--by", **options.names, help="Columns that must be equal in a join by time.")
@click.option("--left-by", **options.names, help="The left ones, if the names differ.")
@click.option("--right-by", **options.names, help="The right ones.")
@options.output
@click.option(
    "--spreadsheet", is_flag=True, help="Keep CSV cells that start like a formula as text."
)
@click.option("--explain", is_flag=True, help="Print the plan, and run nothing.")
@options.reading_two
@options.running
def join(
    left: str,
    right: str,
    output: str | None,
    overwrite: bool,
    spreadsheet: bool,
    explain: bool,
    select: list[str] | None,
    **given: Any,
) -> None:
    """Join two files, folders or globs. Without -o, CSV goes to standard output."""
    from djoin.cli import inputs, session
    from djoin.cli.output import writer_for

    write = None if explain else writer_for(output, overwrite=overwrite, spreadsheet=spreadsheet)
    flags = {
        name: given.pop(name) for name in {x for names in _FLAGS_BY_KIND.values() for x in names}
    }
    flags = {
        name: value for name, value in flags.items() if value is not None and value is not False
    }
    keys = [
        [x for name in (*names, "on", "by") for x in flags.get(name, ())] or None
        for names in (("left_on", "left_by"), ("right_on", "right_by", "between"))
    ]
    join_frames = _join_function(flags)
    frames = inputs.read_all((left, right), keys, **given)
    with session.connected(inputs.are_large(frames)) as client:
        result = inputs.selected(join_frames(*frames), select)
        if write is None:
            click.echo(djoin.explain(result))
            return
        with session.observed(client):
            write(result, client)


def _join_function(flags: dict[str, Any]) -> Callable[..., Any]:
    """Return the function of two frames that the flags ask for. Raise if they don't go together."""
    kind = next((name for name in ("asof", "between") if name in flags), None)
    for name in sorted(flags.keys() - {*_FLAGS_BY_KIND[kind]}):
        kinds = " or ".join(f"--{k}" for k, names in _FLAGS_BY_KIND.items() if k and name in names)
        problem = f"doesn't go with --{kind}" if kind else f"needs {kinds}"
        raise click.UsageError(f"--{name.replace('_', '-')} {problem}.")
    if kind == "asof":
        direction, exact = flags.pop("asof"), not flags.pop("no_exact", False)
        return partial(djoin.join_asof, direction=direction, allow_exact_matches=exact, **flags)
    if kind == "between":
        if "on" not in flags:
            raise click.UsageError("--between needs --on, with the left side's time.")
        start, end = flags.pop("between")
        return partial(djoin.join_between, start=start, end=end, **flags)
    return partial(djoin.join, **flags)
