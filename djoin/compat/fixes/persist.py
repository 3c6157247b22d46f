"""Persisted frames that djoin still knows as its own, whichever function persisted them.

Dask keeps only a persisted frame's partitions, meta and divisions. So nothing else would say that
a join came before, and that the steps after it need the checks of ``rules``.
"""

from collections.abc import Callable, Mapping
from typing import Any

from djoin.compat.expr import Persisted, frame_of
from djoin.compat.top_n import has_one_head


def marked(postpersist: Callable[[Any], Any], frame: Any) -> Any:
    """Return how to rebuild a frame from its partitions, as a ``Persisted``."""
    _, arguments = postpersist(frame)
    return _rebuilt, (*arguments, frame.expr._name, has_one_head(frame.expr))


def _rebuilt(
    layer: Mapping[Any, Any], meta: Any, divisions: Any, prefix: str, name: str, has_one_head: bool
) -> Any:
    # ``dask.optimize`` passes a whole graph, where ``persist`` passes only the partitions.
    keys = sorted([key for key in layer if key[0] == name] or layer)
    # The divisions are those as written. The optimiser may have merged files.
    if len(keys) != len(divisions) - 1:
        divisions = (None,) * (len(keys) + 1)
    return frame_of(Persisted(layer, meta, divisions, keys, prefix, has_one_head))
