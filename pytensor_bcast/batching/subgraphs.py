"""Differentiate the inner graph of a branch or a loop, and refine its static shapes."""

from collections.abc import Sequence
from typing import Any

from pytensor.gradient import DisconnectedType, grad
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.null_type import NullType
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.type import DenseTensorType, discrete_dtypes

from pytensor_bcast.compat import pushforward
from pytensor_bcast.ops.subgraph import Subgraph


def is_dense(variable: Variable) -> bool:
    """Whether a variable is a dense tensor. The type of a sparse one is a `TensorType` too."""
    return isinstance(variable.type, DenseTensorType)


def is_differentiable(variable: Variable) -> bool:
    """Whether a variable is a tensor of real or complex numbers."""
    return is_dense(variable) and variable.type.dtype not in discrete_dtypes


def is_value(derivative: Variable | None) -> bool:
    """Whether a derivative is neither absent nor undefined."""
    return derivative is not None and not isinstance(derivative.type, DisconnectedType | NullType)


def gradients(cost: Variable | None, wrt: Sequence[Variable], **options: Any) -> list[Any]:
    """Return the gradient for each of `wrt`, without an error for a disconnected one."""
    found: Any = grad(cost, list(wrt), disconnected_inputs="ignore", **options) if wrt else []
    return found


def pull_back(
    outputs: Sequence[Variable], inputs: Sequence[Variable], cotangents: Sequence[Variable]
) -> list[Variable]:
    """Return the gradient for each input, which may be disconnected or null."""
    # `known_grads` overrides what other outputs backpropagate to a variable, so seed a copy.
    known = {
        as_tensor_variable(output).copy(): output.type.clone(
            dtype=cotangent.type.dtype
        ).filter_variable(cotangent)
        for output, cotangent in zip(outputs, cotangents, strict=True)
        if is_value(cotangent) and is_differentiable(output)
    }
    wrt = [variable for variable in inputs if hasattr(variable.type, "dtype")] if known else []
    found = dict(
        zip(
            wrt,
            gradients(
                None,
                wrt,
                known_grads=known,
                return_disconnected="disconnected",
                null_gradients="return",
            ),
            strict=True,
        )
    )
    return [found.get(variable, DisconnectedType()()) for variable in inputs]


def push_forward(
    outputs: Sequence[Variable], inputs: Sequence[Variable], tangents: Sequence[Variable]
) -> list[Variable]:
    """Return the tangent of each output, with zeros for those that the inputs do not reach."""
    options = {"disconnected_outputs": "ignore", "return_disconnected": "zero"}
    return [
        pushforward(output, list(inputs), list(tangents), **options).astype(output.type.dtype)
        for output in outputs
    ]


def narrowed(
    graph: Subgraph, arguments: Sequence[Variable], row_axes: Sequence[int | None]
) -> Subgraph:
    """Rebuild a graph with the static shapes of its arguments.

    `row_axes` has, for each argument that is split into rows, how many leading axes its input
    keeps in their place: 0 or 1. Constant integers, which may be lengths, are inlined,
    and an argument that is passed twice is read once.
    """
    inputs, values = [], []
    first: dict[tuple[Variable, int | None], Variable] = {}
    for own, argument, kept in zip(graph.inputs, arguments, row_axes, strict=True):
        value = own = own.type(own.name)
        if is_dense(own):
            given = argument.type.shape
            given = given if kept is None else (None,) * kept + given[1:]
            shape = [m if n is None else n for n, m in zip(given, own.type.shape, strict=True)]
            value = own = own.type.clone(shape=tuple(shape))(own.name)
            is_integer = argument.type.ndim == 0 and argument.type.dtype in discrete_dtypes
            if is_integer and isinstance(argument, Constant):
                value = argument
        inputs.append(own)
        values.append(first.setdefault((argument, kept), value))
    try:
        return Subgraph(inputs, graph(*values))
    except (ValueError, TypeError, IndexError):
        # The graph cannot run on such arguments, but it may never be asked to.
        return graph
