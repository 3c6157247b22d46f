"""What Dask finds out about the system, and the order in which it lists files.

The cores and the bytes of memory that this process may use both respect a container's limits.
"""

from djoin.compat import private_imports

with private_imports():
    from dask.system import CPU_COUNT
    from dask.utils import natural_sort_key
    from distributed.system import MEMORY_LIMIT

__all__ = ["CPU_COUNT", "MEMORY_LIMIT", "natural_sort_key"]
