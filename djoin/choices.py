"""The closed sets of words that djoin's arguments take.

The type hints, the argument checks and the command line's flags all read them from here. This
module imports nothing slow, so that ``djoin --help`` stays quick.
"""

from typing import Literal, TypeAlias

How: TypeAlias = Literal[
    "inner", "left", "right", "outer", "semi", "anti", "cross", "left_anti", "right_anti"
]
HowAlias: TypeAlias = Literal["full", "leftsemi"]
Strategy: TypeAlias = Literal["auto", "shuffle", "broadcast", "aligned", "merge"]
Validate: TypeAlias = Literal[
    "1:1", "1:m", "m:1", "m:m", "one_to_one", "one_to_many", "many_to_one", "many_to_many"
]
Direction: TypeAlias = Literal["backward", "forward", "nearest"]
Closed: TypeAlias = Literal["left", "right", "both", "neither"]
Format: TypeAlias = Literal["parquet", "csv", "tsv", "jsonl", "ipc", "orc"]
Ignore: TypeAlias = Literal["case", "spaces", "zeros", "unicode"]
BroadcastSide: TypeAlias = Literal["left", "right"]

# The joins by time take only some of join's words.
AsOfStrategy: TypeAlias = Literal["auto", "shuffle", "broadcast", "merge"]
BetweenStrategy: TypeAlias = Literal["auto", "shuffle", "broadcast"]
BetweenHow: TypeAlias = Literal["inner", "left", "semi", "anti"]
WindowFunction: TypeAlias = Literal["size", "count", "sum", "mean", "min", "max", "first", "last"]
