"""`BroadcastTo` and `SumToShape`: two linear Ops, each the gradient of the other."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import (
    TensorLike,
    TensorType,
    TensorVariable,
    as_tensor_variable,
    shape_padleft,
)
from pytensor.tensor.blockwise import vectorize_node_fallback
from pytensor.tensor.math import Sum

from pytensor_bcast.compat import is_disconnected
from pytensor_bcast.ops.base import TensorOp, TensorShapes
from pytensor_bcast.ops.lengths import (
    BroadcastError,
    ShapeLike,
    as_length,
    as_lengths,
    axis_length,
    static_length,
    unbatched,
)


class Resize(TensorOp):
    """Give some axes of a tensor new lengths: `op(x, *targets)`, one target for each of `axes`.

    A target is the length itself, or a tensor that has it on the same axis, counted from the end.
    Gradients use the second form, which needs no other node. The first pass turns it into the
    first, which does not keep the tensor alive.

    The result is `x` itself when the lengths match, and a new contiguous array otherwise. A view
    with zero strides would be overwritten by in-place rewrites, and is slow in Numba.
    """

    __props__ = ("axes",)
    view_map = {0: [0]}  # noqa: RUF012

    #: True if the Op stretches a length of 1, and False if it sums to one.
    grows: ClassVar[bool]
    #: A template that receives the axis, its length and the requested length.
    message: ClassVar[str]

    def __init__(self, axes: Iterable[int]) -> None:
        self.axes = tuple(map(int, axes))

    def __str__(self) -> str:
        return f"{type(self).__name__}{{axes={list(self.axes)}}}"

    def make_node(self, *inputs: TensorLike) -> Apply:
        x, lengths = as_tensor_variable(inputs[0]), inputs[1:]
        targets = [n if isinstance(n, Variable) and n.type.ndim else as_length(n) for n in lengths]
        shape = list(x.type.shape)
        for axis, target in zip(self.axes, targets, strict=True):
            old = shape[axis]
            new = (
                target.type.shape[axis - len(shape)] if target.type.ndim else static_length(target)
            )
            if old is not None and new is not None:
                self._check(axis, old, new)
            # An axis that cannot change keeps its length, or the Op raises.
            fixed = old != 1 if self.grows else old == 1
            shape[axis] = old if new is None and fixed else new
        return Apply(self, [x, *targets], [TensorType(x.type.dtype, shape=tuple(shape))()])

    def lengths(self, inputs: Sequence[Variable]) -> dict[int, Variable]:
        """Return the scalar length that each axis is to get, from the inputs of a node."""
        x, *targets = inputs
        return {
            axis: axis_length(target, axis - x.type.ndim) if target.type.ndim else target
            for axis, target in zip(self.axes, targets, strict=True)
        }

    def _check(self, axis: int, old: int, new: int) -> None:
        if old != new and (new < 0 or (old if self.grows else new) != 1):
            raise BroadcastError(self.message, axis, old, new)

    def result_shape(self, shape: Sequence[int], lengths: Sequence[np.ndarray]) -> tuple[int, ...]:
        """Return the shape of the result for concrete lengths, or raise."""
        result = list(shape)
        for axis, length in zip(self.axes, lengths, strict=True):
            result[axis] = length.shape[axis - len(shape)] if np.ndim(length) else int(length)
            self._check(axis, shape[axis], result[axis])
        return tuple(result)

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        x, *lengths = inputs
        shape = self.result_shape(x.shape, lengths)
        outputs[0][0] = x if shape == x.shape else self._resize(x, shape)

    def _resize(self, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        raise NotImplementedError

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False  # Static rewrites turn it into `Alloc` or `Sum`, which decide for themselves.

    def output_shapes(self, node: Apply, input_shapes: TensorShapes) -> list[tuple[Variable, ...]]:
        shape = list(input_shapes[0])
        for axis, target, own in zip(self.axes, node.inputs[1:], input_shapes[1:], strict=True):
            shape[axis] = own[axis - len(shape)] if target.type.ndim else target
        return [tuple(shape)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], *([False] for _ in self.axes)]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        adjoint = SumToShape if self.grows else BroadcastTo
        gradient = adjoint.like(cotangents[0], inputs[0], self.axes)
        return [gradient, *(disconnected_type() for _ in self.axes)]

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        if is_disconnected(tangents[0]):
            return [disconnected_type()]
        return [self(tangents[0], *inputs[1:])]

    @classmethod
    def like(cls, x: Variable, model: Variable, axes: Sequence[int]) -> TensorVariable:
        """Resize `x` on `axes` to the lengths that `model` has there."""
        return cls(axes).output(x, *[model] * len(axes)) if axes else as_tensor_variable(x)

    def _c_resize(self, node: Apply, x: str, out: str, fail: str) -> str:
        raise NotImplementedError

    def c_code(
        self, node: Apply, name: str, inputs: list[str], outputs: list[str], sub: dict[str, str]
    ) -> str:
        x, *lengths = inputs
        [out], fail, ndim = outputs, sub["fail"], node.inputs[0].type.ndim
        checks = "".join(
            f"""
            dims[{axis}] = PyArray_NDIM({length})
                ? PyArray_DIM({length}, PyArray_NDIM({length}) - {ndim - axis})
                : *(npy_int64*)PyArray_DATA({length});
            if (dims[{axis}] != given[{axis}]) {{
                if (dims[{axis}] < 0 || {"given" if self.grows else "dims"}[{axis}] != 1) {{
                    PyErr_Format(PyExc_ValueError, "{self.message.format(axis, "%lld", "%lld")}",
                                 (long long)given[{axis}], (long long)dims[{axis}]);
                    {fail}
                }}
                same = false;
            }}"""
            for axis, length in zip(self.axes, lengths, strict=True)
        )
        return f"""{{
        const npy_intp* given = PyArray_DIMS({x});
        npy_intp dims[{ndim} + 1];
        bool same = true;
        for (int i = 0; i < {ndim}; i++) dims[i] = given[i];
        {checks}
        Py_CLEAR({out});
        if (same) {{
            Py_INCREF({x});
            {out} = {x};
        }} else {{
            {self._c_resize(node, x, out, fail)}
        }}
        }}"""


class BroadcastTo(Resize):
    """Stretch each of `axes` to its requested length if it has length 1 at run time.

    This is the Op behind `broadcast_to`. It is called as ``op(x, *lengths)``, with one length for
    each of `axes`, and its gradient is `SumToShape`.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x = pt.matrix("x")
    >>> BroadcastTo([1])(x, 3).eval({x: [[1.0], [2.0]]})
    array([[1., 1., 1.],
           [2., 2., 2.]])
    """

    grows = True
    message = (
        "broadcast_to cannot stretch axis {} from length {} to length {}. "
        "Give the axis the requested length, or length 1."
    )

    def _resize(self, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(x, shape).copy(order="C")

    def _c_resize(self, node: Apply, x: str, out: str, fail: str) -> str:
        return f"""
        {out} = (PyArrayObject*)PyArray_EMPTY(PyArray_NDIM({x}), dims, PyArray_TYPE({x}), 0);
        if (!{out} || PyArray_CopyInto({out}, {x}) < 0) {fail}
        """


class SumToShape(Resize):
    """Sum each of `axes` whose requested length is 1 at run time, keeping the axis and dtype.

    This is the Op behind `sum_to_shape`. It is called as ``op(x, *lengths)``, with one length for
    each of `axes`, and its gradient is `BroadcastTo`.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x, n = pt.vector("x"), pt.lscalar("n")
    >>> total = SumToShape([0])(x, n)
    >>> total.eval({x: [1.0, 2.0], n: 1}), total.eval({x: [1.0, 2.0], n: 2})
    (array([3.]), array([1., 2.]))
    """

    grows = False
    message = (
        "sum_to_shape cannot reduce axis {} from length {} to length {}. "
        "Request the length that the axis has, or 1."
    )

    @staticmethod
    def accumulator(dtype: str) -> str:
        """Return the dtype in which PyTensor's `Sum` adds up values of `dtype`."""
        return Sum()._acc_dtype(dtype)

    def _resize(self, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        axes = tuple(axis for axis in self.axes if shape[axis] != x.shape[axis])
        total = x.sum(axes, dtype=self.accumulator(x.dtype.name), keepdims=True)
        return total.astype(x.dtype, order="C", copy=False)

    def _c_resize(self, node: Apply, x: str, out: str, fail: str) -> str:
        accumulator = np.dtype(self.accumulator(node.inputs[0].type.dtype)).num
        return f"""
        PyObject* total = (PyObject*){x};
        Py_INCREF(total);
        for (int i = PyArray_NDIM({x}) - 1; total && i >= 0; i--) {{
            if (dims[i] != given[i])
                Py_SETREF(total, PyArray_Sum((PyArrayObject*)total, i, {accumulator}, NULL));
        }}
        if (total)
            Py_SETREF(total, PyArray_FROM_OTF(
                total, PyArray_TYPE({x}), NPY_ARRAY_CARRAY | NPY_ARRAY_FORCECAST));
        PyArray_Dims shape = {{dims, PyArray_NDIM({x})}};
        if (total) Py_SETREF(total, PyArray_Newshape((PyArrayObject*)total, &shape, NPY_CORDER));
        {out} = (PyArrayObject*)total;
        if (!{out}) {fail}
        """


@_vectorize_node.register(Resize)
def _vectorize_resize(op: Resize, node: Apply, x: Variable, *lengths: Variable) -> Apply:
    shared = []
    for old, new in zip(node.inputs[1:], lengths, strict=True):
        if (target := [new] if old.type.ndim else unbatched([new])) is None:
            return vectorize_node_fallback(op, node, x, *lengths)
        shared += target
    batch_ndim = x.type.ndim - node.inputs[0].type.ndim
    return type(op)(axis + batch_ndim for axis in op.axes).make_node(x, *shared)


def sum_axes(x: Variable, axes: Sequence[int], keepdims: bool = True) -> TensorVariable:
    """Sum over axes without changing the dtype."""
    x = as_tensor_variable(x)
    if not axes:
        return x
    total = x.sum(axis=list(axes), keepdims=keepdims)
    return total if total.type.dtype == x.type.dtype else total.astype(x.type.dtype)


def broadcast_to(x: TensorLike, shape: ShapeLike) -> TensorVariable:
    """Broadcast a tensor to a shape, as `numpy.broadcast_to` does.

    An axis stretches when its length is 1 at run time, whatever its type says.

    Parameters
    ----------
    x : tensor_like
    shape : sequence of int or integer scalars, or an integer vector of known length
        It may have more axes than `x`; they are added in front.

    Raises
    ------
    ValueError
        When an axis has neither its requested length nor length 1.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x = pt.vector("x")
    >>> broadcast_to(x, (3,)).eval({x: [2.0]})
    array([2., 2., 2.])
    """
    x, lengths = as_tensor_variable(x), as_lengths(shape)
    if len(lengths) < x.type.ndim:
        raise ValueError(
            f"broadcast_to cannot remove axes: x has {x.type.ndim} and shape has {len(lengths)}. "
            "Use sum_to_shape to reduce."
        )
    if len(lengths) > x.type.ndim:
        x = as_tensor_variable(shape_padleft(x, len(lengths) - x.type.ndim))
    return BroadcastTo(range(len(lengths)))(x, *lengths) if lengths else x


def sum_to_shape(x: TensorLike, shape: ShapeLike) -> TensorVariable:
    """Sum a tensor down to a shape that broadcasts to its own: the adjoint of `broadcast_to`.

    Parameters
    ----------
    x : tensor_like
    shape : sequence of int or integer scalars, or an integer vector of known length
        It may have fewer axes than `x`; the leading ones are then summed away.

    Raises
    ------
    ValueError
        When a requested length is neither the axis's own nor 1.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x, y = pt.vectors("x", "y")
    >>> sum_to_shape(y, x.shape).eval({x: [2.0], y: [3.0, 5.0, 7.0]})
    array([15.])
    """
    x, lengths = as_tensor_variable(x), as_lengths(shape)
    if len(lengths) > x.type.ndim:
        raise ValueError(
            f"sum_to_shape cannot add axes: x has {x.type.ndim} and shape has {len(lengths)}. "
            "Use broadcast_to to stretch."
        )
    extra = x.type.ndim - len(lengths)
    if not lengths:
        return sum_axes(x, range(extra), keepdims=False)
    total = SumToShape(range(x.type.ndim))(x, *[1] * extra, *lengths)
    return total.squeeze(tuple(range(extra))) if extra else total
