"""The Jacobians of a graph, each from one batched pass over the rows of an identity matrix.

`jacobian[i][j]` has the axes of output `i`, then those of input `j`.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import mul
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.null_type import NullType
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from pytensor_bcast.batching.batch_axis import with_static_shape
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.subgraphs import is_value, pull_back
from pytensor_bcast.batching.traversal import downstream
from pytensor_bcast.graphs import substitute
from pytensor_bcast.rewrites.draws import is_draw
from pytensor_bcast.transforms.vmap import vmap

Variables = Sequence[Variable]
Blocks = list[list[TensorVariable]]


def _lengths(*variables: Variable) -> list[Any]:
    """Return the lengths of all the variables' axes. The static ones are ints."""
    return [
        length if static is None else static
        for variable in variables
        for static, length in zip(variable.type.shape, shape_of(variable), strict=True)
    ]


def _typed(block: Variable, *variables: Variable) -> TensorVariable:
    """Declare the static lengths of a block that has the axes of `variables`."""
    return with_static_shape(block, [n for variable in variables for n in variable.type.shape])


def pull(outputs: Variables, inputs: Variables, seeds: Variables) -> list[Variable | None]:
    """Return the gradient for each input, or None if no output depends on it."""
    terms = pull_back(outputs, inputs, seeds)
    for term in terms:
        if isinstance(term.type, NullType):
            raise NullTypeGradError(term.type.why_null)
    return [term if is_value(term) else None for term in terms]


def _refuse_draws(terms: Variables, seeds: Variables) -> None:
    """Raise if a derivative repeats a draw, since each row of a batch would draw anew."""
    for node in filter(is_draw, downstream(toposort(terms), seeds)):
        raise ValueError(
            f"Cannot take a Jacobian through the random draws inside {node.op}. Draw before it, "
            "and pass the draws in."
        )


def _on_basis(
    terms: Sequence[Variable | None], seeds: Variables, like: Variables
) -> list[list[Variable | None]]:
    """Evaluate linear functions of `seeds` on each unit vector. Each seed is shaped as in `like`.

    Returns, for each seed and each term, the values with the seed's axes in front.
    """
    live = [term for term in terms if term is not None]

    def at(*values: Variable) -> list[Variable | None]:
        pairs = zip(seeds, values, strict=True)
        found = iter(substitute(live, {seed: _typed(value, seed) for seed, value in pairs}))
        return [None if term is None else next(found) for term in terms]

    if len(like) == 1 and like[0].type.ndim == 0:
        return [at(pt.constant(1, dtype=like[0].type.dtype))]

    _refuse_draws(live, seeds)
    shapes = [_lengths(variable) for variable in like]
    *starts, total = accumulate(reduce(mul, shape) if shape else 1 for shape in shapes)
    if isinstance(total, int) and total == 0:
        return [[None] * len(terms) for _ in seeds]
    spans = [slice(*ends) for ends in zip([None, *starts], [*starts, None], strict=True)]

    def piece(x: Any, index: int, rest: Sequence[Any]) -> TensorVariable:
        """Return a seed's part of the first axis, in the seed's shape."""
        if not shapes[index]:
            return x[starts[index - 1] if index else 0]
        x = x[spans[index]] if starts else x
        return x if len(shapes[index]) == 1 else x.reshape([*shapes[index], *rest])

    basis = [
        pt.moveaxis(piece(pt.eye(total, dtype=seed.type.dtype), index, [total]), -1, 0)
        for index, seed in enumerate(seeds)
    ]
    stacks = vmap(at, axis_size=total)(*basis)
    return [
        [None if x is None else piece(x, index, _lengths(x)[1:]) for x in stacks]
        for index in range(len(seeds))
    ]


def _block(value: Variable | None, output: Variable, wrt: Variable, dtype: str) -> TensorVariable:
    if value is None:
        return pt.zeros(_lengths(output, wrt), dtype=dtype)
    return _typed(pt.cast(value, dtype), output, wrt)


def reverse(outputs: Variables, inputs: Variables) -> Blocks:
    """Return the Jacobian by reverse mode, in the dtypes of the inputs."""
    if not outputs or not inputs:
        return [[] for _ in outputs]
    seeds = [output.type() for output in outputs]
    rows = _on_basis(pull(outputs, inputs, seeds), seeds, outputs)
    return [
        [_block(value, y, x, x.type.dtype) for value, x in zip(row, inputs, strict=True)]
        for row, y in zip(rows, outputs, strict=True)
    ]


def _push(outputs: Variables, inputs: Variables, seeds: Variables) -> list[Variable | None]:
    """Return the tangent of each output, or None if it depends on no input.

    It is the pullback of the pullback, since many Ops have no forward rule of their own.
    """
    cotangents = [output.type() for output in outputs]
    terms = zip(pull(outputs, inputs, cotangents), seeds, strict=True)
    live = {seed: term for term, seed in terms if term is not None}
    tangents = pull(list(live.values()), cotangents, list(live))
    # The pullback is linear, so only the shapes of the cotangents still matter.
    zeros = {u: pt.zeros_like(y) for u, y in zip(cotangents, outputs, strict=True)}
    found = iter(substitute([tangent for tangent in tangents if tangent is not None], zeros))
    return [None if tangent is None else next(found) for tangent in tangents]


def forward(outputs: Variables, inputs: Variables) -> Blocks:
    """Return the Jacobian by forward mode, in the dtypes of the outputs."""
    if not outputs or not inputs:
        return [[] for _ in outputs]
    seeds = [variable.type() for variable in inputs]
    try:
        tangents = _push(outputs, inputs, seeds)
    except (NotImplementedError, NullTypeGradError):
        # Some Op's gradient is not differentiable. Reverse mode gives the same matrix.
        rows = zip(reverse(outputs, inputs), outputs, strict=True)
        return [[pt.cast(block, y.type.dtype) for block in row] for row, y in rows]
    columns = _on_basis(tangents, seeds, inputs)

    def block(value: Any, y: Variable, x: Variable) -> TensorVariable:
        if value is not None:
            value = pt.moveaxis(value, range(x.type.ndim), range(-x.type.ndim, 0))
        return _block(value, y, x, y.type.dtype)

    return [
        [block(column[i], y, x) for column, x in zip(columns, inputs, strict=True)]
        for i, y in enumerate(outputs)
    ]


def second(outputs: Variables, inputs: Variables) -> list[Blocks]:
    """Return the Hessian of each output. Its blocks have the dtype of their first input."""
    slopes = [block for row in reverse(outputs, inputs) for block in row]
    # A scalar's Hessian is square, and reverse mode then builds the smaller graph.
    is_scalar = len(outputs) == 1 and outputs[0].type.ndim == 0
    rows = zip((reverse if is_scalar else forward)(slopes, inputs), slopes, strict=True)
    cast = ([pt.cast(block, slope.type.dtype) for block in row] for row, slope in rows)
    return [[next(cast) for _ in inputs] for _ in outputs]
