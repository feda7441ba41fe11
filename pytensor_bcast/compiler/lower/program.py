"""Lower a whole function: its inputs, its graph and its outputs."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from operator import and_
from typing import Any

import numpy as np
from pytensor import config
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op

from pytensor_bcast import compat, state
from pytensor_bcast.batching.bodies import fgraphs_of
from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Operand, Tensor, dense_strides
from pytensor_bcast.compiler.ir.scalars import (
    Length,
    Scalar,
    as_scalar,
    equal,
    is_constant,
    length_symbol,
    product,
    substituted,
    symbol,
)
from pytensor_bcast.compiler.ir.statements import MISFIT, Argument, Pin, Program
from pytensor_bcast.compiler.lower import rules
from pytensor_bcast.compiler.lower.graph import GraphBuilder
from pytensor_bcast.compiler.lower.rules import optional
from pytensor_bcast.compiler.lower.signature import Layout, Signature
from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.compiler.passes.schedule import schedule
from pytensor_bcast.specialize.flags import current_flags, own_flags

for _module in pkgutil.iter_modules(rules.__path__):
    import_module(f"{rules.__name__}.{_module.name}")


class Lowering:
    """Turns one rewritten graph into programs, under the flags that hold when it is made."""

    def __init__(
        self,
        fgraph: FunctionGraph,
        order: Sequence[Apply],
        mode: Mode,
        new_runner: Callable,
        mutable: Sequence[Variable] = (),
    ) -> None:
        self.fgraph, self.order, self.mode, self._new_runner = fgraph, order, mode, new_runner
        #: The objects among the inputs that may be overwritten.
        self.owned = [x for x in mutable if not is_native(x.type)]
        optional.load()
        self.is_fast = bool(config.numba__fastmath)
        self._flags = current_flags()
        #: What runs each foreign node.
        self.runners: dict[Apply, Any] = {}
        self._bodies: dict[Apply, list[FunctionGraph]] = {}
        self._inner_graphs: dict[int, tuple[Op, list[Variable], list[Variable]]] = {}

    @contextmanager
    def flags(self) -> Iterator[None]:
        with (
            own_flags(self._flags),
            state.explicit_graph(),
            state.accelerated(True),
            state.watched_by(None),
            compat.without_test_values(),
        ):
            yield

    def runner(self, node: Apply, owned: Sequence[Variable]) -> Any:
        if node not in self.runners:
            self.runners[node] = self._new_runner(node, owned)
        return self.runners[node]

    def inner_graph(self, op: Op) -> tuple[list[Variable], list[Variable]]:
        """Return the inputs and outputs of an Op's inner graph, rewritten."""
        if id(op) not in self._inner_graphs:
            inputs, outputs = compat.inner_variables(op)
            if compat.REWRITES_INNER_GRAPHS_WHEN_LINKING:
                fgraph = compat.rewritten_graph(inputs, outputs, self.mode, copies=False)
                inputs, outputs = fgraph.inputs, fgraph.outputs
            self._inner_graphs[id(op)] = op, inputs, outputs
        return self._inner_graphs[id(op)][1:]

    def bodies(self, node: Apply) -> list[FunctionGraph]:
        """Return the graphs inside one of this package's branches or loops, rewritten."""
        if node not in self._bodies:
            self._bodies[node] = fgraphs_of(node, "NUMBA", self.mode)
        return self._bodies[node]

    def program(
        self, signature: Signature, builder: Callable[..., GraphBuilder] = GraphBuilder
    ) -> Program:
        """Lower the graph twice: the second time knows from the start which lengths are equal."""
        arguments = list(map(_argument, self.fgraph.inputs, signature.layouts))
        with self.flags():
            b = builder(self, signature.speculates)
            for argument, layout in zip(arguments, signature.layouts, strict=True):
                if layout is not None:
                    _check_layout(b, argument, layout)
            assumed = dict(b.known)
            outputs = self._lowered(b, arguments, signature)
            if (known := _known_on_entry(b.known)) != assumed:
                first, b = b, builder(self, signature.speculates)
                b.known, b.prologue = known, first.prologue
                b.memo.update({(check.operands[0], True): True for check in b.prologue})
                outputs = self._lowered(b, arguments, signature)
        outputs = [_output(b, position, x) for position, x in enumerate(outputs)]
        b.add(Pin(operands=outputs))
        for check in b.prologue:
            check.block = b.body
        b.body.statements[:0] = b.prologue
        schedule(b.body)
        return Program(arguments, b.body, outputs)

    def _lowered(
        self, b: GraphBuilder, arguments: Sequence[Argument], signature: Signature
    ) -> list[Operand]:
        fgraph = self.fgraph
        values = [
            b.placeholder(variable) if argument.value is None else _input(b, argument, layout)
            for variable, argument, layout in zip(
                fgraph.inputs, arguments, signature.layouts, strict=True
            )
        ]
        return b.graph(fgraph.inputs, fgraph.outputs, values, self.order, self.owned)


def _argument(variable: Variable, layout: Layout | None) -> Argument:
    if layout is None:
        return Argument(None if is_native(variable.type) else symbol("pointer"))
    shape = tuple(length_symbol(hint=n) for n in layout.likely)
    tensor = Tensor(variable.type.dtype, shape, Buffer(variable.type.dtype))
    return Argument(tensor.whole(), shape, [symbol() for _ in shape])


def _strides(argument: Argument, layout: Layout, shape: Sequence[Length]) -> tuple[Length, ...]:
    assert argument.value is not None
    if layout.order == "A":
        return tuple(n // np.dtype(argument.value.dtype).itemsize for n in argument.strides)
    return dense_strides(shape, range(len(shape))[:: 1 if layout.order == "C" else -1])


def _check_layout(b: GraphBuilder, argument: Argument, layout: Layout) -> None:
    assert argument.value is not None
    pairs = zip(argument.shape, layout.fixed, strict=True)
    b.check(
        reduce(and_, (equal(n, fixed) for n, fixed in pairs if fixed is not None), True), MISFIT
    )
    if layout.order != "A":
        shape, itemsize = (
            list(map(b.length, argument.shape)),
            np.dtype(argument.value.dtype).itemsize,
        )
        found = zip(shape, argument.strides, _strides(argument, layout, shape), strict=True)
        fits = (equal(n, 1) | equal(stride, wanted * itemsize) for n, stride, wanted in found)
        b.check(reduce(and_, fits, True) | equal(product(shape), 0), MISFIT)


def _input(b: GraphBuilder, argument: Argument, layout: Layout | None) -> Operand:
    assert argument.value is not None
    if layout is None or not isinstance(argument.value, Array):
        return argument.value
    raw, shape = argument.value.tensor, tuple(map(b.length, argument.shape))
    strides = tuple(map(b.length, _strides(argument, layout, shape)))
    example = (
        layout.example if layout.example is not None and layout.example.shape == shape else None
    )
    b.lengths.update(shape)
    x = Tensor(raw.dtype, shape, raw.buffer, strides, example=example).whole()
    return x if shape else b.filled(b.element(x), ())


def _known_on_entry(known: Mapping[Scalar, Length]) -> dict[Scalar, Length]:
    """Return the equalities that the prologue checks, each in terms of the simplest lengths."""
    early = {x: y for x, y in known.items() if not (x.needs or as_scalar(y).needs)}
    result = {x: y for x, y in early.items() if x.function in ("symbol", "load")}
    for x, y in early.items():
        if x not in result:
            old, new = (as_scalar(substituted(as_scalar(n), result)) for n in (x, y))
            if old is not new and not is_constant(old) and (is_constant(new) or not new.operands):
                result[old] = new.value.item() if is_constant(new) else new
    return result


def _output(b: GraphBuilder, position: int, x: Operand) -> Operand:
    """Give an output memory of its own: the buffer that holds it if that can be, or a copy."""
    if isinstance(x, Scalar):
        return x
    buffer = x.tensor.buffer
    is_own = buffer is not None and buffer.block is b.body and buffer.output is None
    if not (
        is_own
        and buffer.shape is not None
        and x.is_contiguous()
        and x.offset == 0
        and product(x.shape) == product(buffer.shape)
        and not any(as_scalar(n).needs for n in x.shape if n not in buffer.shape)
    ):
        x = b.copy(x)
    x.tensor.buffer.output = position, x.shape
    return x
