"""A step of Dask's that applies one of djoin's functions to each partition of some Series."""

import operator
from typing import Any

from djoin.compat import private_imports
from djoin.compat.expr import graph_if_lowered

with private_imports():
    from dask.dataframe.dask_expr._expr import Elemwise


class RowFunction(Elemwise):  # type: ignore[misc]
    """The step ``func(*operands)``, where ``func`` treats each row by itself."""

    _parameters = ["func"]
    operation: Any = operator.call  # A built-in, so it gets no ``self``.
    __dask_graph__ = graph_if_lowered
