"""`cond`: run one of two functions, as a predicate says."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorLike
from pytensor.tensor.type import TensorType

from pytensor_bcast.batching.branches import build_cond
from pytensor_bcast.batching.traversal import is_rng
from pytensor_bcast.compat import move_default_update
from pytensor_bcast.ops.lengths import literal
from pytensor_bcast.transforms import trees
from pytensor_bcast.transforms.tracing import Trace, as_variable
from pytensor_bcast.transforms.trees import Tree


class DisagreementError(TypeError, ValueError):
    """Raised when branches, or the steps of a loop, give values of different types.

    It is a `ValueError` too, as a mismatch of shapes that is found only at run time is.
    """


def as_predicate(value: object, what: str) -> Variable:
    """Return `value` as a boolean scalar."""
    pred = as_variable(value, what)
    if not isinstance(pred.type, TensorType) or pred.type.ndim != 0:
        raise TypeError(
            f"{what} must be a scalar, not {pred.type}. Reduce it with any() or all(), or use "
            "vmap to decide for each element."
        )
    return pred if pred.type.dtype == "bool" else pt.neq(pred, 0)


def is_number(value: object) -> bool:
    """Whether `value` is a Python number, which takes its dtype from the other branch."""
    return type(value) in (bool, int, float)


def as_variable_like(value: Any, other: Variable, what: str) -> Variable:
    """Convert `value` to a tensor. A Python number gets the dtype of `other`, if it casts to it."""
    if is_number(value) and isinstance(other.type, TensorType):
        dtype = other.type.numpy_dtype
        if np.result_type(value, dtype) == dtype:
            return pt.constant(np.asarray(value, dtype))
    return as_variable(value, what)


def describe(variable: Variable) -> str:
    """Return a variable's dtype and static shape, for an error."""
    if not isinstance(variable.type, TensorType):
        return str(variable.type)
    return f"{variable.type.dtype} of shape {str(variable.type.shape).replace('None', '?')}"


def agree(a: Variable, b: Variable) -> bool:
    """Whether two variables have the same dtype, and static shapes that do not conflict."""
    if not (isinstance(a.type, TensorType) and isinstance(b.type, TensorType)):
        return a.type == b.type
    return (a.type.dtype, a.type.ndim) == (b.type.dtype, b.type.ndim) and all(
        None in pair or pair[0] == pair[1] for pair in zip(a.type.shape, b.type.shape, strict=True)
    )


def _copy(variable: Variable) -> Variable:
    """Copy an operand, so that a gradient for it in a branch excludes its other uses."""
    return variable if is_rng(variable) else pt.as_tensor(variable).copy(name=variable.name)


def cond(
    pred: TensorLike,
    true_fn: Callable[..., Tree[TensorLike]],
    false_fn: Callable[..., Tree[TensorLike]],
    *operands: Tree[TensorLike],
) -> Any:
    """Return `true_fn(*operands)` if `pred` holds, and else `false_fn(*operands)`.

    Only the chosen function runs, in the value and in every derivative, so the other cannot
    raise or leak a NaN. Under `vmap`, each function runs only on its own examples.

    Parameters
    ----------
    pred : scalar
    true_fn, false_fn : callable
        They return tensors, or tuples, lists and dicts of them, with the same dtypes and shapes.
        They may close over other variables; those are computed whichever function runs.
    *operands : tensors, or tuples, lists and dicts of them

    Raises
    ------
    TypeError
        If the functions' results differ in structure, dtype or rank.
    ValueError
        If they differ in shape.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> from pytensor_bcast import vmap
    >>> x = pt.vector("x")
    >>> y = vmap(lambda v: cond(v > 0, pt.sqrt, lambda v: 2 * v, v))(x)
    >>> pt.grad(y.sum(), x).eval({x: [-1.0, 0.0, 4.0]})
    array([2.  , 2.  , 0.25])
    """
    pred = as_predicate(pred, "cond: pred")
    for name, fn in (("true_fn", true_fn), ("false_fn", false_fn)):
        if not callable(fn):
            raise TypeError(
                f"cond: {name} must be a function, not {fn!r}. Build the value inside a lambda, so "
                "that it is computed only when it is chosen."
            )
    values = [
        as_variable(value, f"cond: {path}") for path, value in trees.flatten(operands, "operands")
    ]
    arguments = trees.unflatten(operands, values)

    def call(name: str, fn: Callable[..., object]) -> object:
        result = fn(*trees.unflatten(arguments, map(_copy, values)))
        leaves = trees.flatten(result, f"cond: the result of {name}")
        return trees.unflatten(
            result, (v if is_number(v) else as_variable(v, path) for path, v in leaves)
        )

    traces = [Trace(call, "true_fn", true_fn), Trace(call, "false_fn", false_fn)]
    true, false = (dict(trees.flatten(trace.result, "result")) for trace in traces)
    if true.keys() != false.keys():
        raise TypeError(
            f"cond: true_fn returns {', '.join(true) or 'nothing'}, but false_fn returns "
            f"{', '.join(false) or 'nothing'}. The branches must return the same structure."
        )
    if not true:
        return traces[0].result
    for path in true:
        true[path] = as_variable_like(true[path], as_variable(false[path], path), path)
        false[path] = as_variable_like(false[path], true[path], path)
        if not agree(true[path], false[path]):
            raise DisagreementError(
                f"cond: the branches disagree on {path}: true_fn gives {describe(true[path])}, "
                f"and false_fn gives {describe(false[path])}. Cast or broadcast one of them."
            )
    mismatches = [
        literal(f"cond: the branches disagree on the shape of {path}: ")
        + "true_fn gives {}, and false_fn gives {}. Pad or broadcast one of them."
        for path in true
    ]
    sides = [list(true.values()), list(false.values())]
    is_inside = [trace.is_inside for trace in traces]
    outputs, updates = build_cond(pred, sides, is_inside, mismatches, graph_inputs([pred]))
    for trace, side in zip(traces, sides, strict=True):
        for rng in trace.updated_rngs(side):
            move_default_update(rng, updates[rng])
    return trees.unflatten(traces[0].result, outputs)
