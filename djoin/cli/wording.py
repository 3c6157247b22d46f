"""Report an error in the words of the command that is running.

djoin's errors carry their advice as data (see ``djoin.messages``). Here an option becomes a flag
of the command, and a setting becomes an environment variable. Advice that the command has no flag
for is left out. The rest of a message, which may quote the user's data, is never rewritten.
"""

import shlex
import warnings
from contextlib import nullcontext
from typing import Any

import click

import djoin
from djoin.messages import Message, Option, Python, Setting, Shell, Term

# The keyword arguments whose flag has another name.
_FLAG_NAMES = {"direction": "asof"}
# Keys of click's ``Context.meta``: what to call temporary files, and whether --quiet was given.
ALIASES, QUIET = "djoin.aliases", "djoin.quiet"


def is_quiet() -> bool:
    """Return whether the running command is to print only errors on standard error."""
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(QUIET))


def remark(text: object) -> None:
    """Print something other than an error on standard error."""
    if not is_quiet():
        click.echo(text, err=True)


class Command(click.Command):
    """A command that reports a user's mistake as one message, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings(action="ignore") if is_quiet() else nullcontext():
                return super().invoke(ctx)
        except (click.ClickException, BrokenPipeError):
            raise  # Click handles these itself, and ends quietly when a pipe's reader has left.
        except (djoin.DJoinError, OSError) as error:
            text = Message.of(error).worded(self.word)
            for path, name in ctx.meta.get(ALIASES, {}).items():
                text = text.replace(path, name)
            raise click.ClickException(escape_control_characters(text)) from error

    def word(self, term: Term) -> str | None:
        """Return the term as this command's user would type it, or None if they can't."""
        match term:
            case Option(name, value):
                flags = {flag.name: flag for flag in self.params if isinstance(flag, click.Option)}
                flag = flags.get(_FLAG_NAMES.get(name, name))
                return None if flag is None else _flag_with_value(flag, value)
            case Setting(name):
                return f"the DASK_DJOIN__{name.upper().replace('-', '_')} environment variable"
            case Shell(text):
                return text
            case Python():
                return None


def _flag_with_value(flag: click.Option, value: Any) -> str | None:
    """Return what to type to give the flag a Python value, or None if it can't take that value."""
    name = max(flag.opts, key=len)
    if value is ...:
        return name
    if flag.is_flag:
        if value is False and flag.secondary_opts:
            return flag.secondary_opts[0]
        return name if value is True else None
    if isinstance(flag.type, click.Choice) and value not in flag.type.choices:
        return None
    arguments = _arguments(name, value)
    return " ".join(f"{name} {argument}" for argument in arguments) or None


def _arguments(flag: str, value: Any) -> list[str]:
    """Return the shell word for each use of the flag. This undoes the callbacks in ``options``."""
    match flag.rpartition("-")[2], value:
        case "header" | "quote", None:
            return ["none"]
        case "sep", "\t":
            return ["tab"]
        case _, None:
            return []
        case _, dict():
            # The quotes show where a column's name starts, even if the shell doesn't need them.
            return [_always_quoted(f"{column}={dtype}") for column, dtype in value.items()]
        case _, list() | tuple():
            words = [str(item) for item in value]
            survives = all("," not in word and word == word.strip() for word in words)
            return [shlex.quote(",".join(words))] if survives else []
        case _:
            return [shlex.quote(str(value))]


def _always_quoted(text: str) -> str:
    quoted = shlex.quote(text)
    return f"'{text}'" if quoted == text else quoted


def escape_control_characters(text: str) -> str:
    """Keep a file's name or contents from moving the cursor or recolouring the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
