import numpy as np
import pyarrow as pa

from djoin.kernels import table
from djoin.kernels.batch import Batch
from djoin.kernels.compiled import frozen
from djoin.kernels.domains import domain_of
from djoin.kernels.keys import Encoder


def test_text_with_equal_hashes_is_told_apart(monkeypatch):
    monkeypatch.setattr(table, "_tags", lambda keys: frozen(np.zeros(len(keys), np.int64)))
    text = pa.large_string()
    batches = [Batch([pa.array(list(x), text)], len(x)) for x in ("abcb", "cxba")]
    held, probing = Encoder([domain_of(text, text, ("a", "b"))]).learn(*batches)
    probe_rows, held_rows = table.HashTable(held).probe(probing).pairs(keep_unmatched=True)
    assert probe_rows.numbers.tolist() == [0, 1, 2, 2, 3]
    assert held_rows.numbers.tolist() == [2, -1, 1, 3, 0]
