"""Leases, which tell the files of a live write from those that a killed one left.

A write holds a *lease*, an empty file whose name has the write's id, machine and process. A write
with no lease has ended. Any writer may *revoke* the lease of a dead one, by deleting it.

A wrong verdict loses no rows. A writer checks its lease after it reads the manifest that it will
replace, and the one that revokes deletes no file until it has replaced that manifest itself.
"""

import datetime as dt
import hashlib
import os
import re
import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from djoin.locations import reporting
from djoin.storage.dataset.names import marker_names, write_id_of

_LEASE = re.compile(r"_djoin-(?P<write_id>\w+)-(?P<machine>[0-9a-f]+)_(?P<process>\d+)\.lease")
# How long a write on another machine may make no file. A shuffle can take long to give its first.
_SILENCE_WHILE_STAGING, _SILENCE_WHILE_COMMITTING = dt.timedelta(days=7), dt.timedelta(hours=1)


def lease_name(write_id: str) -> str:
    """Return the name of the lease of a write that this process makes."""
    return f"_djoin-{write_id}-{_machine()}_{os.getpid()}.lease"


def _machine() -> str:
    """Return a name for the processes whose ids this one can look up."""
    marks = [socket.gethostname()]
    with suppress(OSError):  # Containers may share a host's name, but not its process ids.
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        marks.append(os.readlink("/proc/self/ns/pid"))
    return hashlib.sha256(" ".join(marks).encode()).hexdigest()[:16]


def with_leases(names: Iterable[str]) -> set[str]:
    """Return the ids of the writes that have a lease among these files."""
    return {match["write_id"] for match in map(_LEASE.fullmatch, names) if match}


def revoke_dead(fs: Any, folder: str, own_id: str) -> set[str]:
    """Revoke the leases of other writes that are dead, and return the ids of the live ones."""
    fs.invalidate_cache()
    with reporting("list", folder):
        found = {x["name"].rpartition("/")[2]: x for x in fs.ls(folder, detail=True)}
    last_made: dict[str | None, float] = defaultdict(float)
    for name, info in found.items():
        write_id = write_id_of(name)
        last_made[write_id] = max(last_made[write_id], _modified(info))
    last_made.pop(None, None)
    now, live = max(last_made.values(), default=0), set()  # By the store's clock.
    for lease in filter(None, map(_LEASE.fullmatch, found)):
        write_id = lease["write_id"]
        is_committing = not marker_names(write_id).isdisjoint(found)
        patience = _SILENCE_WHILE_COMMITTING if is_committing else _SILENCE_WHILE_STAGING
        is_gone = lease["machine"] == _machine() and not _is_running(int(lease["process"]))
        is_silent = now - last_made[write_id] > patience.total_seconds()
        if write_id != own_id and (is_gone or is_silent):
            with suppress(OSError):
                fs.rm_file(f"{folder}/{lease[0]}")
                continue
        live.add(write_id)
    return live


def _modified(info: Mapping[str, Any]) -> float:
    """Return when a file was last changed, or 0 if its store doesn't say."""
    time = next(filter(None, map(info.get, ("mtime", "LastModified", "last_modified"))), 0)
    if isinstance(time, dt.datetime):
        return time.timestamp()
    return float(time) if isinstance(time, int | float) else 0


def _is_running(process: int) -> bool:
    try:
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
