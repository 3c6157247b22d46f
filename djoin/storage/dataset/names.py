"""The names of djoin's own files in a dataset's folder. docs/format.md lists them."""

import re

from djoin.storage.paths.walk import COMMIT_MARKER_PREFIX

MANIFEST_NAME = "_djoin.json"
KEPT_FOLDER = "_djoin.replaced"

# Each of these holds the id of the write that made the file.
_ID = "(?P<write_id>[0-9a-f]{12})"
PARQUET_FILE = re.compile(rf"(part-\d+|columns)-djoin-{_ID}\.parquet")
TEMPORARY_FILE = re.compile(
    rf"(_djoin-|{COMMIT_MARKER_PREFIX}){_ID}(\.parquet|\.pending|-\w+\.(staged|lease))"
)


def write_id_of(name: str) -> str | None:
    """Return the id of the write that made a file, or None if the file isn't djoin's."""
    match = PARQUET_FILE.fullmatch(name) or TEMPORARY_FILE.fullmatch(name)
    return match["write_id"] if match else None


def marker_name(write_id: str) -> str:
    """Return the name of a write's marker file.

    While the marker exists, that write's files count only if the manifest lists them. Other
    programs know no manifest. They take the marker for Parquet, which it isn't, and so they raise.
    """
    return f"{COMMIT_MARKER_PREFIX}{write_id}.parquet"


def marker_names(write_id: str) -> set[str]:
    """Return the names that a write's marker may have, which include that of earlier releases."""
    return {marker_name(write_id), f"_djoin-{write_id}.pending"}


def kept_name(name: str) -> str:
    """Return the path below the folder where a replaced file waits, unseen by other programs."""
    return f"{KEPT_FOLDER}/{name.removesuffix('.parquet')}.replaced"
