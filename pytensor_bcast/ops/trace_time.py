"""The Ops with which JAX gets concrete lengths. Only the rewrites for JAX create them."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op, OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorLike, as_tensor_variable, maximum, tensor

from pytensor_bcast.compat import PortableOp, Shapes
from pytensor_bcast.ops.lengths import static_length
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.state import explicit_graph


class TraceTime(Op):
    """Run a graph of one output with NumPy while JAX traces, to get a concrete value.

    Parameters
    ----------
    graph : Subgraph
    message : str or None
        The template of the error for an input that is traced, which receives its name. With None,
        the node takes the traced form of its result as a last input, and falls back on that.
    reads_data : bool
        Whether the graph searches arrays, and so should not be run on a caller's.
    """

    __props__ = ("graph",)

    # Defaults for pickles of format 1, which lack these attributes.
    message: str | None = "JAX needs every length before it runs, but one depends on {0}."
    reads_data = False

    def __init__(self, graph: Subgraph, message: str | None, reads_data: bool) -> None:
        self.graph, self.message, self.reads_data = graph, message, reads_data

    def __str__(self) -> str:
        return "TraceTime"

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [self.graph.outputs[0].type()])

    def leaves(self, node: Apply) -> list[Variable]:
        """Return the inputs on which the graph is run."""
        return node.inputs[: len(self.graph.inputs)]

    @explicit_graph()
    def function(self) -> Callable[..., Sequence[np.ndarray]]:
        """Compile the graph, which has been rewritten already, for Python."""
        mode = Mode(linker="py", optimizer="None")
        return pytensor.function(
            self.graph.inputs, self.graph.outputs, mode=mode, allow_input_downcast=True
        )

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        [outputs[0][0]] = self.function()(*inputs[: len(self.graph.inputs)])


class WithConstants(Op):
    """An Op whose JAX code is made while tracing, with some of its inputs as constants."""

    __props__ = ("op", "positions")

    def __init__(self, op: Op, positions: tuple[int, ...]) -> None:
        self.op, self.positions = op, positions

    def __str__(self) -> str:
        return f"WithConstants{{{self.op}}}"

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [out.type() for out in self.op.make_node(*inputs).outputs])

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        self.op.perform(self.op.make_node(*node.inputs), inputs, outputs)


class SlicePositions(PortableOp, Op):
    """`op(n, start, span)` gives the positions of ``range(n)[start : start + span : step]``.

    It raises if the slice would be clipped at an end of the axis. `start` may be an array, whose
    axes then come first in the result.
    """

    __props__ = ("step",)
    length_inputs = (2,)

    def __init__(self, step: int) -> None:
        self.step = step

    def make_node(self, *inputs: TensorLike) -> Apply:
        n, start, span = (as_tensor_variable(x).astype("int64") for x in inputs)
        count = None if (known := static_length(span)) is None else self.count(known)
        return Apply(
            self, [n, start, span], [tensor(dtype="int64", shape=(*start.type.shape, count))]
        )

    def count(self, span: int) -> int:
        return len(range(0, span, self.step))

    def check(self, n: np.ndarray | int, starts: np.ndarray, span: np.ndarray | int) -> None:
        for start in map(int, np.ravel(starts)):
            if len(range(n)[start : start + span : self.step]) != self.count(int(span)):
                raise IndexError(
                    f"The slice [{start}:{start + span}] reaches past the ends of an axis of "
                    f"length {n}. On JAX its length is fixed, so clip its start or pad the array."
                )

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        n, start, span = inputs
        self.check(n, start, span)
        first = np.clip(np.where(start < 0, start + n, start), 0, n)
        outputs[0][0] = np.add.outer(first, np.arange(0, int(span), self.step))

    def output_shapes(self, node: Apply, input_shapes: Shapes) -> Shapes:
        span = as_tensor_variable(node.inputs[2])
        return [[*(input_shapes[1] or ()), maximum(-(-span // self.step), 0)]]


@_vectorize_node.register(SlicePositions)
def _vectorize_positions(op: SlicePositions, node: Apply, *inputs: Variable) -> Apply:
    return op.make_node(*inputs)
