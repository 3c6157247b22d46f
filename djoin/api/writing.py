"""The public ``write``, which stores a frame as a dataset that is partitioned by key."""

from collections.abc import Mapping
from typing import Any

from djoin.api.arguments import check_partitioner
from djoin.api.hints import FrameKey, FrameLike
from djoin.frame.writing.write import write as write_frame
from djoin.plan.partitioners import Partitioner
from djoin.storage.dataset.writer import Destination
from djoin.storage.files import Path


def write(
    frame: FrameLike,
    path: Path,
    *,
    on: FrameKey | None = None,
    partitioner: Partitioner | None = None,
    sort: bool = False,
    overwrite: bool = False,
    append: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Store a frame as a folder of Parquet files, partitioned so that joins needn't shuffle it.

    The call computes at once. A task holds one partition, which is called a bucket once it is
    stored. A write that fails leaves the old dataset whole, and ``path`` may be a dataset that
    the frame itself reads.

    Parameters
    ----------
    on, partitioner, sort
        As in ``partition``. Given only ``on``, the partitioner is a ``HashPartitioner`` with a
        number of buckets that suits the data's size.
    overwrite
        Replace the dataset at ``path``. Files that djoin didn't write are never deleted.
    append
        Add the rows to the dataset at ``path``, partitioned and sorted as it already is.
    storage_options
        Options for fsspec's file system, such as credentials.

    Examples
    --------
    >>> import tempfile, pandas as pd, djoin
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(pd.DataFrame({"k": [1, 2]}), folder, on="k")
    ...     djoin.explain(djoin.join(folder, folder)).strategy
    'aligned'
    """
    checked = None if partitioner is None else check_partitioner(partitioner)
    write_frame(
        frame, Destination(path, storage_options, overwrite, append), on, checked, bool(sort)
    )
