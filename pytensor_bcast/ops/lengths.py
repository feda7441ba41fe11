"""Ops on lengths: `AxisLength` reads one, and each `LengthCheck` compares several."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, ClassVar, SupportsInt, TypeAlias, cast

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.link.c.type import Generic
from pytensor.tensor import TensorLike, TensorVariable, as_tensor_variable, constant, lscalar
from pytensor.tensor.blockwise import vectorize_node_fallback
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.type import DenseTensorType

from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.base import TensorOp, TensorShapes
from pytensor_bcast.ops.c_code import SelfVersionedCOp

#: A shape as users give it: lengths, an integer vector, or one length.
ShapeLike: TypeAlias = "TensorLike | Sequence[TensorLike]"


class BroadcastError(ValueError):
    """Raised when lengths do not broadcast. Catch `ValueError` to cover compiled code too.

    If `lengths` are given, `message` is a `str.format` template that receives them.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x, y = pt.vectors("x", "y")
    >>> try:
    ...     (x + y).eval({x: [1.0, 2.0], y: [1.0, 2.0, 3.0]})
    ... except BroadcastError:
    ...     print("2 does not broadcast against 3")
    2 does not broadcast against 3
    """

    def __init__(self, message: str, *lengths: SupportsInt) -> None:
        super().__init__(message.format(*map(int, lengths)) if lengths else message)


def literal(text: str) -> str:
    """Escape braces, so that text can be part of a `str.format` template."""
    return text.replace("{", "{{").replace("}", "}}")


class LengthOp(TensorOp):
    """An Op whose one output is a length: an int64 scalar without a derivative."""

    def output_shapes(self, node: Apply, input_shapes: TensorShapes) -> list[tuple[()]]:
        return [()]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        return [disconnected_type() for _ in inputs]

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        return [disconnected_type()]

    @staticmethod
    def _c_store(out: str, value: str, fail: str) -> str:
        return f"""
        if (!{out}) {out} = (PyArrayObject*)PyArray_EMPTY(0, NULL, NPY_INT64, 0);
        if (!{out}) {fail}
        *(npy_int64*)PyArray_DATA({out}) = {value};
        """


class AxisLength(LengthOp):
    """The length of one axis.

    Unlike `x.shape[axis]`, it stays one scalar under `vectorize_graph`. Shape inference does not
    replace it until `lift_lengths` runs, because on JAX inferred arithmetic would become a tracer.
    """

    __props__ = ("axis",)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, *inputs: Variable) -> Apply:
        [x] = inputs
        return Apply(self, [x], [lscalar()])

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        outputs[0][0] = np.array(inputs[0].shape[self.axis], dtype="int64")

    def c_code(
        self, node: Apply, name: str, inputs: list[str], outputs: list[str], sub: dict[str, str]
    ) -> str:
        if not isinstance(node.inputs[0].type, DenseTensorType):
            raise NotImplementedError("C code needs a dense tensor")
        return self._c_store(outputs[0], f"PyArray_DIM({inputs[0]}, {self.axis})", sub["fail"])


@_vectorize_node.register(AxisLength)
def _vectorize_axis_length(op: AxisLength, node: Apply, x: Variable) -> Apply:
    return AxisLength(op.axis + x.type.ndim - node.inputs[0].type.ndim).make_node(x)


class LengthCheck(LengthOp):
    """Fold lengths into one, and raise `BroadcastError` on a pair that conflicts.

    Parameters
    ----------
    message : str
        A `str.format` template that receives all the lengths.
    """

    __props__ = ("message",)
    params_type: Any = Generic()  # PyTensor takes any C type here, though it names only one.
    _c_message: str

    #: An expression, valid in Python and C, that is true if the next length `n` conflicts with the
    #: result so far, `out`. Every back end is generated from it.
    conflict: ClassVar[str]
    conflicts: ClassVar[Callable[..., Any]]
    #: Whether a result of 1 is replaced by the next length.
    stretches: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.conflicts = staticmethod(eval(f"lambda out, n: {cls.conflict}"))

    def __init__(self, message: str) -> None:
        self.message = message

    def __str__(self) -> str:
        return type(self).__name__

    @staticmethod
    def tolerated(n_lengths: int) -> int:
        """How many of the lengths may conflict."""
        return 0

    @classmethod
    def fold(cls, lengths: Sequence[int]) -> int | None:
        """Return the result for concrete lengths, or None if they conflict."""
        out, spare = lengths[0], cls.tolerated(len(lengths))
        for n in lengths[1:]:
            if cls.conflicts(out, n) and (spare := spare - 1) < 0:
                return None
            if cls.stretches and out == 1:
                out = n
        return out

    def evaluate(self, *lengths: SupportsInt) -> int:
        """Return the result for concrete lengths, or raise."""
        out = self.fold([int(n) for n in lengths])
        if out is None:
            raise BroadcastError(self.message, *lengths)
        return out

    def make_node(self, *lengths: TensorLike) -> Apply:
        return Apply(self, [as_length(n) for n in lengths], [lscalar()])

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        outputs[0][0] = np.array(self.evaluate(*inputs), dtype="int64")

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        # A conflict may sit in a branch that is never taken.
        lengths = [int(n.data) for n in node.inputs if isinstance(n, Constant)]
        return len(lengths) == len(node.inputs) and self.fold(lengths) is not None

    def get_params(self, node: Apply) -> Any:
        return BroadcastError, getattr(self, "_c_message", self.message)

    def make_c_thunk(self, node: Apply, storage_map: Any, compute_map: Any, *args: Any) -> Any:
        # The Op is the cache key of its C module. Leave the message out, so that all checks of one
        # class share a module.
        op = copy(self)
        op.message, op._c_message = "", self.message
        twin = op.make_node(*node.inputs)
        [old], [new] = node.outputs, twin.outputs
        storage_map = {**{v: storage_map[v] for v in node.inputs}, new: storage_map[old]}
        compute_map = compute_map and {new: compute_map[old]}
        return SelfVersionedCOp.make_c_thunk(op, twin, storage_map, compute_map, *args)

    def c_code(
        self, node: Apply, name: str, inputs: list[str], outputs: list[str], sub: dict[str, str]
    ) -> str:
        values = [f"(long long)*(npy_int64*)PyArray_DATA({n})" for n in inputs]
        params = sub["params"]
        return f"""{{
        const long long lengths[] = {{{", ".join(values)}}};
        long long out = lengths[0], spare = {self.tolerated(len(values))};
        for (int i = 1; i < {len(values)}; i++) {{
            const long long n = lengths[i];
            if (({self.conflict}) and --spare < 0) {{
                PyObject* args = Py_BuildValue(
                    "(O{"L" * len(values)})", PyTuple_GET_ITEM({params}, 1), {", ".join(values)});
                if (args) PyErr_SetObject(PyTuple_GET_ITEM({params}, 0), args);
                Py_XDECREF(args);
                {sub["fail"]}
            }}
            {"if (out == 1) out = n;" if self.stretches else ""}
        }}
        {self._c_store(outputs[0], "out", sub["fail"])}
        }}"""


class BroadcastLengths(LengthCheck):
    """The broadcast of lengths. It is not their maximum: 1 against 0 gives 0."""

    conflict = "(n != out) & (n != 1) & (out != 1)"
    stretches = True


class FitLengths(LengthCheck):
    """Return the first length, after checking that each of the others equals it or is 1."""

    conflict = "(n != out) & (n != 1)"


class EqualLengths(LengthCheck):
    """Return the first length, after checking that the others equal it."""

    conflict = "n != out"


class UnequalLengths(LengthCheck):
    """Return the first length, after checking that the others differ from it."""

    conflict = "n == out"


class UnstretchedLengths(LengthCheck):
    """Return the first length, or raise if it is 1 and none of the others is.

    It forbids one broadcast that NumPy would allow. Its error comes before those of other checks.
    """

    conflict = "(out == 1) & (n != 1)"

    @staticmethod
    def tolerated(n_lengths: int) -> int:
        return n_lengths - 2


@_vectorize_node.register(LengthCheck)
def _vectorize_length_check(op: LengthCheck, node: Apply, *lengths: Variable) -> Apply:
    if (shared := unbatched(lengths)) is None:
        return vectorize_node_fallback(op, node, *lengths)
    return op.make_node(*shared)


def unbatched(lengths: Sequence[Variable]) -> list[Variable] | None:
    """Return batched lengths as scalars if their types show that all examples share them."""
    if all(all(n.type.broadcastable) for n in lengths):
        return [as_tensor_variable(n).squeeze() if n.type.ndim else n for n in lengths]
    return None


def axis_read_by(op: AxisLength | Shape_i) -> int:
    """Return the axis whose length an Op reads, be it ours or stock's."""
    return op.axis if isinstance(op, AxisLength) else op.i


def unlabelled(x: Variable) -> TensorVariable:
    """Return an xtensor's values, or a tensor as it is."""
    return x.values if hasattr(x.type, "dims") else x  # type: ignore[attr-defined, return-value]


def axis_length(x: Variable, axis: int) -> TensorVariable:
    """Return the length of an axis, as a constant if the type gives it."""
    static = x.type.shape[axis]
    if static is not None:
        return constant(static, dtype="int64")
    return AxisLength(axis % x.type.ndim).output(unlabelled(x))


def shared_length(x: Variable, axis: int) -> TensorVariable:
    """Return stock's `Shape_i`, tagged to stay one scalar under `vectorize_graph`."""
    node = Shape_i(axis).make_node(x)
    node.tag.is_shared_length = True
    return cast(TensorVariable, node.outputs[0])


def as_length(n: TensorLike) -> TensorVariable:
    """Convert an integer scalar to the int64 tensor that our Ops take."""
    n = as_tensor_variable(n)
    if n.type.ndim != 0 or n.type.dtype[0] not in "iu":
        raise TypeError(f"A length must be an integer scalar, but {n} has type {n.type}.")
    if isinstance(n, Constant):
        if n.data < 0:
            raise ValueError(f"A length cannot be negative, but got {n.data}.")
        return n if n.type.dtype == "int64" else constant(n.data, dtype="int64")
    return n if n.type.dtype == "int64" else n.astype("int64")


def as_lengths(shape: ShapeLike) -> list[TensorVariable]:
    """Convert a user's shape to lengths, reading `x.shape` and `x.shape[i]` as `AxisLength`."""
    if isinstance(shape, Variable) and shape.owner and isinstance(shape.owner.op, Shape):
        x = shape.owner.inputs[0]
        return [axis_length(x, axis) for axis in range(x.type.ndim)]
    is_scalar = isinstance(shape, int) or getattr(shape, "ndim", None) == 0
    lengths = cast(Iterable[TensorLike], [shape] if is_scalar else shape)
    return [_read_axis(as_length(n)) for n in lengths]


def _read_axis(n: TensorVariable) -> TensorVariable:
    node = n.owner
    if node is not None and isinstance(node.op, Shape_i):
        return axis_length(node.inputs[0], node.op.i)
    if node is not None and isinstance(node.op, Subtensor):
        source = node.inputs[0].owner
        if source is not None and isinstance(source.op, Shape):
            [index] = Indexing.of(node).keys
            if isinstance(index, Constant):
                return axis_length(source.inputs[0], int(index.data))
    return n


def static_length(n: Variable) -> int | None:
    """Return a length's value if a constant or a static shape gives it, and else None."""
    if isinstance(n, Constant):
        return int(n.data)
    node = n.owner
    if node is not None and isinstance(node.op, AxisLength):
        return node.inputs[0].type.shape[node.op.axis]
    if node is not None and isinstance(node.op, LengthCheck):
        stretches = node.op.stretches
        for operand in node.inputs if stretches else node.inputs[:1]:
            if isinstance(operand, Constant) and not (stretches and operand.data == 1):
                return int(operand.data)
    return None


def broadcast_lengths(*lengths: TensorLike, message: str | None = None) -> TensorVariable:
    """Return the broadcast of integer scalars; evaluating it raises if they do not broadcast.

    `message` is a template that receives all of `lengths`.
    """
    given = [as_length(n) for n in lengths]
    distinct = list(dict.fromkeys(n for n in given if static_length(n) != 1))
    if len(distinct) < 2:
        return distinct[0] if distinct else as_length(1)
    if message is None:
        given = distinct
        message = f"Lengths {', '.join('{}' for _ in given)} do not broadcast. {BROADCAST_RULE}"
    return BroadcastLengths(message).output(*given)


BROADCAST_RULE = "Make the lengths equal, or make one of them 1."
