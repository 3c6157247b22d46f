"""How a shuffle's time grows with its number of columns."""

import time

import dask.dataframe as dd
import numpy as np
import pandas as pd

import djoin

ROWS, PARTITIONS, REPEATS = 4000, 4, 5


def seconds(width: int) -> float:
    """Return the processor time of one join, from the call to the computed frame."""
    wide = pd.DataFrame(np.random.default_rng(0).random((ROWS, width))).add_prefix("v")
    left, right = (
        dd.from_pandas(frame.assign(k=np.arange(ROWS)), npartitions=PARTITIONS)
        for frame in (wide, pd.DataFrame({"w": np.ones(ROWS)}))
    )
    start = time.process_time()
    result = djoin.join(left, right, "k", strategy="shuffle").compute(scheduler="sync")
    spent = time.process_time() - start
    assert result.shape == (ROWS, width + 2)
    return spent


def main() -> None:
    seconds(1)  # This loads the kernels.
    narrow, wide = np.median([(seconds(300), seconds(3000)) for _ in range(REPEATS)], axis=0)
    print(f"300 columns {narrow:.2f} s, 3,000 columns {wide:.2f} s, ratio {wide / narrow:.1f}")


if __name__ == "__main__":
    main()
