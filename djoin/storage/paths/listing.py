"""Choose the data files behind a path, a folder, a glob or a URL, and tell their format."""

import glob
import operator
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import unquote

from djoin.compat.system import natural_sort_key
from djoin.errors import InputError, MissingFileError
from djoin.locations import (
    Path,
    has_query,
    is_http,
    name_of,
    printable,
    reporting,
)
from djoin.messages import Message, Option, Phrase
from djoin.storage.paths.files import (
    BINARY_FORMATS,
    FILE_ENDINGS,
    PARQUET_MAGIC,
    File,
    file_at,
    format_named,
    without_compression,
)
from djoin.storage.paths.hive import Folders, folders_in_list, pairs_in
from djoin.storage.paths.other_formats import is_spreadsheet, spreadsheet_error
from djoin.storage.paths.remote import in_parallel
from djoin.storage.paths.walk import LocatedPath, Walker, child, is_folder, split_glob
from djoin.storage.tables.formats import ICEBERG_METADATA, questions_above, require_no_table

_ENDING = re.compile(r"\.[a-z][a-z0-9]*$", re.IGNORECASE)
_NOTES = {"readme", "license", "licence", "notice", "manifest"}  # Not data, though with no ending.


class _Found:
    """A file that a path leads to, which may or may not be data.

    ``start`` is the folder that was given, or in which the given file or glob starts. ``folders``
    are those from there down to the file.
    """

    def __init__(self, fs: Any, location: str, start: str, folders: Folders = ()) -> None:
        self.fs, self.location, self.start, self.folders = fs, location, start, folders
        self.path = name_of(fs, location)
        self.name = self.path.rpartition("/")[2]
        # A download link may name its file only in the query string.
        self.format = format_named(self.name) or format_named(location)


def find_files(
    paths: Path | Sequence[Path], format: str | None, options: Mapping[str, Any] | None
) -> tuple[list[File], str]:
    """Return the data files behind the paths, and their format.

    The files of each path are in natural order, so ``part-2`` comes before ``part-10``. Without a
    ``format``, their names must all show the same one. docs/files.md has the rules in full.
    """
    if format is not None and format not in FILE_ENDINGS:
        known = ", ".join(FILE_ENDINGS)
        cause = Phrase("{} must be one of {}, not {}.", Option("format"), known, repr(format))
        raise InputError(Message(cause))
    is_list = not isinstance(paths, str | os.PathLike)
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    found = [file for path in given for file in _expand(LocatedPath.of(path, options), format)]
    if not found:
        names = ", ".join(printable(os.fspath(path)) for path in given) or "an empty list"
        raise MissingFileError(f"There are no data files in {names}.")
    format = format or _shared_format(found)
    if is_list:
        in_list = folders_in_list([(_steps(x.start), x.folders) for x in found])
        for file, folders in zip(found, in_list, strict=True):
            file.folders = folders
    return in_parallel(lambda x: file_at(x.fs, x.location, x.folders), found, found[0].fs), format


def _expand(located: LocatedPath, format: str | None) -> list[_Found]:
    """Return the files to read for one file's name, folder or glob."""
    fs, location, walker = located.fs, located.location, located.walker
    with reporting("read", os.fspath(located)):
        start, pattern = location, list[str]()
        kind = _kind_of_listed(located) if location in walker.listed else _kind_of(fs, location)
        if kind == "file":
            return [_Found(fs, location, name_of(fs, location).rpartition("/")[0])]
        if is_http(location) or not (kind == "directory" or is_folder(fs, location)):
            start, pattern = split_glob(fs, location)
            if not pattern or not (start in ("", "/") or is_folder(fs, start)):
                raise FileNotFoundError
        found = _walk(walker, start, pattern)
        if format is not None:
            found = _of_format(found, format)
        # A table holds no rows as text, so text files that happen to lie in one are plain files.
        suspects = [x for x in found if _may_be_in_table(x, format)]
        folders = [x.location.rpartition("/")[0] for x in suspects] if found else [start]
        require_no_table(walker, dict.fromkeys(folders))
        if pattern and not found:
            raise FileNotFoundError
        return found


def _kind_of_listed(located: LocatedPath) -> Literal["file", "directory"]:
    """Return "file" if a folder of an object store shares its name with an object that has bytes.

    While it waits for that answer, it asks what will be needed of the folders above.
    """

    def has_bytes() -> bool:
        with suppress(Exception):  # Each store has its own error for a range of an empty object.
            return bool(located.fs.cat_file(located.location, start=0, end=1))
        return False

    if "/" not in located.location:  # It is a bucket.
        return "directory"
    questions = [has_bytes, *questions_above(located.walker, [located.location])]
    return "file" if in_parallel(operator.call, questions, located.fs)[0] else "directory"


def _kind_of(fs: Any, location: str) -> Literal["file", "directory"] | None:
    """Return what a location surely is. Unlike fsspec's ``isfile``, raise if it can't tell."""
    if is_http(location) and (has_query(location) or not glob.has_magic(location)):
        return "file"  # If it isn't there, the request for its size says so.
    try:
        info = fs.info(location)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        # With rights to a prefix alone, S3 refuses to say that a folder or a glob isn't an object.
        with suppress(OSError):
            if glob.has_magic(location) or fs.isdir(location):
                return None
        raise
    if info["type"] == "directory":
        return "directory"
    is_file = info["type"] != "other" and (info["size"] != 0 or not is_folder(fs, location))
    return "file" if is_file else None


def _walk(walker: Walker, start: str, pattern: Sequence[str]) -> list[_Found]:
    """Return each file below a folder that the pattern picks, once, without empty markers."""
    picked: dict[str, set[str]] = defaultdict(set)
    for folder, name in walker.matches(start, pattern):
        picked[folder].add(name)
    found, depth = [], len(_steps(start))
    visits: dict[str, list[tuple[dict[str, str], set[str]]]] = defaultdict(list)
    # Real folders come first, so that it is a link to one of them that is seen as the repeat.
    for folder in sorted(picked, key=lambda folder: (_is_linked(walker, start, folder), folder)):
        steps = _steps(folder)[depth:]
        pairs, earlier = pairs_in(steps), visits[walker.real(folder)]
        # A link such as day=2 -> day=1 is no repeat, since it gives the rows other values.
        repeats = [names for other, names in earlier if pairs.items() <= other.items()]
        earlier.append((pairs, picked[folder]))
        for name in picked[folder].difference(*repeats):
            file = _Found(walker.fs, child(folder, name), start, steps)
            may_be_marker = not file.format or name in walker.contents(folder).folders
            if not may_be_marker or _size(walker, folder, name) != 0:
                found.append(file)
    # What the files' locations share is left out of the key, which is slow to make.
    found.sort(key=lambda file: (natural_sort_key(file.location[len(start) :]), file.location))
    return found


def _is_linked(walker: Walker, start: str, folder: str) -> bool:
    below = folder.removeprefix(start).lstrip("/")
    return bool(below) and walker.real(folder) != child(walker.real(start), below)


def _size(walker: Walker, folder: str, name: str) -> int | None:
    known = walker.contents(folder).files[name]
    return walker.fs.size(child(folder, name)) if known is None else known


def _steps(folder: str) -> Folders:
    """Return the names in a folder's location. Those in a web address are decoded."""
    names = filter(None, folder.split("/"))
    return tuple(map(unquote, names) if is_http(folder) else names)


def _of_format(found: list[_Found], format: str) -> list[_Found]:
    """Return the files that may be in the format: all but those that their names rule out."""

    def fits(file: _Found) -> bool:
        if file.format == format or not _ENDING.search(without_compression(file.name)):
            return True
        return format == "parquet" and _starts_as_parquet(file)

    found = [file for file in found if file.name.lower() not in _NOTES]
    chosen = [file for file, fit in zip(found, in_parallel(fits, found), strict=True) if fit]
    # Where no name shows a text format, an ending such as .dat rules nothing out.
    trusts_names = chosen if format == "parquet" else any(x.format == format for x in found)
    return chosen if trusts_names else found


def _starts_as_parquet(file: _Found) -> bool:
    with reporting("read", file.location), file.fs.open(file.location, block_size=64) as stream:
        return bool(stream.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC)


def _may_be_in_table(file: _Found, format: str | None) -> bool:
    is_text = (file.format or format) not in (None, *BINARY_FORMATS)
    return not is_text or ICEBERG_METADATA.fullmatch(file.name) is not None


def _shared_format(found: Sequence[_Found]) -> str:
    """Return the one format that all of the files' names show."""
    formats = {file.format: file for file in found}
    pass_format = Phrase("pass {} ({})", Option("format"), ", ".join(FILE_ENDINGS))
    if None in formats:
        if len(formats) == 1 and is_spreadsheet(formats[None].path):
            raise spreadsheet_error(formats[None].path)
        cause = f"Can't tell the format of {formats[None].path} from its name."
        leave_out = ["pass a glob that leaves it out"] if len(formats) > 1 else []
        raise InputError(Message(cause, pass_format, *leave_out))
    if len(formats) > 1:
        names = " and ".join(file.path for file in formats.values())
        raise InputError(f"{names} have different formats. Pass a glob that picks one kind.")
    return str(found[0].format)
