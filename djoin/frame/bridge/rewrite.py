"""The pass that replaces each pipeline of an expression with its planned tasks.

First each pipeline becomes a placeholder. Then Dask's optimiser says which of its columns are read,
and it is planned for those. Its inputs are then treated in the same way, for the pipelines in them.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any

from djoin.compat.expr import Expr, OptimizerBarrier, identity_of, input_of, meta_of, token_for
from djoin.compat.fixes.meta import with_true_meta
from djoin.compat.operations import with_partitions_of
from djoin.compat.optimizer import (
    Simplify,
    in_place,
    inputs_first,
    simplified_together,
    with_new_inputs,
)
from djoin.frame.bridge.expressions import FoundPipeline, PendingExpr, PlannedExpr, PlannedPipeline
from djoin.frame.bridge.finder import Finder
from djoin.frame.bridge.recognition import open_inputs
from djoin.frame.bridge.translation import WrittenPipeline, as_written
from djoin.frame.expr.inputs import narrowed
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.operators.base import walk
from djoin.frame.operators.describe import plans_of
from djoin.frame.operators.read import DaskReadExec
from djoin.frame.physical_planner import lower
from djoin.frame.scalar.exact_comparisons import with_exact_comparison
from djoin.observe.mode import current_mode
from djoin.plan.layout import Lineage
from djoin.plan.logical import Exposure, Filter, Join, LogicalNode, Project, RowNumbers, Table
from djoin.plan.resources import Resources
from djoin.plan.rules import optimized, optimized_definitions
from djoin.runtime.resources import current_resources


def plan_pipelines(root: Expr, simplify: Simplify) -> Expr:
    """Return the expression with each of its pipelines planned."""
    return _resolved([_with_placeholders(with_true_meta(root))], simplify)[0]


def _with_placeholders(root: Expr) -> Expr:
    finder, mode = Finder(root), current_mode()
    written: dict[str, WrittenPipeline] = {}

    def inputs(expr: Expr) -> list[Expr]:
        if (view := finder.pipeline_ending_in(expr)) is None:
            return open_inputs(expr)
        written[identity_of(expr)] = as_written(finder, view)
        return list(written[identity_of(expr)].inputs)

    new: dict[str, Expr] = {}
    for expr in inputs_first(root, inputs):
        if (pipeline := written.get(name := identity_of(expr))) is None:
            changed = with_new_inputs(expr, new) if open_inputs(expr) else expr
            changed = with_exact_comparison(changed)
            changed = in_place(changed, above_pipeline=changed is not expr)
            new[name] = (
                with_partitions_of(expr, changed) if finder.recognized.is_ours(expr) else changed
            )
            continue
        pipeline = replace(pipeline, inputs=[new[identity_of(x)] for x in pipeline.inputs])
        nodes, exposure = pipeline.nodes(), finder.exposure_of(expr)
        if pipeline.has_sink or pipeline.last.reshape:
            exposure = Exposure.NONE
        elif all(isinstance(node, Table | Filter | Project | RowNumbers) for node in nodes):
            # Dask may pair a filtered scan's partitions with those of another read of its files.
            exposure = Exposure.PARTITIONS
        picked = bool(exposure) and finder.is_picked(expr)
        resources = _resources_for(nodes)
        parts = (part for frame in pipeline.inputs for part in inputs_first(frame))
        hidden = [part.found for part in parts if isinstance(part, PendingExpr)]
        below = {token for found in hidden for token in (found.token, *found.below)}
        settled = name, int(exposure), picked, *mode, repr(resources)
        token = token_for(*settled, *map(identity_of, pipeline.inputs))
        new[name] = PendingExpr(
            FoundPipeline(token, expr, pipeline, exposure, picked, mode, resources, below), None
        )
    return new[identity_of(root)]


def _resources_for(nodes: Sequence[LogicalNode]) -> Resources:
    """Return the resources as a pipeline's last join found them, or else as they are now."""
    last = next((node for node in nodes if isinstance(node, Join)), None)
    return last.promise.resources if last else current_resources()


def _resolved(roots: Sequence[Expr], simplify: Simplify) -> list[Expr]:
    """Return the expressions with a planned pipeline in place of each placeholder."""
    if not any(isinstance(expr, PendingExpr) for root in roots for expr in inputs_first(root)):
        return list(roots)
    roots = simplified_together(roots, simplify)
    parts = {identity_of(expr): expr for root in roots for expr in inputs_first(root)}
    variants: dict[str, list[PendingExpr]] = defaultdict(list)
    for expr in parts.values():
        if isinstance(expr, PendingExpr):
            variants[expr.found.token].append(expr)
    # A pipeline that is also behind another waits until it is known what that one reads of it.
    behind = {token for found in variants.values() for token in found[0].found.below}
    waiting = [expr for token in sorted(behind & variants.keys()) for expr in variants.pop(token)]
    topmost = [(found, _planned(found[0].found, _union(found))) for found in variants.values()]
    below = [*waiting, *(frame for _, (_, inputs) in topmost for frame in inputs)]
    done = iter(_resolved(list(map(OptimizerBarrier, below)), simplify))
    new = {identity_of(expr): input_of(next(done)) for expr in waiting}
    for placeholders, (pipeline, inputs) in topmost:
        whole = PlannedExpr(pipeline, *islice(done, len(inputs)))
        meta_of(
            whole
        )  # This attaches the lineage to the meta, which is all that ``persist`` keeps.
        for x in placeholders:
            new[identity_of(x)] = whole if x.labels == _union(placeholders) else whole[x.labels]
    for name, expr in parts.items():
        new.setdefault(name, with_new_inputs(expr, new))
    return [new[identity_of(root)] for root in roots]


def _union(variants: Sequence[PendingExpr]) -> list[Any] | None:
    """Return the labels that any of one pipeline's placeholders gives, or None for all."""
    if any(x.labels is None for x in variants):
        return None
    return [c for c in variants[0].found.last.columns if any(c in x.labels for x in variants)]


def _planned(found: FoundPipeline, labels: list[Any] | None) -> tuple[PlannedPipeline, list[Expr]]:
    """Plan a pipeline to give these columns. Return it, and its inputs with what it reads."""
    written, last, reorder = found.written, found.last, found.mode.reorder
    is_exposed = found.exposure == Exposure.PARTITIONS
    # ``dask.persist`` keeps the meta of the frame as written, so that must carry the lineage.
    is_as_written = labels is None and is_exposed
    meta = meta_of(last) if is_as_written else copy(meta_of(PendingExpr(found, labels)))
    plan = optimized(written.sink(meta, found.exposure), reorder)
    root = lower(plan, optimized_definitions(plan, reorder), found.resources)
    layouts = layouts_of(last if labels is None else last[labels]) if is_exposed else ()
    pipeline = PlannedPipeline(
        token=token_for(found.token, labels),
        root=root,
        meta=meta,
        divisions=found.divisions,
        has_one_head=found.has_one_head,
        lineage=Lineage(layouts, max(plans_of(root), key=lambda x: x._created, default=None)),
        mode=found.mode,
        picked=found.picked,
    )
    inputs = list(written.inputs)
    for read in walk(root):
        if isinstance(read, DaskReadExec):
            inputs[read.position] = narrowed(inputs[read.position], list(read.fields.values()))
    return pipeline, inputs
