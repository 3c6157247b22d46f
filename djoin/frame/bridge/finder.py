"""The search for the pipelines in a Dask expression.

A pipeline is a relation whose rows go to Dask, with all below it that only that pipeline reads. One
that it reads twice is a *common table*. One with other readers as well is *materialised*: it ends a
pipeline of its own, since all of them must see the same rows, which are made only once.
Files are rather read again, since that costs less than keeping all of their columns.
"""

from collections import defaultdict

from djoin.compat import optimizer
from djoin.compat.expr import Expr, identity_of, inputs_of, is_same
from djoin.compat.operations import index_made_columns
from djoin.compat.row_operations import is_row_wise, lazy_isin
from djoin.frame.bridge.recognition import Recognized, open_inputs
from djoin.frame.bridge.relations import DaskInput, Relation, View
from djoin.frame.expr.calls import CallExpr
from djoin.frame.expr.scan import ScanExpr
from djoin.plan.logical import Exposure
from djoin.storage.text.source import TextSource


class Finder:
    """What one expression's parts are to each other: which are planned, and what reads each."""

    def __init__(self, root: Expr) -> None:
        parts = list(optimizer.inputs_first(root, open_inputs))
        self.recognized = Recognized(parts)
        self._consumers: dict[str, list[Expr]] = defaultdict(list)
        for expr in parts:
            for below in inputs_of(expr):
                self._consumers[identity_of(below)].append(expr)
        self._free: set[str] = set()
        self._picked: set[str] = set()
        self._for_dask = {identity_of(root)}  # The steps whose results Dask must have.
        self._exits: dict[Relation, list[Expr]] = defaultdict(list)  # The views among those.
        self._readers: dict[Relation, list[Relation]] = defaultdict(list)
        self._pipeline_of: dict[Relation, Relation] = {}
        self._ends: dict[str, View] = {}
        self._read_again: set[Relation] = set()
        self.parameters: dict[str, Expr] = {}
        self.common: set[Relation] = set()
        self.materialised: set[Relation] = set()
        for expr in reversed(parts):  # Each comes after all that read it.
            consumers = self._consumers[identity_of(expr)]
            if consumers and all(self._takes_any_order(x, expr) for x in consumers):
                self._free.add(identity_of(expr))
            if any(map(self._picks, consumers)):
                self._picked.add(identity_of(expr))
            self._place(expr)

    def _place(self, expr: Expr) -> None:
        name = identity_of(expr)
        relation, view = self.recognized.relations.get(name), self.recognized.views.get(name)
        if name in self._for_dask:
            if relation:
                self._exits[relation].append(expr)
            elif view and expr.ndim == 2:
                self._exits[view.relation].append(expr)
                self._add_parameters(view)
            else:
                self._for_dask.update(map(identity_of, inputs_of(expr)))
        if relation and (self._exits[relation] or self._readers[relation]):
            self._place_relation(relation)

    def _place_relation(self, relation: Relation) -> None:
        exits, readers = self._exits[relation], self._readers[relation]
        pipelines = {self._pipeline_of.get(reader) for reader in readers}
        if readers and self._is_read_again(relation):
            self._read_again.add(relation)
        elif readers and (exits or len(pipelines) > 1 or None in pipelines):
            self.materialised.add(relation)
        elif readers:
            self._pipeline_of[relation] = self._pipeline_of[readers[0]]
            self.common |= {relation} if len(readers) > 1 else set()
        if exits or relation in self.materialised:
            is_alone = len(exits) == 1 and relation not in self.materialised
            name = identity_of(exits[0] if is_alone else relation.step)
            self._ends[name] = self.recognized.views.get(name, relation.view)
            if relation not in self._read_again:
                self._pipeline_of[relation] = relation
        for below in relation.inputs:
            if isinstance(below, DaskInput):
                self._for_dask.update(map(identity_of, below.parts))
            else:
                self._readers[below.relation].append(relation)
                self._add_parameters(below)

    def _add_parameters(self, view: View) -> None:
        found = {identity_of(expr): expr for expr in view.parameters}
        self.parameters |= found
        self._for_dask.update(found)

    def _is_read_again(self, relation: Relation) -> bool:
        """Whether each reader of some files' rows reads the files by itself."""
        base = relation
        while base.is_row_step:
            base = base.only_input
        if not isinstance(base.step, ScanExpr):
            return False
        # Text is slow to parse, but a join may need all of it before it can take any of the rest.
        return not isinstance(base.step.source, TextSource) or any(
            isinstance(reader.step, CallExpr) or reader in self._read_again
            for reader in self._readers[relation]
        )

    def pipeline_ending_in(self, expr: Expr) -> View | None:
        """Return the view that an expression is, if a pipeline gives it to Dask."""
        if (view := self._ends.get(identity_of(expr))) is None:
            return None
        relation, filters = view.relation, False
        while relation.is_row_step:
            filters |= index_made_columns(relation.step) is None
            if (relation := relation.only_input) in self.materialised:
                return None  # Its rows are in pandas already.
        return view if filters or not isinstance(relation.step, ScanExpr) else None

    def _takes_any_order(self, consumer: Expr, expr: Expr) -> bool:
        if (found := lazy_isin(consumer)) and is_same(found[1], expr):
            return False  # Its values must stay in one partition.
        if optimizer.is_index(consumer):
            return all(
                map(optimizer.is_length, self._consumers[identity_of(consumer)] or [consumer])
            )
        passes_on = identity_of(consumer) in self._free and is_row_wise(consumer)
        return passes_on or optimizer.totals_in_any_order(consumer)

    def _picks(self, consumer: Expr) -> bool:
        passes_on = identity_of(consumer) in self._picked and optimizer.is_by_partition(consumer)
        return passes_on or optimizer.picks_partitions(consumer)

    def exposure_of(self, expr: Expr) -> Exposure:
        """Return what the consumers can tell of where an expression's rows are."""
        if identity_of(expr) in self._free:
            return Exposure.NONE
        consumers = self._consumers[identity_of(expr)]
        is_written = consumers and all(map(optimizer.writes_in_order, consumers))
        return Exposure.ORDER if is_written else Exposure.PARTITIONS

    def is_picked(self, expr: Expr) -> bool:
        """Whether a consumer reads only some of the partitions."""
        return identity_of(expr) in self._picked
