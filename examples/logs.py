"""The two line formats that the bag examples read. Both parse to records with an ``id``."""

import re
from enum import Enum
from pathlib import Path
from typing import Any

import dask.bag as db

import djoin

DATA = Path(__file__).parent / "data"
USER = re.compile(r"(?P<id>\d+),(?P<email>\S+@\S+),(?P<born>[\d-]+)\n?")
EVENT = re.compile(r"(?P<time>\S+) user=(?P<id>\d+) (?P<action>\w+)\n?")


class Lines(Enum):
    PARSED = 1
    MALFORMED = 2


def parse(line: str) -> dict[str, str] | None:
    found = USER.fullmatch(line) or EVENT.fullmatch(line)
    djoin.increment(Lines.PARSED if found else Lines.MALFORMED)
    return found.groupdict() if found else None


def records(pattern: str) -> Any:
    return db.read_text(str(DATA / pattern)).map(parse).filter(None)
