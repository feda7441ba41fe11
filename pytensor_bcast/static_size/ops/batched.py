"""Base classes for Ops that handle leading batch axes natively. `Blockwise` loops in Python on C.

A subclass describes one example: its output shapes, the requirements on its input shapes, and its
kernels. The base class derives the loop over examples, the checks, the types and the batching rule.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pytensor import config
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.basic import as_tensor_variable, zeros_like
from pytensor.tensor.type import discrete_dtypes, tensor

from pytensor_bcast.compat import PortableOp, is_disconnected
from pytensor_bcast.ops.broadcast import sum_to_shape
from pytensor_bcast.ops.c_code import SelfVersionedCOp, support_source
from pytensor_bcast.ops.lengths import as_length, axis_length, broadcast_lengths
from pytensor_bcast.static_size.ops.arrays import Array
from pytensor_bcast.static_size.ops.expression import Expression
from pytensor_bcast.static_size.ops.loop_source import c_loop
from pytensor_bcast.static_size.ops.shared_value import shared_value

#: A tuple of ints or `Expression`s. In `core_output_shapes` it may also hold symbolic scalars.
Shape = tuple[Any, ...]
#: Conditions, each with the message of the ValueError that is raised if it is false.
Requirements = Iterator[tuple[bool | Expression, str]]


def static_value(scalar: Variable) -> int | Expression:
    """Return an integer constant as an int, and anything else as an unknown `Expression`."""
    if isinstance(scalar, Constant) and scalar.type.ndim == 0:
        return int(scalar.data)
    return Expression("?")


class BatchedOp(PortableOp, SelfVersionedCOp):
    """An Op that is defined for one example, and whose operands may have leading batch axes.

    The inputs are the operands, then any scalar lengths, which all examples share. Batch axes
    follow NumPy's broadcasting at run time, and a shared operand is not copied per example.
    Outputs never alias an input.
    """

    #: The files in `c_code/` that the kernel needs.
    c_files: ClassVar[tuple[str, ...]]
    #: The name of the C and Numba kernels. They get `kernel_arguments`, then the outputs to fill.
    #: Their arrays are flat and contiguous.
    kernel: ClassVar[str]
    #: The message of the ValueError, for a kernel that returns false on invalid values. Such an Op
    #: also defines `accepts` and `check_values`, which get the operands from `first_checked` on.
    refusal: ClassVar[str | None] = None
    first_checked: ClassVar[int] = 0
    batch_mismatch: ClassVar[str] = "The batch axes of the operands do not broadcast."

    if TYPE_CHECKING:  # For an Op with several outputs, use `make_node`.

        def __call__(self, *inputs: Any, **kwargs: Any) -> TensorVariable: ...

    @property
    def core_ndims(self) -> tuple[int, ...]:
        """The rank of one example of each operand."""
        raise NotImplementedError

    def output_dtypes(self, *dtypes: str) -> list[str]:
        """Return the outputs' dtypes, given the operands'."""
        return [dtypes[0]]

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        """Return the shape of one example of each output, given those of the operands."""
        raise NotImplementedError

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        """Yield every condition on the shapes of one example that the kernels rely on."""
        yield from ()

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        """Return the C and Numba kernels' arguments, given one example of each operand."""
        raise NotImplementedError

    def accepts(self, shapes: Sequence[Shape], lengths: Shape, *values: Array) -> Array:
        """Whether `check_values` would pass. JAX can trace this."""
        raise NotImplementedError

    def check_values(self, shapes: Sequence[Shape], lengths: Shape, *values: Array) -> None:
        """Raise `refusal`, with details, if any example has invalid values."""

    def compute(self, *inputs: Any) -> Sequence[Array]:
        """Compute the outputs from operands with equal batch shapes, followed by int lengths.

        The caller casts and reshapes the results. JAX runs this too, on one example, unless the
        Op has its own implementation in `link/jax/`.
        """
        raise NotImplementedError

    def split_shapes(self, shapes: Sequence[Shape]) -> tuple[list[Shape], list[Shape]]:
        """Split the operands' shapes into batch shapes, padded to one rank, and core shapes."""
        pairs = [(tuple(s), len(s) - n) for s, n in zip(shapes, self.core_ndims, strict=False)]
        ndim = max(cut for _, cut in pairs)
        return [(1,) * (ndim - cut) + s[:cut] for s, cut in pairs], [s[cut:] for s, cut in pairs]

    def check(self, shapes: Sequence[Shape], lengths: Shape) -> None:
        """Raise if a requirement is known to fail."""
        for condition, message in self.requirements(shapes, lengths):
            if not isinstance(condition, Expression) and not condition:
                got = " and ".join(f"({', '.join(map(str, shape))})" for shape in shapes)
                raise ValueError(f"{message} Got shape {got}.")

    def batch_shape(self, batch_shapes: Sequence[Shape]) -> Shape:
        """Broadcast batch shapes of one rank, in which None is an unknown length."""
        result = []
        for lengths in zip(*batch_shapes, strict=True):
            known = set(lengths) - {1, None}
            if len(known) > 1:
                raise ValueError(f"{self.batch_mismatch} Got {list(batch_shapes)} in {self}.")
            result.append(known.pop() if known else None if None in lengths else 1)
        return tuple(result)

    def make_node(self, *inputs: TensorLike) -> Apply:
        variables = [as_tensor_variable(x) for x in inputs]
        count = len(self.core_ndims)
        operands, lengths = variables[:count], [as_length(n) for n in variables[count:]]
        ranks = zip(operands, self.core_ndims, strict=True)
        if any(x.type.ndim < ndim for x, ndim in ranks):
            raise TypeError(f"{self} takes operands of rank {self.core_ndims} or more")

        batches, cores = self.split_shapes([x.type.shape for x in operands])
        cores = [tuple(Expression("?") if n is None else n for n in core) for core in cores]
        values = tuple(map(static_value, lengths))
        self.check(cores, values)
        batch = self.batch_shape(batches)
        dtypes = self.output_dtypes(*(x.type.dtype for x in operands))
        outputs = [
            tensor(dtype=dtype, shape=batch + tuple(n if type(n) is int else None for n in core))
            for dtype, core in zip(dtypes, self.core_output_shapes(cores, values), strict=True)
        ]
        return Apply(self, [*operands, *lengths], outputs)

    def output_shapes(self, node: Apply, input_shapes: Sequence[Shape]) -> list[Shape]:
        batches, cores = self.split_shapes(input_shapes)
        static, _ = self.split_shapes([x.type.shape for x in node.inputs])
        batch = []
        for axis, known in enumerate(self.batch_shape(static)):
            lengths = [b[axis] for b, s in zip(batches, static, strict=True) if s[axis] != 1]
            if known is not None:
                batch.append(known)
            else:
                batch.append(lengths[0] if len(lengths) == 1 else broadcast_lengths(*lengths))
        shapes = self.core_output_shapes(cores, tuple(node.inputs[len(cores) :]))
        return [tuple(as_tensor_variable(n, dtype="int64") for n in (*batch, *s)) for s in shapes]

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], output_storage: OutputStorageType
    ) -> None:
        batches, cores = self.split_shapes([np.shape(x) for x in inputs])
        lengths = tuple(int(n) for n in inputs[len(cores) :])
        self.check(cores, lengths)
        batch = self.batch_shape(batches)
        if prod(batch):
            self.check_values(cores, lengths, *inputs[self.first_checked : len(cores)])
        operands = [np.broadcast_to(x, batch + s) for x, s in zip(inputs, cores, strict=False)]
        # The native kernels do not warn about NaN or infinity, so neither does this.
        with np.errstate(all="ignore"):
            results = self.compute(*operands, *lengths)
        shapes = self.core_output_shapes(cores, lengths)
        for out, cell, result, core in zip(
            node.outputs, output_storage, results, shapes, strict=True
        ):
            owned = np.require(result, out.type.dtype, ["C", "W"])
            cell[0] = owned.reshape(batch + core)

    def c_headers(self, **kwargs: object) -> list[str]:
        return ["<algorithm>", "<initializer_list>", "<vector>"]

    def c_compile_args(self, **kwargs: object) -> list[str]:
        # A fused multiply-add would round differently from the other back ends.
        return ["-ffp-contract=off"]

    def c_no_compile_args(self, **kwargs: object) -> list[str]:
        # Importing PyMC adds these, and the kernels report errors with exceptions.
        return ["-fno-exceptions", "-fno-unwind-tables", "-fno-asynchronous-unwind-tables"]

    def c_support_code(self, **kwargs: object) -> Any:
        # A list, so that the linker merges what several Ops share. PyTensor's annotation is `str`.
        return [
            support_source(name, f"{__package__}.c_code") for name in ("batched", *self.c_files)
        ]

    def c_support_code_apply(self, node: Apply, name: str) -> str:
        # This header doubles the compile time, so include it only for complex inputs.
        is_complex = any(v.type.numpy_dtype.kind == "c" for v in node.inputs)
        return "#include <complex>\n" if is_complex else ""

    def c_code(
        self, node: Apply, name: str, inputs: list[str], outputs: list[str], sub: dict[str, str]
    ) -> str:
        if any(v.type.dtype == "float16" for v in node.inputs):
            raise NotImplementedError("C has no float16")
        return c_loop(node, inputs, outputs, sub["fail"])


class IndexOp(BatchedOp):
    """A `BatchedOp` that returns integers, so that its derivative is zero."""

    def output_dtypes(self, *dtypes: str) -> list[str]:
        return ["int64"]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        return [zero_gradient(x) for x in inputs]

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        return [zero_gradient(out) for out in outputs]


class LinearOp(BatchedOp):
    """A `BatchedOp` that is linear in its first input; the others are indices or lengths."""

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        """Apply the adjoint Op to each example."""
        raise NotImplementedError

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == 0] for i in range(len(node.inputs))]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        x, *others = inputs
        if x.type.dtype in discrete_dtypes:
            gradient = zero_gradient(x)
        else:
            gradient = self.transpose(cotangents[0], *inputs)
            if any(v.type.ndim > n for v, n in zip(others, self.core_ndims[1:], strict=False)):
                gradient = sum_to_shape(gradient, symbolic_shape(x))
        return [gradient, *(disconnected_type() for _ in others)]

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        if is_disconnected(tangents[0]):
            return [disconnected_type()]
        return [self(tangents[0], *inputs[1:])]


def zero_gradient(x: Variable) -> Variable:
    """Return zeros like `x`, but of dtype `floatX` if `x` is discrete."""
    return zeros_like(x, dtype=config.floatX if x.type.dtype in discrete_dtypes else None)


def symbolic_shape(x: Variable) -> Shape:
    """Return the lengths of `x`, as scalars that stay scalars when `x` is batched."""
    return tuple(axis_length(x, axis) for axis in range(x.type.ndim))


@_vectorize_node.register(BatchedOp)
def _vectorize_batched(op: BatchedOp, node: Apply, *inputs: Variable) -> Apply:
    old_batch_ndims = [x.type.ndim - n for x, n in zip(node.inputs, op.core_ndims, strict=False)]
    operands = []
    for old, new, old_batch_ndim in zip(node.inputs, inputs, old_batch_ndims, strict=False):
        # Align the new batch axes in front of the old batch axes of every operand.
        added, missing = new.type.ndim - old.type.ndim, max(old_batch_ndims) - old_batch_ndim
        if added and missing:
            order = (*range(added), *"x" * missing, *range(added, new.type.ndim))
            new = as_tensor_variable(new).dimshuffle(*order)
        operands.append(new)
    return op.make_node(*operands, *(shared_value(n, n.type.ndim) for n in inputs[len(operands) :]))
