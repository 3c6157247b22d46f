"""Choose where a command's work runs, and show its progress and counters on standard error."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click
import dask.config
from distributed import Client, LocalCluster
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import djoin
from djoin.cli.options import noted
from djoin.cli.pipes import temporary_folder
from djoin.cli.wording import is_quiet, remark
from djoin.observe.cluster.remote import require_same_version
from djoin.observe.display.dashboard import PAGE
from djoin.observe.display.progress import polling

# A wrong address should fail quickly, unless the user has set a timeout of their own.
_DASK_DEFAULT_TIMEOUT, _QUICK_TIMEOUT = "30s", "5s"


@contextmanager
def connected(needs_cluster: bool) -> Iterator[Any]:
    """Yield a client for the scheduler that the flags or Dask's configuration name.

    If none is named, start a local cluster if ``needs_cluster``, or else yield None for threads.
    """
    address, scheduler_file = noted("scheduler"), noted("scheduler_file")
    if address and scheduler_file:
        raise click.UsageError("Pass --scheduler or --scheduler-file, not both.")
    if not scheduler_file:
        address = address or dask.config.get("scheduler-address", None)
    with ExitStack() as stack:
        client = None
        if address or scheduler_file:
            client = stack.enter_context(_connect(address, scheduler_file))
            require_same_version(client)
            if not client.nthreads():
                remark("The scheduler has no workers yet. Waiting for one.")
                client.wait_for_workers(1)
                require_same_version(client)
        elif needs_cluster:
            loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            # Workers that get a signal along with this process leave their folders behind.
            options = {"local_directory": stack.enter_context(temporary_folder()), **loopback}
            cluster = stack.enter_context(LocalCluster(silence_logs=logging.CRITICAL, **options))
            client = stack.enter_context(Client(cluster))
        # Ctrl-C closes the client, which cancels the work. Dask would log its abandoned wait.
        logging.getLogger("asyncio").addFilter(lambda record: "AllExit" not in record.getMessage())
        yield client


def _connect(address: str | None, scheduler_file: str | None) -> Any:
    timeout = dask.config.get("distributed.comm.timeouts.connect")
    try:
        if scheduler_file:  # Dask would wait for ever on a file that it can't parse.
            address = json.loads(Path(scheduler_file).read_text())["address"]
        return Client(
            address, timeout=_QUICK_TIMEOUT if timeout == _DASK_DEFAULT_TIMEOUT else timeout
        )
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise click.ClickException(
            f"Can't reach a Dask scheduler at {address or scheduler_file} ({error}). Check the "
            "address and the TLS settings, and that `dask scheduler` is running there."
        ) from error


@contextmanager
def observed(client: Any, shown: bool = True, name: str | None = None) -> Iterator[djoin.Run]:
    """Track the block's work with a progress bar, then save its counters, and show them.

    The run has the command's name, unless it is given another.
    """
    run, name = None, name or click.get_current_context().command_path
    counters_file = noted("counters")
    try:
        with ExitStack() as display, djoin.track(name, reorder=counters_file is None) as run:
            if client is not None:
                link = client.dashboard_link.removesuffix("status") + PAGE
                remark(f"Dashboard: {link}")
            display.enter_context(_progress_bar(run))
            yield run
    except SystemExit:  # A job that exits with a failing status still has counters to show.
        _report_counters(run, counters_file, shown)
        raise
    _report_counters(run, counters_file, shown)


def _report_counters(run: Any, counters_file: Path | None, shown: bool) -> None:
    if run.counters and shown:
        remark(run)
    if counters_file is not None:
        counters_file.write_text(json.dumps(run.counters, indent=2) + "\n")


@contextmanager
def _progress_bar(run: djoin.Run) -> Iterator[None]:
    """Show the run's finished and planned tasks during the block, on a terminal only."""
    console = Console(stderr=True)
    if is_quiet() or not console.is_terminal:
        yield
        return
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    # Rich would reflow a command's data if it took over standard output.
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task("Tasks", total=None)

    def show(done: int, planned: int) -> None:
        bar.update(task, completed=done, total=planned or None)

    with bar, polling(run._progress, show):
        yield
