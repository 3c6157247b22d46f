"""A check of the keyword arguments that djoin passes to Dask's undocumented functions."""

import inspect
from collections.abc import Callable

from djoin.compat import unsupported


def require_parameters(func: Callable[..., object], *names: str) -> None:
    """Raise unless a function or class of Dask's has a parameter with each of these names."""
    parameters = inspect.signature(func).parameters
    for name in names:
        if name not in parameters:
            raise unsupported(f"the {name} parameter of {func.__name__}")
