"""Walk the folders of a file system, missing nothing.

fsspec's own ``find`` and ``glob`` pass over a folder that they can't read, don't follow links, and
give an object store's folder markers as files. So this module takes only single listings from it.
"""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from djoin.errors import InputError, MissingFileError
from djoin.locations import Path, is_http, is_local, is_object_store, locate, printable, reporting

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"  # The name, or the value, of the folder of null keys.
COMMIT_MARKER_PREFIX = "commit-in-progress-djoin-"  # It sorts before a dataset's data files.


@dataclass
class FolderNames:
    """The names in one folder."""

    folders: set[str] = field(default_factory=set)
    files: dict[str, int | None] = field(default_factory=dict)  # With each size, if it is known.
    unusable: set[str] = field(default_factory=set)  # Broken links, pipes and devices.


class Walker:
    """The folders of one file system, each of which is listed at most once."""

    def __init__(self, fs: Any) -> None:
        self.fs = fs
        self.listed: dict[str, FolderNames] = {}
        self._fetched: set[str] = set()  # The folders whose whole tree is in ``listed``.
        self._real: dict[str, str] = {}
        self._is_folder: dict[str, bool] = {}

    def contents(self, folder: str) -> FolderNames:
        """Return what a folder holds, or raise if it can't be listed."""
        if folder not in self.listed:
            with reporting("list", folder):
                self.listed[folder] = _scan(folder) if is_local(self.fs) else self._list(folder)
        return self.listed[folder]

    def has_folder(self, folder: str, name: str) -> bool:
        """Return whether a folder is seen to hold another, without listing it."""
        if folder in self.listed:
            return name in self.listed[folder].folders
        if (location := child(folder, name)) not in self._is_folder:
            self._is_folder[location] = False
            # A reader's rights often end above the data, and each store refuses in its own way.
            with suppress(Exception):
                self._is_folder[location] = bool(self.fs.isdir(location))
        return self._is_folder[location]

    def real(self, folder: str) -> str:
        """Return a folder's location with every link resolved."""
        if folder not in self._real:
            parent, _, name = folder.rpartition("/")
            if not is_local(self.fs):
                self._real[folder] = folder
            elif parent in self.listed and not os.path.islink(folder):
                self._real[folder] = child(self.real(parent), name)
            else:
                self._real[folder] = os.path.realpath(folder)
        return self._real[folder]

    def matches(
        self, folder: str, pattern: Sequence[str], above: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, str]]:
        """Yield the folder and name of each file that isn't hidden and that a pattern picks.

        The pattern has a glob for each level. It picks the files that it matches and all that lie
        in the folders that it matches, so an empty one picks everything. ``above`` holds the
        folders that an unbounded descent has passed through, since a link may lead back to one.
        """
        step, rest = (pattern[0], pattern[1:]) if pattern else ("**", ())
        if step == "**":
            if self.real(folder) in above:
                return
            above = (*above, self.real(folder))
            self._fetch_tree(folder)
            if rest:
                yield from self.matches(folder, rest)
        contents = self.contents(folder)

        def picked(name: str) -> bool:
            return step in (name, "**") or fnmatchcase(name, step)

        for name in sorted(contents.unusable):
            # A broken link may have led to a folder, so it counts at any level of the pattern.
            could_be_folder = not os.path.exists(child(folder, name))
            if picked(name) and not is_hidden_file(name) and (could_be_folder or not rest):
                raise _unusable(child(folder, name))
        if not rest:
            yield from ((folder, x) for x in contents.files if picked(x) and not is_hidden_file(x))
        for name in sorted(contents.folders):
            if picked(name) and not _is_hidden_folder(name):
                below = (pattern, above) if step == "**" else (rest, ())
                yield from self.matches(child(folder, name), *below)

    def _list(self, folder: str) -> FolderNames:
        contents = FolderNames()
        for info in self.fs.ls(f"{folder}/" if is_http(folder) else folder, detail=True):
            name, slash, _ = _relative(info["name"], folder).partition("/")
            if not name or (is_http(folder) and ("?" in name or "#" in name)):
                continue  # The folder's own marker, or a link that only sorts an index page.
            if info["type"] == "link":  # As SFTP lists one. Asking for it by name follows it.
                info = self.fs.info(child(folder, name))
            if slash or info["type"] == "directory":
                contents.folders.add(name)
            else:
                contents.files[name] = info.get("size")
        return contents

    def _fetch_tree(self, top: str) -> None:
        """List all of a tree in an object store at once, which spares a request for each folder."""
        if not is_object_store(self.fs) or top in self._fetched:
            return
        if (known := self.listed.get(top)) and known.files and not known.folders:
            return
        with reporting("list", top):
            found = self.fs.find(top, detail=True)
        tree = {top: FolderNames()}
        for location, info in found.items():
            *steps, name = _relative(location, top).split("/")
            folder = top
            for step in steps:
                tree[folder].folders.add(step)
                folder = f"{folder}/{step}"
                tree.setdefault(folder, FolderNames())
            if name and info["type"] != "directory":
                tree[folder].files[name] = info["size"]
        self.listed |= tree
        self._fetched |= tree.keys()


class LocatedPath:
    """A path that a user gave, on its file system. Its ``walker`` keeps what one read has seen."""

    def __init__(self, given: Path, options: Mapping[str, Any] | None) -> None:
        self.given = given
        self.fs, self.location = locate(given, options)
        self.walker = Walker(self.fs)

    @staticmethod
    def of(given: Path, options: Mapping[str, Any] | None) -> "LocatedPath":
        return given if isinstance(given, LocatedPath) else LocatedPath(given, options)

    def __fspath__(self) -> str:
        return os.fspath(self.given)


def child(folder: str, name: str) -> str:
    """Return the location of a name in a folder, which may be a file system's root."""
    return f"{folder}{name}" if folder in ("", "/") else f"{folder}/{name}"


def is_folder(fs: Any, location: str) -> bool:
    """Return whether a location is a folder, even one with an empty object of its name."""
    if not is_object_store(fs):
        return bool(fs.isdir(location))
    return bool(fs.isdir(location) or (fs.isfile(location) and _marks_folder(fs, location)))


def split_glob(fs: Any, location: str) -> tuple[str, list[str]]:
    """Return the folder in which a glob starts, and its pattern for each level below.

    A folder that exists is taken as it is spelled, also if its name has brackets.
    """
    steps = location.split("/")
    if any("**" in step and step != "**" for step in steps):
        raise InputError(
            f"In {printable(location)}, ** must stand alone between slashes, as in **/*.csv."
        )
    for at, step in enumerate(steps):
        is_last = at == len(steps) - 1
        if glob.has_magic(step) and (is_last or "*" in step or not fs.isdir(_start(steps, at + 1))):
            return _start(steps, at), steps[at:]
    return location, []


def is_hidden(relative: str) -> bool:
    """Return whether a file's relative path is that of a marker or a temporary file, not data."""
    *folders, name = relative.split("/")
    return is_hidden_file(name) or any(map(_is_hidden_folder, folders))


def is_hidden_file(name: str) -> bool:
    """Return whether a file's own name is that of a marker or a temporary file."""
    is_marker = not name or name.endswith(("_$folder$", "._COPYING_"))
    is_marker = is_marker or name.startswith(COMMIT_MARKER_PREFIX)
    return is_marker or name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_hidden_folder(name: str) -> bool:
    holds_a_partition = "=" in name or name == HIVE_NULL
    return name == "lost+found" or (name.startswith((".", "_")) and not holds_a_partition)


def _scan(folder: str) -> FolderNames:
    """List a local folder, following links."""
    contents = FolderNames()
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and not os.path.exists(entry):
                contents.unusable.add(entry.name)
            elif entry.is_file():
                contents.files[entry.name] = None
            elif entry.is_dir():
                contents.folders.add(entry.name)
            else:
                contents.unusable.add(entry.name)
    return contents


def _unusable(location: str) -> InputError:
    if os.path.exists(location):
        return InputError(f"{location} is a pipe or a device, not a file. Move it away.")
    return MissingFileError(
        f"{location} is a link to {printable(os.readlink(location))}, which can't be reached. "
        "Restore that, or remove the link."
    )


def _marks_folder(fs: Any, location: str) -> bool:
    return fs.size(location) == 0 and any(name != location for name in fs.find(location))


def _start(steps: Sequence[str], count: int) -> str:
    """Return the location that the first steps of a path spell."""
    return "/".join(steps[:count]) or ("/" if count else "")


def _relative(location: str, folder: str) -> str:
    return location.lstrip("/").removeprefix(folder.lstrip("/")).removeprefix("/")
