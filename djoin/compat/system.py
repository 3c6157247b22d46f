"""The cores and the bytes of memory that Dask finds this process may use.

Both respect a container's limits.
"""

from djoin.compat import private_imports

with private_imports():
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

__all__ = ["CPU_COUNT", "MEMORY_LIMIT"]
