"""The test of a diff: whether a row's old and new values differ, by the rules for keys."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.frame.exec.pair_test import PairTest
from djoin.kernels.columns.arrays import Column, is_arrow, plain_values
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import kind_of, plain
from djoin.kernels.compiled import Array
from djoin.kernels.keys.domains import Domain, domain_of, kind_of_type
from djoin.kernels.keys.normalized_keys import decoded, floats, null_mask, words_of
from djoin.kernels.temporal.times import gaps


@dataclass(frozen=True)
class Differences(PairTest):
    """The test that any value differs. Its columns come in pairs: the old, and then the new."""

    tolerance: Any

    def passes(self, pairs: Batch) -> Array:
        found = np.zeros(len(pairs), bool)
        for old, new in zip(pairs.columns[::2], pairs.columns[1::2], strict=True):
            found |= differ(old, new, self.tolerance)
        return found


def differ(old: Column, new: Column, tolerance: Any) -> Array:
    """Return a mask of the rows in which two columns differ. Null equals null."""
    old, new = decoded(old), decoded(new)
    domain = _compiled_domain(old, new)
    if domain is None:
        return _differ_in_python(old, new, tolerance)
    if domain.form == "text":
        found: Array = pc.not_equal(old, new).fill_null(False).to_numpy(zero_copy_only=False)
    else:
        words = zip(words_of(old, domain), words_of(new, domain), strict=True)
        found = np.logical_or.reduce([ours != theirs for ours, theirs in words])
    if tolerance and domain.kind == "number" and not pa.types.is_boolean(old.type):
        rows = np.flatnonzero(found)
        found[rows] = _beyond(old.take(rows), new.take(rows), domain, tolerance)
    old_nulls, new_nulls = (False if (x := null_mask(c)) is None else x for c in (old, new))
    if old_nulls is not False or new_nulls is not False:
        found = np.where(old_nulls | new_nulls, old_nulls ^ new_nulls, found)
    return found


def _compiled_domain(old: Column, new: Column) -> Domain | None:
    """Return how two columns compare, or None if only Python can tell."""
    left, right = (kind_of_type(x.type) if is_arrow(x) else None for x in (old, new))
    if left != right or left in (None, "UUID"):
        return None
    domain = domain_of(old.type, new.type, ("the old value", "the new one"))
    return None if domain.form == "object" else domain


def _beyond(old: pa.Array, new: pa.Array, domain: Domain, tolerance: Any) -> Array:
    """Return a mask of the unequal numbers that are further apart than the tolerance."""
    found: Array
    if domain.form == "float":
        with np.errstate(invalid="ignore", over="ignore"):
            found = np.abs(floats(old) - floats(new)) > float(tolerance)
    elif domain.form == "integer":
        words = [*words_of(old, domain), *words_of(new, domain)]
        found = gaps(np.maximum(*words), np.minimum(*words)) > math.floor(tolerance)
    else:
        found = _differ_in_python(old, new, tolerance)
    return found


def _differ_in_python(old: Column, new: Column, tolerance: Any) -> Array:
    pairs = zip(plain_values(old), plain_values(new), strict=True)
    return np.fromiter((not _is_same(a, b, tolerance) for a, b in pairs), bool, len(old))


def _is_same(old: Any, new: Any, tolerance: Any) -> bool:
    old, new = (list(x) if isinstance(x, tuple | np.ndarray) else plain(x) for x in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_same(old[x], new[x], tolerance) for x in old)
    if isinstance(old, list) and isinstance(new, list):
        pairs = zip(old, new, strict=False)
        return len(old) == len(new) and all(_is_same(a, b, tolerance) for a, b in pairs)
    if old is new or old == new:
        return True
    if not (tolerance and _is_finite_number(old) and _is_finite_number(new)):
        return False
    return abs(Fraction(old) - Fraction(new)) <= Fraction(str(tolerance))


def _is_finite_number(value: Any) -> bool:
    is_real = kind_of(value) == "number" and not isinstance(value, bool | complex)
    return is_real and math.isfinite(value)
