"""The insides of Dask's bags."""

from dask.bag.core import optimize as optimize_bag
from dask.bag.core import reify

__all__ = ["optimize_bag", "reify"]
