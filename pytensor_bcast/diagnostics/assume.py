"""Assumptions about lengths: checked at run time, and used as facts by the proofs."""

from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorLike, TensorVariable, as_tensor_variable

from pytensor_bcast.analysis import describe
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import (
    EqualLengths,
    LengthCheck,
    UnequalLengths,
    axis_length,
    literal,
)


def assume_not_one(x: TensorLike, axis: int | Sequence[int] | None = None) -> TensorVariable:
    """Return `x`, marked as not having length 1, so that it never stretches.

    Parameters
    ----------
    x : tensor_like
    axis : int or sequence of int, optional
        By default, every axis. Length 0 is allowed.

    Raises
    ------
    ValueError
        When such an axis has length 1: at once if the type says so, and otherwise when a graph
        that uses the result is evaluated.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x, y = pt.vectors("x", "y")
    >>> product = assume_not_one(x) * y
    >>> product.eval({x: [1.0, 2.0], y: [3.0]})
    array([3., 6.])
    >>> product.eval({x: [3.0], y: [1.0, 2.0]})
    Traceback (most recent call last):
    pytensor_bcast.ops.lengths.BroadcastError: assume_not_one failed: `x` has length 1 on axis 0...
    """
    x = as_tensor_variable(x)
    name, checks = literal(describe.operand_name(x)), []
    for each in _axes("assume_not_one", x, axis):
        text = (
            f"assume_not_one failed: `{name}` has length {{0}} on axis {each}. "
            "Give it its full length, or drop the assumption if it is meant to stretch."
        )
        checks += _check(UnequalLengths, text, [axis_length(x, each), 1])
    return as_tensor_variable(checked(x, checks))


def assume_same_length(
    *xs: TensorLike, axis: int | Sequence[int] | None = None
) -> tuple[TensorVariable, ...]:
    """Return the arguments, marked as equal in length, so that none stretches to another.

    Parameters
    ----------
    *xs : tensor_like
        Two or more tensors.
    axis : int or sequence of int, optional
        Each argument counts its own axes: 0 pairs the rows of a matrix with a vector, and -1 its
        columns. By default, every axis; the arguments must then have the same number of axes.

    Raises
    ------
    ValueError
        When the lengths differ: at once if the types say so, and otherwise when a graph that uses
        one of the results is evaluated.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x, y = pt.vectors("x", "y")
    >>> a, b = assume_same_length(x, y)
    >>> (a * b).eval({x: [1.0, 2.0], y: [3.0, 4.0]})
    array([3., 8.])
    >>> (a * b).eval({x: [1.0], y: [3.0, 4.0]})
    Traceback (most recent call last):
    pytensor_bcast.ops.lengths.BroadcastError: assume_same_length failed: `x` has length 1...
    """
    if len(xs) < 2:
        raise TypeError(
            f"assume_same_length takes two or more tensors, but got {len(xs)}. "
            "Pass them as separate arguments."
        )
    tensors = [as_tensor_variable(x) for x in xs]
    names = [describe.operand_name(x) for x in tensors]
    if axis is None and len({x.type.ndim for x in tensors}) > 1:
        ranks = " and ".join(
            f"`{n}` has {x.type.ndim}" for n, x in zip(names, tensors, strict=True)
        )
        raise ValueError(
            f"assume_same_length cannot pair all axes: {ranks}. Say which with `axis`: "
            "0 counts from the first axis of each argument, and -1 from the last."
        )
    checks = []
    for axes in zip(*(_axes("assume_same_length", x, axis) for x in tensors), strict=True):
        found = " and ".join(
            f"`{literal(name)}` has length {{{i}}} on axis {axes[i]}"
            for i, name in enumerate(names)
        )
        text = f"assume_same_length failed: {found}. Make them equal, or drop the assumption."
        checks += _check(EqualLengths, text, list(map(axis_length, tensors, axes)))
    return tuple(as_tensor_variable(checked(x, checks)) for x in tensors)


def _axes(function: str, x: Variable, axis: Any) -> list[int]:
    """Validate the user's `axis`, and return the axes counted from the left."""
    ndim = x.type.ndim
    if axis is None:
        return list(range(ndim))
    try:
        given = list(axis) if isinstance(axis, Sequence) or np.ndim(axis) else [axis]
        if any(isinstance(each, bool | Variable) for each in given):
            raise TypeError
        axes = [index(each) for each in given]
    except TypeError:
        raise TypeError(
            f"{function} takes an integer or a sequence of integers as `axis`, not {axis!r}."
        ) from None
    for each in axes:
        if not -ndim <= each < ndim:
            raise ValueError(
                f"{function}: axis {each} is out of range for `{describe.operand_name(x)}`, "
                f"which has {ndim} {'axis' if ndim == 1 else 'axes'}."
            )
    return [each % ndim for each in axes]


def _check(kind: type[LengthCheck], text: str, lengths: Sequence[Variable | int]) -> list[Variable]:
    """Return the check to run later, or none if the types decide it now."""
    op = kind(describe.located(text, describe.calling_line()))
    node = op.make_node(*lengths)
    constants = [n.data for n in node.inputs if isinstance(n, Constant)]
    if len(constants) == len(lengths):
        op.evaluate(*constants)
        return []
    return node.outputs
