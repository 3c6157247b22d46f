"""The ``djoin`` command. Dask and pandas load only once a command runs, so help is quick."""

import sys

import click

import djoin
from djoin.cli.join import join
from djoin.cli.submit import submit


@click.group(commands=[join, submit])
@click.version_option(djoin.__version__, prog_name="djoin")
def commands() -> None:
    """Join large datasets on Dask."""


def main() -> None:
    """A user's mistake gives one message and no traceback."""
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


def _for_terminal(message: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
