"""Errors about keys leave a remedy for a reader who can't type Python."""

import pyarrow as pa
import pytest

from djoin.errors import KeyTypeError
from djoin.kernels.columns.arrays import objects
from djoin.kernels.columns.batch import Batch
from djoin.kernels.keys.domains import domain_of
from djoin.kernels.keys.encoding import KeyEncoder
from djoin.messages import Message

NAMES = ("a", "b")


def without_python(error):
    return Message.of(error).worded(lambda term: None)


@pytest.mark.parametrize(
    ("left", "right", "in_python", "elsewhere"),
    [
        (
            pa.int64(),
            pa.large_string(),
            r"\.astype\('str'\) or dask\.dataframe\.to_numeric",
            "number never equals text. Store both keys with the same type.",
        ),
        (
            pa.timestamp("us", "UTC"),
            pa.timestamp("us"),
            r"\.dt\.tz_localize\(zone\)",
            "zoned time never equals naive time. Store both keys with a time zone.",
        ),
        (
            pa.date32(),
            pa.int64(),
            "Convert one to the other's type",
            "date never equals number. Convert one to the other's type.",
        ),
    ],
)
def test_clashing_types(left, right, in_python, elsewhere):
    with pytest.raises(KeyTypeError, match=in_python) as caught:
        domain_of(left, right, NAMES)
    assert without_python(caught.value) == f"Can't compare a with b: {elsewhere}"


def test_a_clashing_value_is_quoted_as_it_is():
    encoder = KeyEncoder([domain_of(None, pa.int64(), NAMES)])
    with pytest.raises(KeyTypeError, match="astype") as caught:
        encoder.learn(Batch([objects([1, None, "{} sort= x"])], 3))
    assert without_python(caught.value) == (
        "Can't compare a with b: text never equals number. One such value is '{} sort= x'. "
        "Store both keys with the same type."
    )


def test_objects_that_cannot_be_hashed():
    with pytest.raises(KeyTypeError, match="a and b can't serve as keys") as caught:
        KeyEncoder([domain_of(None, None, NAMES)]).learn(Batch([objects([[1]])], 1))
    assert without_python(caught.value).endswith("can be hashed and ordered, such as text.")
