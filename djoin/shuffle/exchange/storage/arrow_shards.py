"""The bytes of a frame's shard in a shared store, where a pickle would let a writer run code.

A shard is batches and plain values, in dicts and tuples. Its first section is that outline as
JSON, and each further one is a batch's Arrow columns as an IPC stream. Any other column is in the
outline, as ``objects`` writes it.
"""

import json
from collections.abc import Iterator
from typing import Any

from djoin.kernels.columns.arrays import is_arrow
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.plan.spec import Side
from djoin.shuffle.exchange.serialization import framed, sections_of
from djoin.shuffle.exchange.storage.objects import from_json, read_ipc, to_json, write_ipc
from djoin.shuffle.routing import Role


def encode(shard: Any) -> list[Any]:
    """Return the blocks of bytes that make the stored shard when written one after another."""
    streams: list[Any] = []
    outline = json.dumps(_outline(shard, streams), ensure_ascii=False, separators=(",", ":"))
    return framed([outline.encode(errors="surrogatepass"), *(memoryview(x) for x in streams)])


def decode(data: Array) -> Any:
    """Return the shard that was encoded. Its Arrow columns are views of ``data``."""
    outline, *streams = sections_of(data)
    return _filled(json.loads(str(outline, "utf-8", "surrogatepass")), iter(streams))


def _outline(part: Any, streams: list[Any]) -> list[Any]:
    match part:
        case Batch(columns, length):
            streams.append(write_ipc(filter(is_arrow, columns)))
            return ["batch", length, *(None if is_arrow(x) else to_json(x) for x in columns)]
        case dict():
            return ["dict", *(_outline(item, streams) for item in part.items())]
        case tuple():
            return ["tuple", *(_outline(item, streams) for item in part)]
        case Side():
            return ["side", int(part)]
        case Role():
            return ["role", int(part)]
        case _:
            return ["value", to_json(part)]


def _filled(outline: list[Any], streams: Iterator[Any]) -> Any:
    match outline:
        case ["batch", length, *columns]:
            arrow = iter(read_ipc(next(streams)))
            return Batch([next(arrow) if x is None else from_json(x) for x in columns], length)
        case ["dict", *items]:
            return dict(_filled(item, streams) for item in items)
        case ["tuple", *items]:
            return tuple(_filled(item, streams) for item in items)
        case ["side", number]:
            return Side(number)
        case ["role", number]:
            return Role(number)
        case _:
            return from_json(outline[1])
