"""The sink that gathers a task's rows into a batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from djoin.frame.pipeline.rows import Rows
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import StageMetrics
from djoin.plan.expressions import Expression
from djoin.runtime.joiner import Joiner
from djoin.runtime.limits import require_output_fits
from djoin.runtime.memory import make_room


@dataclass(frozen=True)
class Collect:
    """The sink that gives a column for each expression."""

    expressions: Sequence[Expression]
    join: Joiner[Batch] | None  # The last join before it, for the guard on its size.

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch:
        batches: list[Batch] = []
        for rows in blocks:  # Only a join that multiplies its rows gives several.
            nbytes = rows.copied_bytes(self.expressions)
            total = nbytes + sum(batch.nbytes for batch in batches)
            if self.join and total > 2 * rows.source_bytes():  # Their own size is no limit.
                require_output_fits(self.join.spec, total, self.join.resources, bool(batches))
            make_room(nbytes)
            batches.append(Batch([rows.values(x) for x in self.expressions], len(rows)))
        batch = Batch.concat(batches)
        metrics.bytes_out = batch.nbytes if metrics.tracked else 0
        return batch
