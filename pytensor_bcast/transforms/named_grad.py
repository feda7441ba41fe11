"""Per-example gradients of an xtensor cost, each of whose dims indexes examples."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedInputError
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Join
from pytensor.tensor.type import TensorType

from pytensor_bcast.batching import subgraphs
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.traversal import downstream
from pytensor_bcast.compat import axis_and_operands
from pytensor_bcast.graphs import op_of, substitute
from pytensor_bcast.transforms import trees
from pytensor_bcast.transforms.scores.obstacles import obstacles
from pytensor_bcast.transforms.scores.one_example import OneExample, entry
from pytensor_bcast.transforms.trees import Tree
from pytensor_bcast.transforms.vmap import vmap
from pytensor_bcast.transforms.xtensors import dims_of, is_named, lower, named

logger = logging.getLogger("pytensor_bcast")


class _Target(NamedTuple):
    """A tensor to differentiate for."""

    variable: Variable
    #: The name of each axis, or None.
    dims: tuple[str | None, ...]


def _per_part(cost: Variable, dim: str, targets: Sequence[_Target]) -> list[Variable | None]:
    """Differentiate each part of a concatenated cost, such as two likelihoods, separately."""
    parts = axis_and_operands(cost.owner)[1]
    found = [_per_example(part, [dim], targets) for part in parts]
    gradients: list[Variable | None] = []
    for target, *terms in zip(targets, *found, strict=True):
        dtype = next((term.type.dtype for term in terms if term is not None), None)
        shape = shape_of(target.variable)
        filled = (
            pt.zeros((*shape_of(part), *shape), dtype) if term is None else term
            for part, term in zip(parts, terms, strict=True)
        )
        gradients.append(pt.concatenate(list(filled)) if dtype else None)
    return gradients


def _per_example(
    cost: Variable, dims: Sequence[str], targets: Sequence[_Target]
) -> Sequence[Variable | None]:
    """Return gradients with the axes `dims`, then the target's others; None if disconnected."""
    if not dims:
        wrt = [target.variable for target in targets]
        return subgraphs.gradients(cost, wrt, return_disconnected="none")

    is_joined = len(dims) == 1 and isinstance(op_of(cost), Join)
    if is_joined and not any(dims[0] in target.dims for target in targets):
        return _per_part(cost, dims[0], targets)

    # If a target has the dim, an example depends on its own entry, and perhaps on all of them.
    index = pt.lscalar("example")
    axes = [target.dims.index(dims[0]) if dims[0] in target.dims else None for target in targets]
    keys = [(target.variable, axis) for target, axis in zip(targets, axes, strict=True)]
    one = OneExample(cost, [target.variable for target in targets], keys, index)
    example, rows = one.value, one.rows
    names = (type(getattr(op, "core_op", op)).__name__ for op in obstacles(one))
    if found := ", ".join(dict.fromkeys(names)):
        logger.warning(
            "grad: time and memory are quadratic in the length of dim %r. Its examples cannot be "
            "told apart in %s, so each takes its own backward pass over all of them.",
            dims[0],
            found,
        )
    entries = {
        i: _Target(rows[key], tuple(dim for dim in target.dims if dim != dims[0]))
        for i, (key, target) in enumerate(zip(keys, targets, strict=True))
        if key in rows
    }
    inner = _per_example(example, dims[1:], [*targets, *entries.values()])
    through_entry = dict(zip(entries, inner[len(targets) :], strict=True))

    gradients = []
    for i, (target, whole) in enumerate(zip(targets, inner, strict=False)):
        if whole is not None and axes[i] is not None:
            order = [*dims[1:], *(dim for dim in target.dims if dim not in dims[1:])]
            whole = entry(whole, order.index(dims[0]), index)
        terms = [term for term in (whole, through_entry.get(i)) if term is not None]
        gradients.append(pt.add(*terms) if len(terms) == 2 else terms[0] if terms else None)

    def at(*values: Variable) -> list[Variable | None]:
        replace = dict(zip([index, *rows.values()], values, strict=True))
        return trees.unflatten(gradients, substitute(trees.leaves(gradients), replace))

    size = shape_of(cost)[0]
    mapped = vmap(at, in_axes=[0, *(axis for _, axis in rows)], axis_size=size)
    return mapped(pt.arange(size), *(variable for variable, _ in rows))


def _gradients(cost: Variable, wrt: Sequence[Variable]) -> Sequence[Variable | None]:
    selected = set(downstream(toposort([cost]), wrt))
    dims = dims_of(cost) or ()
    if dims and len(wrt) > 1 and any(variable.owner in selected for variable in wrt):
        # Taking one example of a target would disconnect it from the targets it is computed from.
        return [_gradients(cost, [variable])[0] for variable in wrt]
    lowered = lower([cost], selected.__contains__, marked=set(wrt))
    targets = [_Target(lowered[v], dims_of(v) or (None,) * v.type.ndim) for v in wrt]
    return _per_example(lowered[cost], dims, targets)


def _name(gradient: Any, cost: Variable, variable: Variable) -> Variable:
    """Name a gradient's axes: the dims of the cost, then the other dims of the variable."""
    dims, own = dims_of(cost) or (), dims_of(variable)
    if own is None:
        return named(gradient, dims) if dims and variable.type.ndim == 0 else gradient
    gradient = named(gradient, (*dims, *(dim for dim in own if dim not in dims)))
    return gradient.transpose(*own) if set(dims) <= set(own) else gradient


def _is_array(value: object) -> bool:
    return is_named(value) or (isinstance(value, Variable) and isinstance(value.type, TensorType))


def grad(cost: Variable, wrt: Tree[Variable]) -> Any:
    """Differentiate a cost for tensor or xtensor variables. Its named dims are examples.

    This is the form `grad(cost, wrt)` of `pytensor_bcast.grad`, which documents it.
    """
    if not _is_array(cost) or (cost.type.ndim and not is_named(cost)):
        raise TypeError(
            f"grad: cost must be a scalar or an xtensor, not {getattr(cost, 'type', cost)!r}. Sum "
            "it, or name its axes with as_xtensor to get a gradient for each example."
        )
    found = trees.flatten(wrt, "wrt")
    for path, variable in found or [("wrt", wrt)]:
        if not _is_array(variable):
            raise TypeError(f"grad: {path} must be a tensor or xtensor variable, not {variable!r}.")
    distinct = list(dict.fromkeys(variable for _, variable in found))
    gradients = dict(zip(distinct, _gradients(cost, distinct), strict=True))
    for path, variable in found:
        if gradients[variable] is None:
            raise DisconnectedInputError(
                f"grad: cost does not depend on {path}, which is {variable}."
            )
    return trees.unflatten(wrt, (_name(gradients[v], cost, v) for _, v in found))


def value_and_grad(cost: Variable, wrt: Tree[Variable]) -> tuple[Variable, Any]:
    """Return `cost` and `grad(cost, wrt)`. Compiled together, they share the forward pass."""
    return cost, grad(cost, wrt)
