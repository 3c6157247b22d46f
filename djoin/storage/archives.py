"""Unpack a compressed file, which for a zip means finding its one data file."""

from typing import Any
from zipfile import ZipFile

import fsspec.compression

from djoin.errors import InputError
from djoin.storage.files import File
from djoin.storage.walk import is_hidden

_NAMES_SHOWN = 3


def unpacked(file: File, stored: Any) -> Any:
    """Return a stream of a file's contents, given the open stream of its stored bytes."""
    if file.compression is None:
        return stored
    if file.compression != "zip":
        return fsspec.compression.compr[file.compression](stored, mode="rb")
    archive = ZipFile(stored)
    members = [member for member in archive.infolist() if not member.is_dir()]
    if len(members) > 1:  # macOS adds __MACOSX/ and .DS_Store to what it packs.
        members = [member for member in members if not is_hidden(member.filename)]
    if not members:
        raise InputError(f"{file.path} holds no data file.")
    if len(members) > 1:
        names = [member.filename for member in members]
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if names[_NAMES_SHOWN:] else "")
        raise InputError(
            f"{file.path} holds several files ({shown}). Pick one by its name, or several by a "
            f"glob, as in zip://{names[0]}::{file.path}"
        )
    return archive.open(members[0])
