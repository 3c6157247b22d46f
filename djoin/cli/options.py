"""The flags that several commands share, and the callbacks that parse their values."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click

from djoin.choices import Format, Ignore
from djoin.cli.wording import QUIET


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


def _by_column(_context: object, option: Any, values: Sequence[str]) -> dict[str, str] | None:
    """Parse a flag that gives a column a value. Between ``[ ]``, an ``=`` is part of the value."""
    pairs = [re.fullmatch(r"(?s)(.*)=(?![^\[]*\])(.*)", value) for value in values]
    if not all(pairs):
        example = "zip=str" if option.name.endswith("dtype") else "day=%d/%m/%Y"
        raise click.BadParameter(f"write it as {option.metavar}, such as {example}")
    return {pair[1]: pair[2] for pair in pairs if pair} or None


def _header(_context: object, _option: object, value: str | None) -> str | int | None:
    if value is None:
        return "infer"
    return None if value.lower() == "none" else int(value) if value.isdecimal() else value


def _character(_context: object, _option: object, value: str | None) -> str | None:
    return None if value is None or value.lower() in ("none", "") else value


def _separator(_context: object, _option: object, value: str | None) -> str | None:
    return "\t" if value in ("\\t", "tab") else value


def rows_or_share(_context: object, _option: object, value: str | None) -> float | None:
    """Parse a number of rows, or their share as a fraction or a percentage."""
    if value is None:
        return None
    try:
        if value.endswith("%"):
            return float(Decimal(value[:-1]) / 100)
        return int(value) if value.isdecimal() else float(value)
    except (ValueError, ArithmeticError):
        raise click.BadParameter("write a number of rows, or a share such as 0.05 or 5%") from None


# The arguments of ``click.option`` for a flag that takes column names.
names: dict[str, Any] = {"multiple": True, "callback": comma_list, "metavar": "NAMES"}

keys = _all_of(
    click.option("--on", **names, help="The key column, or several between commas."),
    click.option("--left-on", **names, help="The left key, if the names differ."),
    click.option("--right-on", **names, help="The right key."),
)

ignore = click.option(
    "--ignore",
    multiple=True,
    callback=comma_list,
    metavar=",".join(get_args(Ignore)),
    help="The differences between text keys that don't count.",
)

output = _all_of(
    click.option(
        "-o",
        "--output",
        metavar="OUT",
        help="A .csv, .tsv or .jsonl file, maybe compressed, a .parquet file or a folder.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace OUT if it exists."),
)

# The options of ``djoin.read``, each with the arguments of its ``click.option``.
_READING: dict[str, dict[str, Any]] = {
    "format": {
        "metavar": "|".join(get_args(Format)),
        "help": "The inputs' format, if the file names don't say.",
    },
    "columns": {**names, "help": "Read only these columns, and the key."},
    "sep": {"callback": _separator, "help": "A text file's separator."},
    "encoding": {"help": "A text file's encoding, if not UTF-8."},
    "header": {"callback": _header, "help": "The header's row, from 0, or none."},
    "names": {**names, "help": "A text file's column names."},
    "decimal": {"help": "A text file's decimal mark."},
    "thousands": {"help": "The mark between a CSV file's groups of digits."},
    "dtype": {
        "multiple": True,
        "callback": _by_column,
        "metavar": "COLUMN=TYPE",
        "help": "A text column's type.",
    },
    "date-format": {
        "multiple": True,
        "callback": _by_column,
        "metavar": "COLUMN=FORMAT",
        "help": "A text column's strptime format, such as day=%d/%m/%Y.",
    },
    "quote": {"callback": _character, "help": 'The quote, if not ", or none.'},
    "escape": {"callback": _character, "help": "The character that escapes a quote or separator."},
    "comment": {"callback": _character, "help": "The character that starts a line to skip."},
    "skip-footer": {"type": click.IntRange(min=0), "help": "The lines to skip at a file's end."},
    "nulls": {**names, "metavar": "WORDS", "help": "More spellings of null."},
    "trim": {"default": True, "help": "Whether to remove spaces around unquoted fields."},
}
READING = [name.replace("-", "_") for name in _READING]


def _reading(prefix: str) -> Callable[[Any], Any]:
    """Return the decorator for the reading flags. Those with a prefix are left out of the help."""
    flags = {name: f"--{prefix}{name}" for name in _READING}
    flags["trim"] += f"/--{prefix}no-trim"
    return _all_of(*(click.option(flags[x], **_READING[x], hidden=bool(prefix)) for x in flags))


reading = _reading("")
reading_two = _all_of(reading, _reading("left-"), _reading("right-"))
ONE_SIDE = (
    "Each flag from --format to --trim also has a form for one input, such as --left-encoding, "
    "--right-header or --left-no-trim."
)


def _note(context: click.Context, option: click.Parameter, value: Any) -> None:
    context.meta[f"djoin.{option.name}"] = value


def noted(name: str) -> Any:
    """Return the value of one of the ``running`` flags."""
    return click.get_current_context().meta[f"djoin.{name}"]


def _note_writable(context: click.Context, option: click.Parameter, path: Path | None) -> None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} doesn't exist")
    _note(context, option, path)


# Where the work runs, and where its counters go. ``session`` reads these, and no command does.
_flag = partial(click.option, expose_value=False, callback=_note)
running = _all_of(
    _flag("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    _flag(
        "--scheduler-file",
        type=click.Path(exists=True, dir_okay=False),
        help="Or on the one in this file.",
    ),
    _flag(
        "--counters",
        type=click.Path(dir_okay=False, path_type=Path),
        callback=_note_writable,
        help="Write the counters to this file as JSON.",
    ),
    _flag(
        "--quiet",
        is_flag=True,
        callback=lambda context, _, value: context.meta.update({QUIET: value}),
        help="Print only errors on standard error.",
    ),
)
