"""Every private or undocumented part of Dask and distributed that djoin uses.

The rest of djoin reaches those parts only through the names here, so a new release of Dask can
break nothing outside this folder. Each module checks the hooks that it relies on, because Dask
would silently ignore an override of a method that it no longer has.

- ``patches``: the table of every change that djoin makes to Dask. ``fixes`` has what they run.
- ``expr``, ``top_n``: the expressions of Dask DataFrames, and djoin's own kinds of them.
- ``operations``, ``row_operations``: what one of Dask's steps does to a frame, and to each row.
- ``optimizer``: what djoin's pass needs to walk and rebuild an expression.
- ``takeover``: the hook through which ``accelerate`` gets Dask's merges and reads.
- ``tasks``, ``bag``: the nodes of a task graph, and the graphs of bags.
- ``local``, ``client``, ``scheduler``, ``worker``, ``system``: what runs the tasks.
- ``p2p``, ``reruns``: the shuffle service, and what the scheduler keeps.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import dask

# The same range as in pyproject.toml, which a test checks.
SUPPORTED_DASK = ">=2026.1.2,<2026.12"


def unsupported(what: str) -> ImportError:
    """The error for a Dask that lacks something."""
    return ImportError(
        f"djoin needs {what}, which Dask {dask.__version__} doesn't have. Install a release that "
        f'djoin supports: pip install "dask[dataframe,distributed]{SUPPORTED_DASK}"'
    )


@contextmanager
def private_imports() -> Iterator[None]:
    """Turn a failed import of one of Dask's names into an error that says what to install."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in ("dask", "distributed"):
            raise
        raise unsupported(f"a part of {error.name}") from error


def require_attributes(owner: object, *names: str) -> None:
    """Raise unless a class, module or object of Dask's has all of these attributes."""
    for name in names:
        if not hasattr(owner, name):
            raise unsupported(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")


def require_parameters(func: Callable[..., object], *names: str) -> None:
    """Raise unless a function or class of Dask's has a parameter with each of these names."""
    parameters = inspect.signature(func).parameters
    for name in names:
        if name not in parameters:
            raise unsupported(f"the {name} parameter of {func.__name__}")
