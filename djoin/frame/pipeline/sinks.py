"""The sink that gathers a task's rows into a batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from djoin.frame.pipeline.rows import Rows
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import StageMetrics
from djoin.plan.expressions import Expression
from djoin.plan.resources import Resources
from djoin.plan.spec import JoinSpec
from djoin.runtime.limits import require_output_fits


@dataclass(frozen=True)
class Collect:
    """The sink that gives a column for each expression."""

    expressions: Sequence[Expression]
    resources: Resources | None  # Those of the pipeline's joins, if it has any.

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch:
        batches: list[Batch] = []
        for rows in blocks:
            if (
                batches and self.resources
            ):  # Only a join that multiplies its rows gives several blocks.
                nbytes = sum(batch.nbytes for batch in batches) + len(rows) * rows.row_bytes()
                require_output_fits(JoinSpec("inner"), int(nbytes), self.resources)
            batches.append(Batch([rows.values(x) for x in self.expressions], len(rows)))
        batch = Batch.concat(batches)
        metrics.bytes_out = batch.nbytes if metrics.tracked else 0
        return batch
