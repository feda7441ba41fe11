"""`Cond`, `RowCond` and `RowLoop`: Ops that choose which inner graph runs on which examples."""

from collections.abc import Iterable

import numpy as np
from pytensor.graph.basic import Variable

from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.ops import derivatives
from pytensor_bcast.batching.ops.rows import Rows, RowsOp


class Examplewise(RowsOp):
    """A `RowsOp` with derivatives, which are the same Op over the derivatives of its graphs.

    So a graph that gets no example contributes no NaN to a derivative either.
    """

    connection_pattern = derivatives.connection_pattern
    pullback = derivatives.pullback
    pushforward = derivatives.pushforward


class Cond(Examplewise):
    """Run the first graph if the scalar selector is true, and else the second."""

    row_ndim = 0

    def runs(self, selector: np.ndarray) -> tuple[int, Iterable[tuple[int, Rows]]]:
        return 1, [(0 if selector else 1, None)]


class RowCond(Examplewise):
    """Run the first graph on the rows where the selector is true, and the second on the rest."""

    row_ndim = 1
    copies_results = True

    def batch_length(self, selector: Variable) -> Variable:
        return shape_of(selector)[0]

    def runs(self, selector: np.ndarray) -> tuple[int, Iterable[tuple[int, Rows]]]:
        parts = enumerate([np.flatnonzero(selector), np.flatnonzero(~selector)])
        return len(selector), [(graph, rows) for graph, rows in parts if rows.size]


class RowLoop(Examplewise):
    """Run one graph on each example in turn. The selector is the number of examples."""

    row_ndim = 0
    copies_results = True
    length_inputs = (0,)

    def batch_length(self, selector: Variable) -> Variable:
        return selector

    def runs(self, selector: np.ndarray) -> tuple[int, Iterable[tuple[int, Rows]]]:
        return int(selector), ((0, row) for row in range(int(selector)))
