"""The ``djoin`` command. Dask and pandas load only once a command runs, so help is quick."""

import atexit
import gc
import re
import sys

import click

import djoin
from djoin.cli.diagnose import diagnose
from djoin.cli.join import join
from djoin.cli.submit import submit
from djoin.cli.write import write


@click.group(commands=[diagnose, join, submit, write])
@click.version_option(djoin.__version__, prog_name="djoin")
def commands() -> None:
    """Join large datasets on Dask."""


def main() -> None:
    """A user's mistake gives one message and no traceback."""
    # The imports make many lasting objects, and collecting among them takes a fifth of a start.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        status = commands.main(prog_name="djoin", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Cancelled.", err=True)
        sys.exit(130)
    except (djoin.DJoinError, OSError) as error:
        click.ClickException(_for_terminal(str(error))).show()
        sys.exit(1)
    sys.exit(status)


# Messages name Python's keywords, which a command's user knows as flags.
_KEYWORDS = "sep|encoding|header|names|columns|format|decimal|dtype|validate|strategy|how|sort"
_AS_FLAGS = (
    (r"dtype=\{'?(.*?)'?: 'str'\}", r"--dtype '\1=str'"),
    (r"(?<= )(overwrite|append)=True", r"--\1"),
    (r"(?<= )(left|right)_(on|by)=", r"--\1-\2"),
    (rf"(?<![^ ])({_KEYWORDS})='([\w-]+)'", r"--\1 \2"),
    (rf"(?<![^ ])({_KEYWORDS}|on|by)=(?=[ ,.])", r"--\1"),
)


def _for_terminal(message: str) -> str:
    for pattern, flag in _AS_FLAGS:
        message = re.sub(pattern, flag, message)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
