"""Sparse matrices in CSR or CSC format: their products with dense ones, sums and conversions.

Such a matrix is a Python object to the rest of the compiler. Where a node makes one that only these
rules read, no object is made: an unused pointer stands for its arrays.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.sparse import basic, math
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor.shape import Shape, Shape_i

from pytensor_bcast.compat import sparse as compat
from pytensor_bcast.compiler.ir.arrays import Array, along
from pytensor_bcast.compiler.ir.scalars import DTYPES, Length, Scalar, symbol
from pytensor_bcast.compiler.llvm import sparse as loops
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers, rule_for
from pytensor_bcast.compiler.lower.rules import checks, shapes  # noqa: F401 (extended below)
from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.ops.lengths import AxisLength

_MISMATCH = "Dimension mismatch with a sparse matrix: an axis has the lengths {} and {}."
_COUNT = "A sparse matrix has {} values, but {} indices."
_STARTS = "A sparse matrix has {} index pointers, but needs {}."


class Matrix(NamedTuple):
    values: Array
    indices: Array
    starts: Array
    shape: tuple[Length, ...]
    is_by_rows: bool
    #: The SciPy matrix, if it is a constant.
    constant: Any = None

    @property
    def arrays(self) -> list[Array]:
        return [self.values, self.indices, self.starts]

    def transposed(self) -> "Matrix":
        constant = None if self.constant is None else self.constant.T
        return Matrix(*self[:3], self.shape[::-1], not self.is_by_rows, constant)

    def aligned(self, x: Array) -> Array:
        """Return a view of a dense matrix with the compressed axis first."""
        return x if self.is_by_rows else x.transposed([1, 0, *range(2, x.ndim)])


def _constant(b: GraphBuilder, x: Any) -> Matrix:
    parts = map(b.constant, (x.data, x.indices, x.indptr, np.array(x.shape)))
    return _assembled(b, x.format == "csr", *parts)._replace(constant=x)


@cache
def _reader(name: str, dtype: str, layout: str) -> Scalar:
    """Return a Python function that reads one array of a matrix, as an operand."""

    def read(x: Any) -> np.ndarray:
        x = x.asformat(layout)
        found = (*x.shape, len(x.data)) if name == "lengths" else getattr(x, name)
        return np.ascontiguousarray(found, dtype)

    return Scalar("object", "pointer", value=read)


def _matrix(b: GraphBuilder, variable: Variable) -> Matrix:
    """Return the arrays of a sparse variable. Those of an object are copied at each call."""
    x, kind = b.value(variable), variable.type
    if x.function == "object":
        if x.value is None:
            raise Unsupported
        return _constant(b, x.value)

    def copied(name: str, dtype: str, length: Length) -> Array:
        out = b.empty(dtype, [length])
        b.call(loops.copy_from_python, [_reader(name, dtype, kind.format), x], [out], may_fail=True)
        return out

    if (Matrix, x) not in b.memo:
        lengths, is_by_rows = copied("lengths", "int64", 3), kind.format == "csr"
        *shape, count = (b.integer(lengths, i) for i in range(3))
        values, indices = copied("data", kind.dtype, count), copied("indices", "int32", count)
        starts = copied("indptr", "int32", shape[not is_by_rows] + 1)
        b.memo[Matrix, x] = Matrix(values, indices, starts, tuple(shape), is_by_rows)
    return b.memo[Matrix, x]


def _is_sparse(x: Variable) -> bool:
    return isinstance(x.type, SparseTensorType)


#: For each Op with a rule here, how many of a node's inputs may be sparse.
_COVERED: dict[type, int] = {}


def _is_covered(b: GraphBuilder, node: Apply | None) -> bool:
    """Whether a node has a rule here, as do all that read a sparse matrix that it makes."""
    if node is None or sum(map(_is_sparse, node.inputs)) > _COVERED.get(type(node.op), -1):
        return False
    for x in (*node.inputs, *node.outputs):
        is_plain = _is_sparse(x) and x.type.format != "bsr" and x.type.dtype in DTYPES
        if not (is_plain or is_native(x.type)):
            return False
    readers = (each for x in filter(_is_sparse, node.outputs) for each in b.clients.get(x, ()))
    return all(_is_covered(b, reader) for reader in readers)


def _lowers(*classes: type, takes: int = 1) -> Callable[[Callable[..., Any]], None]:
    """Register a rule that takes so many sparse inputs, and may give one, each as a `Matrix`."""

    def register(rule: Callable[..., Any]) -> None:
        @lowers(*classes, takes_objects=True)
        def wrapped(b: GraphBuilder, node: Apply, *values: Any) -> Any:
            if not _is_covered(b, node):
                raise Unsupported
            result = rule(
                b, node, *(_matrix(b, x) if _is_sparse(x) else b.value(x) for x in node.inputs)
            )
            if not isinstance(result, Matrix):
                return result
            b.memo[Matrix, pointer := symbol("pointer")] = result
            return pointer

        _COVERED.update(dict.fromkeys(classes, takes))

    return register


def _reading_shape(rule: Callable[..., Any], b: GraphBuilder, node: Apply, x: Any) -> Any:
    [variable] = node.inputs
    if isinstance(x, Array):
        return rule(b, node, x)
    if (
        not _is_sparse(variable)
        or variable.type.format == "bsr"
        or variable.type.dtype not in DTYPES
    ):
        raise Unsupported
    return rule(b, node, b.filled(0, _matrix(b, variable).shape))


for _op in (Shape(), Shape_i(0), AxisLength(0)):
    lowers(type(_op), takes_objects=True)(partial(_reading_shape, rule_for(_op)))


def _same(b: GraphBuilder, x: Length, y: Length) -> Length:
    return b.same(x, y, b.failure(ValueError, _MISMATCH))


def _zeros(b: GraphBuilder, dtype: str, *shape: Length) -> Array:
    return b.copy(b.filled(0, shape, dtype))


def _assembled(b: GraphBuilder, is_by_rows: bool, *parts: Array) -> Matrix:
    values, indices, starts, lengths = parts
    b.same(lengths.shape[0], 2, b.failure(ValueError, "A sparse shape has {} lengths, not {}."))
    shape = tuple(b.integer(lengths, axis) for axis in range(2))
    failure = b.failure(ValueError, "A sparse matrix cannot have the shape ({}, {}).")
    b.check((shape[0] >= 0) & (shape[1] >= 0), failure, *shape)
    b.same(values.shape[0], indices.shape[0], b.failure(ValueError, _COUNT))
    b.same(starts.shape[0], shape[not is_by_rows] + 1, b.failure(ValueError, _STARTS))
    return Matrix(values, indices, starts, shape, is_by_rows)


@_lowers(basic.CSM)
def _from_parts(b: GraphBuilder, node: Apply, *parts: Array) -> Matrix:
    return _assembled(b, node.op.format == "csr", *parts)


@_lowers(basic.CSMProperties)
def _parts(b: GraphBuilder, node: Apply, x: Matrix) -> list[Array]:
    integers = [b.cast(each, "int32") for each in (x.indices, x.starts)]
    return [x.values, *integers, b.from_cells(list(x.shape), "int32")]


@_lowers(basic.CSMGrad)
def _parts_gradient(b: GraphBuilder, node: Apply, *parts: Array) -> Array:
    """Read the gradient's matrix at the entries of the first. The node does not say the format."""
    (values, indices, starts, lengths), gradient = parts[:4], parts[4:7]
    rows = _same(b, starts.shape[0], gradient[2].shape[0]) - 1
    for own, given in ((values, indices), gradient[:2]):
        b.same(own.shape[0], given.shape[0], b.failure(ValueError, _COUNT))
    [width] = shapes.new_shape(b, [b.integer(b.reduce("max", [lengths], [0], "int64"))])
    targets = [_zeros(b, gradient[0].dtype, n) for n in (width, values.shape[0])]
    b.call(loops.sample_sparse, [*gradient, indices, starts, rows], targets, may_fail=True)
    return targets[1]


@_lowers(basic.Transpose)
def _transpose(b: GraphBuilder, node: Apply, x: Matrix) -> Matrix:
    return x.transposed()


@_lowers(basic.SparseFromDense)
def _from_dense(b: GraphBuilder, node: Apply, x: Array) -> Matrix:
    is_by_rows = node.op.format == "csr"
    count = b.integer(b.reduce("add", [b.cast(x, "bool")], [0, 1], "int64"))
    values, indices = b.empty(x.dtype, [count]), b.empty("int32", [count])
    starts = b.empty("int32", [x.shape[not is_by_rows] + 1])
    matrix = Matrix(values, indices, starts, x.shape, is_by_rows)
    b.call(loops.compress, [matrix.aligned(x)], matrix.arrays)
    return matrix


@_lowers(basic.DenseFromSparse, *compat.ADD_DENSE)
def _to_dense(b: GraphBuilder, node: Apply, x: Matrix, *addend: Array) -> Array:
    dtype = node.outputs[0].type.dtype
    start = b.cast(addend[0], dtype) if addend else b.filled(0, x.shape, dtype)
    for pair in zip(x.shape, start.shape, strict=True):
        _same(b, *pair)
    out = b.copy(b.resolved(start))
    b.call(loops.add_to_dense, x.arrays, [x.aligned(out)], may_fail=True)
    return out


def _sampled(b: GraphBuilder, indices: Array, starts: Array, dtype: str, *pair: Array) -> Array:
    out = _zeros(b, dtype, indices.shape[0])
    b.call(loops.sample_product, [indices, starts, *pair], [out], may_fail=True)
    return out


@_lowers(*compat.MULTIPLY_DENSE)
def _scale(b: GraphBuilder, node: Apply, x: Matrix, y: Array) -> Matrix:
    dtype = node.outputs[0].type.dtype
    if y.ndim:
        for pair in zip(x.shape, y.shape, strict=True):
            b.same(*pair, b.failure(AssertionError, _MISMATCH))
        y = x.aligned(y).transposed([0, 1, None])
        y = _sampled(b, x.indices, x.starts, dtype, y, b.filled(1, y.shape, dtype))
    values = b.resolved(x.values)
    factors = y.view(values.shape, [along(0)] * y.ndim)
    return x._replace(values=b.map("mul", [values, factors], dtype), constant=None)


def _product(b: GraphBuilder, x: Matrix, y: Array, dtype: str) -> Array:
    """Multiply a sparse matrix by a dense matrix or vector."""
    _same(b, x.shape[1], y.shape[0])
    if x.constant is not None and not x.is_by_rows:  # Rows are summed in registers.
        (checked := x.constant.copy()).check_format()
        x = _constant(b, checked.tocsr())
    right = b.resolved(b.cast(y if y.ndim == 2 else y.transposed([0, None]), dtype))
    right = b.in_memory(right) if right.shape[1] == 1 else b.contiguous(right)
    shape = b.length(x.shape[0]), right.shape[1]
    out = b.empty(dtype, shape) if x.is_by_rows else _zeros(b, dtype, *shape)
    routine = loops.multiply if x.is_by_rows else loops.multiply_transposed
    b.call(routine, [*x.arrays, right], [out], may_fail=True)
    return out.transposed(range(y.ndim))


@_lowers(math.Dot, math.StructuredDot)
def _dot(b: GraphBuilder, node: Apply, x: Any, y: Any) -> Array:
    dtype = node.outputs[0].type.dtype
    if isinstance(x, Matrix):
        return _product(b, x, y, dtype)
    axes = range(x.ndim)[::-1]
    return _product(b, y.transposed(), x.transposed(axes), dtype).transposed(axes)


@_lowers(math.StructuredDotGradCSR, math.StructuredDotGradCSC, takes=0)
def _dot_gradient(b: GraphBuilder, node: Apply, *inputs: Array) -> Array:
    indices, starts, right, gradient = inputs
    x, y = (
        (gradient, right) if isinstance(node.op, math.StructuredDotGradCSR) else (right, gradient)
    )
    b.same(starts.shape[0], x.shape[0] + 1, b.failure(ValueError, _STARTS))
    shape = [x.shape[0], y.shape[0], _same(b, x.shape[1], y.shape[1])]
    pair = x.view(shape, [along(0), along(2)]), y.view(shape, [along(1), along(2)])
    return _sampled(b, indices, starts, node.outputs[0].type.dtype, *pair)


@_lowers(math.SpSum)
def _sum(b: GraphBuilder, node: Apply, x: Matrix) -> Array:
    dtype, x = node.outputs[0].type.dtype, x.transposed() if node.op.axis == 0 else x
    sums = _product(b, x, b.filled(1, x.shape[1:], dtype), dtype)
    return sums if node.op.axis is not None else b.reduce("add", [sums], [0], dtype).at(0)
