"""The ``djoin`` command, a thin layer over the Python API.

- ``join``, ``diagnose``, ``diff``, ``write``, ``submit`` and ``compile`` have the commands.
- ``options`` holds the flags that they share.
- ``inputs`` opens a command's inputs, and ``output`` chooses the writer for ``-o``.
- ``pipes`` saves standard input, or a pipe, as a file.
- ``session`` connects to a scheduler, and shows progress and counters.
- ``wording`` reports an error with flags in place of Python's keywords.

``inputs``, ``output`` and ``session`` load Dask and pandas, which takes seconds. A command imports
them only once it runs, so that ``--help`` is quick.
"""

import atexit
import gc
import signal
import sys

import click

import djoin
from djoin.cli.compile import compile_kernels
from djoin.cli.diagnose import diagnose
from djoin.cli.diff import diff
from djoin.cli.join import join
from djoin.cli.submit import submit
from djoin.cli.write import compact, upsert, write


@click.group(commands=[compact, compile_kernels, diagnose, diff, join, submit, upsert, write])
@click.version_option(djoin.__version__, prog_name="djoin")
def commands() -> None:
    """Join large datasets on Dask."""


class _Termination:
    """The handler that makes SIGTERM end a command as Ctrl-C does, which removes its files."""

    has_come = False

    def handle(self, *_: object) -> None:
        # ``timeout`` sends the signal twice, and the second mustn't cut the cleaning short.
        if not self.has_come:
            self.has_come = True
            raise KeyboardInterrupt


def main() -> None:
    """Run the command in ``sys.argv``, and exit with its status."""
    # The imports make many lasting objects. Collecting among them would take a fifth of start-up.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    termination = _Termination()
    previous = signal.signal(signal.SIGTERM, termination.handle)
    try:
        status = commands.main(prog_name="djoin", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Cancelled.", err=True)
        sys.exit(143 if termination.has_come else 130)
    finally:
        if not termination.has_come:
            signal.signal(signal.SIGTERM, previous)
    sys.exit(status)
