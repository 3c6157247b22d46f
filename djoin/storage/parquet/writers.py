"""The faults of old writers, for which Arrow's reader has special cases by the writer's name.

Arrow lists five, as the fixed versions of its ``ApplicationVersion``. Two concern pages:

- parquet-mr before 1.2.9 understated the size of a chunk (PARQUET-816).
- parquet-cpp, as Arrow called itself before 4.0, marked compressed pages of version 2 as not
  compressed (ARROW-10353).

Three concern the bounds of bytes and of unsigned integers, which parquet-mr before 1.8 corrupted
(PARQUET-251), and which parquet-mr before 1.10 and parquet-cpp before 1.3 compared as signed.
parquet-cpp also misordered decimals that are stored as bytes.
"""

import re

# As in Arrow, a version that is missing or unreadable counts as the oldest.
_PARQUET_CPP = re.compile(r"\s*parquet-cpp(?![\w-])")
_BEFORE_MR_1_10 = re.compile(r"\s*parquet-mr(?! version (1\.\d\d|[2-9]))")
_BEFORE_CPP_1_3 = re.compile(r"\s*parquet-cpp(?![\w-]| version 1\.[3-9])")


def needs_arrow(writer: str) -> bool:
    """Return whether Arrow has a special case for the writer, and so is to read all its pages."""
    return bool(_PARQUET_CPP.match(writer) or _BEFORE_MR_1_10.match(writer))


def misorders(writer: str, is_decimal: bool) -> bool:
    """Return whether the writer's bounds are wrong for a column of bytes or unsigned integers."""
    parquet_cpp = _PARQUET_CPP if is_decimal else _BEFORE_CPP_1_3
    return bool(parquet_cpp.match(writer) or _BEFORE_MR_1_10.match(writer))
