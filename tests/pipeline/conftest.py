from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import djoin


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """Sales in eight files by day, and their stores, regions and items, in pandas and as files."""
    folder, rng = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    frames = {
        "sales": pd.DataFrame(
            {
                "day": np.arange(8000) // 1000,
                "store": rng.integers(0, 50, 8000),
                "item": rng.integers(0, 420, 8000),
                "qty": rng.integers(1, 9, 8000),
            }
        ),
        "stores": pd.DataFrame({"store": range(50), "region": np.arange(50) % 10}),
        "regions": pd.DataFrame({"region": range(10), "country": list("ABCDEFGHIJ")}),
        "items": pd.DataFrame({"item": range(400), "brand": [f"b{i % 40}" for i in range(400)]}),
    }
    for name, frame in frames.items():
        (folder / name).mkdir()
        for start in range(0, len(frame), 1000):
            frame[start : start + 1000].to_parquet(folder / name / f"{start}.parquet", index=False)
    wide = frames["sales"].merge(frames["stores"]).merge(frames["regions"]).merge(frames["items"])
    lazy = {name: djoin.read(folder / name) for name in frames}
    return SimpleNamespace(**lazy, folder=folder, frames=frames, wide=wide)
