"""The removal of the locks that Python 3.11 puts on the cached properties of Dask's expressions.

There, all instances of a class share one lock for each ``cached_property``. Asking for the
``divisions`` of a step above a sort waits for the cluster, with that lock held. A ``LocalCluster``
builds graphs on a thread of the same process, one at a time. If it is still building an earlier
one, such as that of a ``persist``, it needs the lock too, and neither thread ever goes on.

Python 3.12 has no such locks, so expressions already work without them.
"""

import sys
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from djoin.compat import private_imports

with private_imports():
    from dask._expr import Expr


def unlock_cached_properties(kind: type[Any] = Expr) -> None:
    """Remove the locks from a class of expression, and from its subclasses that exist by now."""
    if sys.version_info < (3, 12):
        for attribute in (x for base in kind.__mro__ for x in vars(base).values()):
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = nullcontext()
        for subclass in kind.__subclasses__():
            unlock_cached_properties(subclass)
