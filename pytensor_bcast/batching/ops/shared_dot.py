"""The product of a stack of matrices and one matrix that they share."""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op, OutputStorageType
from pytensor.tensor import TensorVariable

from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.compat import PortableOp, is_disconnected


class SharedDot(PortableOp, Op):
    """``x @ y``, where one operand is a matrix and the other has batch axes.

    The gradient of `matmul` would build a copy of the shared matrix for each example. Reshapes
    around a `Dot` avoid that, but shape inference turns their lengths into long chains of checks.
    So this Op stands for the product until shapes have been inferred.
    """

    __props__ = ()

    def make_node(self, *operands: Variable) -> Apply:
        x, y = map(pt.as_tensor, operands)
        if min(x.type.ndim, y.type.ndim) != 2 or x.type.ndim == y.type.ndim:
            raise TypeError(
                f"SharedDot takes a matrix and a stack of them, not {x.type}, {y.type}."
            )
        return Apply(self, [x, y], [(x @ y).type()])

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        outputs[0][0] = np.matmul(*inputs)

    def output_shapes(self, node: Apply, shapes: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
        x, y = shapes
        return [(*x[:-2], *y[:-2], x[-2], y[-1])]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        x, y, g = map(pt.as_tensor, [*inputs, *cotangents])
        if y.type.ndim == 2:
            terms = shared_dot(g, y.T), pt.dot(all_rows(x).T, all_rows(g))
        else:
            terms = pt.dot(all_rows(g.mT).T, all_rows(y.mT)), shared_dot(x.T, g)
        return [pt.specify_shape(t, v.type.shape) for t, v in zip(terms, inputs, strict=True)]

    def pushforward(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        tangents: Sequence[Variable],
    ) -> list[Variable]:
        (x, y), (dx, dy) = inputs, tangents
        pairs = [pair for pair in ((dx, y), (x, dy)) if not any(map(is_disconnected, pair))]
        return [
            reduce(add, (shared_dot(*map(pt.as_tensor, pair)) for pair in pairs))
            if pairs
            else disconnected_type()
        ]


def all_rows(stack: TensorVariable) -> TensorVariable:
    """Return the rows of a stack of matrices as one matrix."""
    *leading, columns = shape_of(stack)
    return pt.reshape(stack, [reduce(mul, leading), columns])


def shared_dot(x: TensorVariable, y: TensorVariable) -> TensorVariable:
    """Multiply a stack of matrices and one matrix, in either order."""
    if x.type.ndim == 3 and x.type.shape[1] == 1:
        return pt.dot(x.squeeze(1), y)[:, None]
    if y.type.ndim == 3 and y.type.shape[2] == 1:
        return pt.dot(y.squeeze(2), x.T)[:, :, None]
    return pt.as_tensor(SharedDot().make_node(x, y).outputs[0])
