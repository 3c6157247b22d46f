"""Give a partition that saw no categories the type of those that others saw.

For unknown categories Dask's meta says text, whatever they are, and Dask can't concatenate
partitions whose categories differ in type.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import JoinInput
from djoin.frame.expr.scan import Scan
from djoin.graph import Graph
from djoin.kernels.columns.arrays import has_unknown_categories
from djoin.kernels.columns.batch import Batch
from djoin.plan.spec import Field


def with_category_types(
    graph: Graph, outputs: list[GraphNode], feed: JoinInput, fields: Mapping[Any, Field]
) -> list[GraphNode]:
    """``fields`` maps the result's labels to the feed's fields."""
    places = {label: feed.shape.fields.index(field) for label, field in fields.items()}
    places = {x: at for x, at in places.items() if has_unknown_categories(feed.shape.dtypes[at])}
    if not places or isinstance(feed.frame, Scan):  # A file's are text.
        return outputs
    types = graph.add(graph.task("categories", 0, _types, feed.batch(0), places))
    return [Task(None, _retyped, output, types) for output in outputs]


def _types(batch: Batch, places: Mapping[Any, int]) -> dict[Any, pd.Index]:
    return {label: batch.columns[at].categories[:0] for label, at in places.items()}


def _retyped(part: pd.DataFrame, types: Mapping[Any, pd.Index]) -> pd.DataFrame:
    for label, none in types.items():
        if isinstance(part[label].dtype, pd.CategoricalDtype) and part[label].cat.categories.empty:
            part[label] = part[label].cat.set_categories(none)
    return part
