"""``write``."""

from collections.abc import Mapping
from typing import Any

from djoin.api.arguments import check_partitioner
from djoin.frame import write as store
from djoin.plan.partitioners import Partitioner
from djoin.storage.dataset.writer import Destination
from djoin.storage.files import Path


def write(
    frame: Any,
    path: Path,
    *,
    on: Any = None,
    partitioner: Partitioner | None = None,
    sort: bool = False,
    overwrite: bool = False,
    append: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Store a frame now as a folder of Parquet files, laid out so that joins needn't shuffle it.

    A task holds one bucket. A write that fails leaves the old dataset whole, and ``path`` may
    be one of the frame's inputs.

    Parameters
    ----------
    on, partitioner, sort
        As in ``partition``. Given only ``on``, a ``HashPartitioner`` is sized to the data.
    overwrite
        Replace the dataset. Files that djoin didn't write are never deleted.
    append
        Add the rows in the dataset's own layout.

    Examples
    --------
    >>> import tempfile, pandas as pd, djoin
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(pd.DataFrame({"k": [1, 2]}), folder, on="k")
    ...     djoin.explain(djoin.join(folder, folder)).strategy
    'aligned'
    """
    checked = None if partitioner is None else check_partitioner(partitioner)
    store.write(
        frame, Destination(path, storage_options, overwrite, append), on, checked, bool(sort)
    )
