"""A last step that gives a partition with no categories the type of other partitions' categories.

Where categories are unknown, Dask's meta says that they are text, whatever they are. An empty
partition would get that type, and Dask can't concatenate categories of different types.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import JoinInput
from djoin.graph import Graph
from djoin.kernels.columns.arrays import has_unknown_categories
from djoin.kernels.columns.batch import Batch
from djoin.plan.spec import Field


def with_category_types(
    graph: Graph, outputs: list[GraphNode], rows: JoinInput, fields: Mapping[Any, Field]
) -> list[GraphNode]:
    """Add that step if it is needed. ``fields`` maps the result's labels to the input's fields."""
    schema = rows.schema
    positions = {label: schema.fields.index(field) for label, field in fields.items()}
    unknown = {x: at for x, at in positions.items() if has_unknown_categories(schema.dtypes[at])}
    if not unknown or rows.from_files:  # A file's categories are text.
        return outputs
    types = graph.add(graph.task("categories", 0, _types, rows.batch(0), unknown))
    return [Task(None, _retyped, output, types) for output in outputs]


def _types(batch: Batch, positions: Mapping[Any, int]) -> dict[Any, pd.Index]:
    return {label: batch.columns[at].categories[:0] for label, at in positions.items()}


def _retyped(part: pd.DataFrame, types: Mapping[Any, pd.Index]) -> pd.DataFrame:
    for label, empty in types.items():
        if isinstance(part[label].dtype, pd.CategoricalDtype) and part[label].cat.categories.empty:
            part[label] = part[label].cat.set_categories(empty)
    return part
