import dask.dataframe as dd
import pandas as pd
import pytest

import djoin


def in_order(found):
    """A result with its rows in one order, and without an index that only numbers them."""
    frame = found.to_frame("value") if found.ndim == 1 else found
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    order = frame.astype(object).map(repr).set_axis(range(frame.shape[1]), axis=1)
    return frame.loc[order.sort_values(list(order)).index].reset_index(drop=True)


@pytest.fixture
def same():
    """Check that some Dask code gives the same under ``accelerate``. Return the lazy result."""

    def check(job, strict=True, ordered=False):
        stock = job()
        with djoin.accelerate(strict=strict):
            lazy = job()
        assert isinstance(lazy, dd.DataFrame | dd.Series)
        assert lazy.known_divisions or not stock.known_divisions
        found, expected = lazy.compute(), stock.compute()
        if ordered:
            pd.testing.assert_index_equal(found.index, expected.index, exact="equiv")
        pd.testing.assert_frame_equal(in_order(found), in_order(expected), check_categorical=False)
        return lazy

    return check
