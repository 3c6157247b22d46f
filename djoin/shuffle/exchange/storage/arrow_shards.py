"""The bytes of a frame's block in a shared store, where a pickle would let a writer run code.

The first section is an outline as JSON: the channel, the number of rows, and each column that isn't
Arrow's, as ``objects`` writes it. The second has the shards' destinations, origins and edges, and
the third the Arrow columns as an IPC stream.
"""

import json
from typing import Any

import numpy as np

from djoin.kernels.columns.arrays import is_arrow
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.serialization import framed, sections_of
from djoin.shuffle.exchange.storage.objects import from_json, read_ipc, to_json, write_ipc


def encode(block: Block, compresses: bool = False) -> list[Any]:
    """Return the buffers that make the stored block when written one after another."""
    columns = block.rows.columns
    outline = [
        block.channel,
        len(block.rows),
        *(None if is_arrow(x) else to_json(x) for x in columns),
    ]
    text = json.dumps(outline, ensure_ascii=False, separators=(",", ":"))
    shards = np.concatenate([block.destinations, block.origins, block.edges]).astype("<i8")
    stream = memoryview(write_ipc(filter(is_arrow, columns)))
    return framed([text.encode(errors="surrogatepass"), shards.tobytes(), stream], compresses)


def decode(data: Array) -> Block:
    """Return the block that was encoded. Its Arrow columns may be views of ``data``."""
    text, shards, stream = sections_of(data)
    channel, length, *columns = json.loads(str(text, "utf-8", "surrogatepass"))
    arrow, numbers = iter(read_ipc(stream)), np.frombuffer(shards, "<i8")
    rows = Batch([next(arrow) if x is None else from_json(x) for x in columns], length)
    count = len(numbers) // 3
    return Block(channel, rows, numbers[:count], numbers[count : 2 * count], numbers[2 * count :])
