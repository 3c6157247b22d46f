"""Standard input and pipes as a command's inputs.

A pipe can be read only once, and only in order. So it is first copied to a temporary file, which
lasts as long as the command.
"""

import shutil
import stat
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import dask.config

from djoin.cli.wording import ALIASES


def is_pipe(path: str) -> bool:
    with suppress(OSError, ValueError):
        return path in ("-", "/dev/stdin") or stat.S_ISFIFO(Path(path).stat().st_mode)
    return False


def temporary_folder() -> TemporaryDirectory[str]:
    """Return a new folder in Dask's temporary directory."""
    if parent := dask.config.get("temporary-directory", None):
        Path(parent).mkdir(parents=True, exist_ok=True)
    return TemporaryDirectory(prefix="djoin-", dir=parent, ignore_cleanup_errors=True)


def saved(path: str) -> str:
    """Read a pipe to its end, and return the path of its copy."""
    context = click.get_current_context()
    aliases = context.meta.setdefault(ALIASES, {})
    name = "standard input" if path in ("-", "/dev/stdin") else path
    if name in aliases.values():
        raise click.UsageError(f"Only one input can be {name}.")
    folder = context.with_resource(temporary_folder())
    # A named pipe's ending still shows its format.
    copy = Path(folder, "stdin" if name != path else Path(path).name)
    with (
        nullcontext(sys.stdin.buffer) if name != path else Path(path).open("rb") as pipe,
        copy.open("wb") as file,
    ):
        shutil.copyfileobj(pipe, file)
    aliases[str(copy)] = name
    return str(copy)
