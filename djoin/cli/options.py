"""The flags that several commands share, and the callbacks that parse their values."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import click

from djoin.choices import Format


def _all_of(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Combine click's decorators into one, which lists its flags in the order given."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def comma_list(_context: object, _option: object, values: Sequence[str]) -> list[str] | None:
    """Parse a flag that may be repeated, or hold several values between commas."""
    return [item.strip() for value in values for item in value.split(",")] or None


def _dtypes(_context: object, _option: object, values: Sequence[str]) -> dict[str, str] | None:
    if not all("=" in value for value in values):
        raise click.BadParameter("write it as COLUMN=TYPE, such as zip=str")
    return dict(value.rsplit("=", 1) for value in values) or None


def _header(_context: object, _option: object, value: str) -> str | int | None:
    return None if value.lower() == "none" else int(value) if value.isdecimal() else value


def _separator(_context: object, _option: object, value: str | None) -> str | None:
    return "\t" if value in ("\\t", "tab") else value


def _writable_file(_context: object, _option: object, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} doesn't exist")
    return path


# The arguments of ``click.option`` for a flag that takes column names.
names: dict[str, Any] = {"multiple": True, "callback": comma_list, "metavar": "NAMES"}

keys = _all_of(
    click.option("--on", **names, help="The key column, or several between commas."),
    click.option("--left-on", **names, help="The left key, if the names differ."),
    click.option("--right-on", **names, help="The right key."),
)

# The options of ``djoin.read``.
reading = _all_of(
    click.option(
        "--format",
        metavar="|".join(get_args(Format)),
        help="The inputs' format, if the file names don't say.",
    ),
    click.option("--columns", **names, help="Read only these columns, and the key."),
    click.option("--sep", callback=_separator, help="A text file's separator."),
    click.option("--encoding", help="A text file's encoding, if not UTF-8."),
    click.option(
        "--header", default="infer", callback=_header, help="The header's row, from 0, or none."
    ),
    click.option("--names", **names, help="A text file's column names."),
    click.option("--decimal", help="A text file's decimal mark."),
    click.option(
        "--dtype",
        multiple=True,
        callback=_dtypes,
        metavar="COLUMN=TYPE",
        help="A text column's type.",
    ),
)

# Where the work runs, and where its counters go.
running = _all_of(
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    click.option(
        "--scheduler-file",
        type=click.Path(exists=True, dir_okay=False),
        help="Or on the one in this file.",
    ),
    click.option(
        "--counters",
        type=click.Path(dir_okay=False, path_type=Path),
        callback=_writable_file,
        help="Write the counters to this file as JSON.",
    ),
)
