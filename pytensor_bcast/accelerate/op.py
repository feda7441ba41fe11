"""The Ops of an accelerated graph."""

from collections.abc import Callable, Sequence
from functools import cache

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op, OutputStorageType
from pytensor.tensor import TensorType

from pytensor_bcast import link
from pytensor_bcast.accelerate.program import Program


class VectorLoop(Op):
    """Elementwise work, reductions, gathers, scatters and small products, in one loop.

    Only the rewrite for Numba makes it, after the last one that needs gradients or shapes.
    """

    __props__ = ("program", "shapes", "reused")

    def __init__(
        self,
        program: Program,
        shapes: tuple[tuple[int | None, ...], ...],
        reused: tuple[tuple[int, int], ...] = (),
    ) -> None:
        self.program = program
        #: The static shape of each output.
        self.shapes = shapes
        #: Pairs of an output and the input that it may overwrite.
        self.reused = reused
        self.destroy_map = {output: [source] for output, source in reused}

    def __str__(self) -> str:
        names = dict.fromkeys(step.reduce or step.function for step in self.program.steps)
        return f"VectorLoop{{{', '.join(names)}}}"

    def make_node(self, *inputs: Variable) -> Apply:
        dtypes = (self.program.values[value].dtype for value in self.program.outputs)
        outputs = [TensorType(*pair)() for pair in zip(dtypes, self.shapes, strict=True)]
        return Apply(self, inputs, outputs)

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: Sequence, outputs: OutputStorageType) -> None:
        """Run Numba's code, for an inner graph that Numba leaves to Python."""
        results = _callable(self)(*inputs)
        for cell, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            cell[0] = result


@cache
def _callable(op: VectorLoop) -> Callable:
    from pytensor.link.numba.dispatch.basic import numba_funcify, numba_njit

    loop = numba_funcify(op, node=None)
    return numba_njit(lambda *inputs: loop(*inputs), final_function=True)


#: Stock's message. It receives an axis, its length and the expected one.
MESSAGE = "SpecifyShape: dim {} of input has shape {}, expected {}."


class KnownShape(Op):
    """Return the input, after checking that it has a static shape.

    Numba takes seconds to compile the message of `SpecifyShape`, and next to none for this.
    """

    __props__ = ("shape",)
    view_map = {0: [0]}  # noqa: RUF012

    def __init__(self, shape: tuple[int | None, ...]) -> None:
        self.shape = shape

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [TensorType(inputs[0].type.dtype, self.shape)()])

    def perform(self, node: Apply, inputs: Sequence, outputs: OutputStorageType) -> None:
        for axis, (found, expected) in enumerate(zip(inputs[0].shape, self.shape, strict=True)):
            if expected not in (None, found):
                raise AssertionError(MESSAGE.format(axis, found, expected))
        outputs[0][0] = inputs[0]


link.register("pytensor_bcast.accelerate.link")  # Last, as that code imports this.
