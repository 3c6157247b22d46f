import sys

import pandas as pd
import pytest

from djoin.cli import main

ORDERS = 'id,note,price\n007,"a, ""b""",1.5\n7," x ",0.1\n8,,1e-07\n'


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """``djoin join`` in this process, in a folder with two small files."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "orders.csv").write_text(ORDERS)
    pd.DataFrame({"id": ["007", "7"], "n": [2**53 + 1, 2]}).set_index("id").to_parquet(
        "users.parquet"
    )

    def run(options, inputs="orders.csv users.parquet", command="join"):
        monkeypatch.setattr(sys, "argv", ["djoin", command, *inputs.split(), *options.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capfd.readouterr()

    return run
