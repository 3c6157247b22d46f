"""An error about an argument names options as terms, so that each reader can word them."""

import pandas as pd
import pytest

import djoin
from djoin.messages import Message, Option

FRAME = pd.DataFrame({"k": [1], "t": [1]})
TWO = djoin.HashPartitioner(2)


def marked(term):
    assert isinstance(term, Option)
    return f"<{term.name}>" if term.value is ... else f"<{term.name} {term.value}>"


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        ("join", {"how": "cross", "on": "k"}, "Drop the key, or choose another <how>."),
        ("join", {"how": "cross", "validate": "1:1"}, "Drop <validate>."),
        ("join", {"how": "cross", "strategy": "merge"}, "<strategy auto> or <strategy broadcast>"),
        ("join", {"how": "cross", "partitioner": TWO}, "Drop <partitioner>."),
        ("join", {"how": "anti", "indicator": True}, "<how anti> gives only left rows"),
        ("join", {"broadcast": "left", "strategy": "merge"}, "contradicts <strategy merge>"),
        ("join", {"strategy": "broadcast", "partitioner": TWO}, "or use <strategy shuffle>."),
        ("join", {"partitioner": TWO, "npartitions": 3}, "Drop <npartitions>."),
        ("join_asof", {}, "Pass <on> with"),
        ("join_asof", {"on": ["t", "k"]}, "Pass the others as <by>."),
        ("join_asof", {"on": "t", "left_by": "k"}, "Pass <by>, or both <left_by> and <right_by>."),
        ("join_asof", {"on": "t", "strategy": "aligned"}, "no <strategy aligned>. Use <strategy"),
    ],
)
def test_options_are_terms(function, options, words):
    with pytest.raises(djoin.DJoinError) as caught:
        getattr(djoin, function)(FRAME, FRAME, **options)
    message = Message.of(caught.value).worded(marked)
    assert words in message
    assert "=" not in message
