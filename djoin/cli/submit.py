"""The ``djoin submit`` command, which runs a Python script with a Dask client ready."""

import runpy
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

import djoin
from djoin.cli import options
from djoin.cli.wording import Command
from djoin.messages import Term, in_python


class _JobCommand(Command):
    """A command that runs a Python job, which has its own arguments and its own errors."""

    def word(self, term: Term) -> str | None:
        """Keep Python's words, since the job's author mends an error in the job's code."""
        return in_python(term)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Set aside what follows ``--``, so that ``--py-files a.py b.py`` can't swallow it."""
        at = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["job_arguments"] = args[at + 1 :]
        return rest


@click.command(cls=_JobCommand)
@click.argument("job", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("more_files", nargs=-1, metavar="[-- ARGS]")
@click.option(
    "--py-files",
    multiple=True,
    callback=options.comma_list,
    metavar="FILES",
    help=".py or .zip files that the job imports, sent to the scheduler and every worker.",
)
@click.option(
    "--accelerate",
    is_flag=True,
    help="Run the job's own Dask merges and Parquet reads with djoin, as djoin.accelerate() does.",
)
@options.running
def submit(
    job: Path,
    more_files: tuple[str, ...],
    py_files: list[str] | None,
    accelerate: bool,
    job_arguments: list[str],
) -> Any:
    """Run a Python job with a Dask client ready, count its work, and exit as it does."""
    if more_files and not py_files:
        raise click.UsageError(f"Put the job's own arguments after --, as in: -- {more_files[0]}")
    files = [Path(name).resolve() for name in (*(py_files or ()), *more_files)]
    for file in files:
        if not file.is_file() or file.suffix not in (".py", ".zip"):
            raise click.BadParameter(f"{file} isn't a .py or .zip file", param_hint="--py-files")
    from djoin.cli import session

    imports = [file.parent if file.suffix == ".py" else file for file in files]
    sys.path[:0] = map(str, [job.resolve().parent, *imports])
    with session.connected(needs_cluster=True) as client:
        for file in files:
            client.upload_file(str(file))
        try:
            speed = djoin.accelerate() if accelerate else nullcontext()
            with speed, session.observed(client, name=job.name):
                _run_job(job, job_arguments)
        except SystemExit as stop:
            return stop.code
    return 0


def _run_job(job: Path, arguments: list[str]) -> None:
    """Run the script as ``__main__``. If it fails, raise ``SystemExit`` or djoin's own error."""
    sys.argv = [str(job), *arguments]
    try:
        runpy.run_path(str(job), run_name="__main__")
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
    except djoin.DJoinError:
        raise
    except Exception as error:  # A bug in the job, whose author needs the traceback.
        frames = error.__traceback__  # Shown from the job's first frame, without djoin's own.
        while frames and frames.tb_frame.f_code.co_filename != str(job):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        raise SystemExit(1) from None
