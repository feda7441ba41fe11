"""The lengths of an empty batch, where only a loop over the examples would tell them.

They are those of a typical example: one whose integers are 0 and whose windows fit. That is right
wherever an example's values cancel out, as in `v[k : k + 3]` or `v[k:][:2]`.
"""

from collections.abc import Container, Mapping, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.type import DenseTensorType, discrete_dtypes

from pytensor_bcast.analysis.slices import fixed_span
from pytensor_bcast.batching.lengths import (
    ShapeInference,
    if_empty,
    is_arithmetic,
    length_if_empty,
    shape_of,
    without_checks,
)
from pytensor_bcast.batching.ops.results import UNKNOWN
from pytensor_bcast.compat import indices_of
from pytensor_bcast.graphs import op_of


class _TypicalShapes(ShapeInference):
    """Shape inference for an example whose windows lie within their arrays."""

    def _expected(self, length: Variable | None) -> Variable | None:
        return length if (typical := length_if_empty(length)) is None else typical

    def _window(self, node: Apply, axis: int) -> Variable | None:
        indices = indices_of(node.op, node.inputs[1:])
        source = [a for a, index in enumerate(indices) if isinstance(index, slice)][axis]
        window = indices[source]
        span = fixed_span(window.start, window.stop)
        if span is None or not isinstance(window.step, Constant | None):
            return None
        step = 1 if window.step is None else int(window.step.data)
        covered = pt.clip(span if step > 0 else -span, 0, self.of(node.inputs[0])[source])
        return (covered + abs(step) - 1) // abs(step)


def _is_unknown(length: Variable) -> bool:
    return isinstance(length, Constant) and length.data == UNKNOWN


def _is_free(variable: Variable) -> bool:
    """Whether a variable holds a fixed number of integers that no formula gives."""
    node, kind = variable.owner, variable.type
    return (
        isinstance(kind, DenseTensorType)
        and kind.dtype in discrete_dtypes
        and None not in kind.shape
        and not (node and (is_arithmetic(node) or isinstance(op_of(variable), Shape_i)))
    )


def or_typical(
    expected: Sequence[Sequence[Variable]],
    outputs: Sequence[Variable],
    given: Mapping[Variable, Variable],
    varying: Container[Variable],
    size: Variable,
) -> list[list[Variable]]:
    """Return the expected shapes of `outputs`, with the unknown lengths filled in if `size` is 0.

    `given` has the batched form of each input of their graph, and `varying` the variables whose
    values differ between the examples.
    """
    inference = _TypicalShapes(given)
    shapes = {old: shape_of(new)[old in varying :] for old, new in given.items()}
    shared = {old: new for old, new in given.items() if old not in varying}

    def typical(output: Variable, axis: int) -> Variable:
        length = inference.of(output)[axis]
        zeros = {
            v: pt.zeros(v.type.shape, v.type.dtype)
            for v in ancestors([length], blockers=given)
            if v in varying and _is_free(v)
        }
        found = without_checks(length, shapes, shared | zeros)
        return found if _is_unknown(found) else if_empty(size, found)

    return [
        [typical(output, a) if _is_unknown(n) else n for a, n in enumerate(shape)]
        for shape, output in zip(expected, outputs, strict=False)
    ]
