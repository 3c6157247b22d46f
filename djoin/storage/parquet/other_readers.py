"""Check the footers of Parquet files that Dask is to read for a query of djoin's."""

from collections.abc import Sequence
from typing import Any

from djoin.errors import DamagedFileError, InputError
from djoin.storage.parquet.footers import footer_of, read_footer
from djoin.storage.paths.files import file_at
from djoin.storage.paths.remote import in_parallel


def check_footers(fs: Any, locations: Sequence[str]) -> None:
    """Raise if one of these files on an fsspec file system has a footer that is damaged."""

    def check(location: str) -> None:
        try:
            footer_of(file_at(fs, location))
        except DamagedFileError:
            raise
        except InputError:
            pass  # Dask may have the keys of an encrypted file, or never open this one.

    in_parallel(check, locations)


def check_chunks(fs: Any, paths: Sequence[str]) -> None:
    """Raise unless pyarrow can describe every chunk of these files on one of its file systems.

    On such a file system Dask's optimiser asks it to, and it aborts the process if it can't.
    """

    def check(path: str) -> None:
        with fs.open_input_file(path) as stream:
            read_footer(stream, path, stream.size()).check_every_chunk()

    in_parallel(check, paths)
