"""Walk a graph, and lower each node by the rule for its Op, or else as a foreign node."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.tensor.shape import Shape, Shape_i

from pytensor_bcast.compat import IfElse
from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Operand
from pytensor_bcast.compiler.ir.scalars import Scalar, length_symbol, symbol
from pytensor_bcast.compiler.ir.statements import Foreign
from pytensor_bcast.compiler.lower.blocks import Unreachable
from pytensor_bcast.compiler.lower.builder import Builder
from pytensor_bcast.compiler.lower.laziness import Side, nodes_by_side
from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.graphs import is_third_party
from pytensor_bcast.ops.lengths import AxisLength

#: ``rule(builder, node, *inputs)`` returns the node's output, or a list of its outputs.
Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[type, tuple[Callable[..., Any], bool, bool]] = {}


class Unsupported(Exception):
    """A rule does not cover a node, which then runs as a foreign one."""


def lowers(
    *classes: type, takes_objects: bool = False, takes_batches: bool = False
) -> Callable[[Rule], Rule]:
    """Register a rule. Unless it takes objects, it gets only nodes whose operands are arrays.

    If it takes batches, then for a `Blockwise` it gets the core node, and arrays that all have the
    same leading axes, as its results must. If it refuses those, it gets one item at a time.
    """

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(classes, (rule, takes_objects, takes_batches)))
        return rule

    return register


def rule_for(op: Op) -> Callable[..., Any]:
    return entry_for(op, _RULES)[0]


def takes_batches(op: Op) -> bool:
    return (entry := entry_for(op, _RULES)) is not None and entry[2]


def entry_for(op: Op, table: dict[type, Any]) -> Any:
    """Look up an Op's class or its bases, unless another library's subclass computes otherwise."""
    for cls in type(op).__mro__:
        if cls in table:
            return table[cls]
        if is_third_party(cls) and not vars(cls).keys().isdisjoint(_IMPLEMENTATIONS):
            break
    return None


_IMPLEMENTATIONS = ("perform", "impl", "make_thunk", "make_py_thunk", "c_code")


class Context(Protocol):
    """What lasts from one lowering of a function to the next."""

    is_fast: bool

    def runner(self, node: Apply, owned: Sequence[Variable]) -> Any: ...
    def inner_graph(self, op: Op) -> tuple[list[Variable], list[Variable]]: ...
    def bodies(self, node: Apply) -> list[FunctionGraph]: ...


class GraphBuilder(Builder):
    def __init__(self, context: Context, speculates: bool) -> None:
        super().__init__(speculates)
        self.context = context
        self._values: dict[Variable, Operand] = {}
        #: The nodes that read each variable of the graph being lowered. None stands for an output.
        self.clients: dict[Variable, list[Apply | None]] = {}
        self._sides: dict[Side, list[Apply]] = {}
        #: The variable that each buffer or object first stood for.
        self._owners: dict[Buffer | Scalar, Variable | None] = {}

    def value(self, variable: Variable) -> Any:
        """Return what a variable of the graph being lowered has become."""
        if variable not in self._values:
            assert isinstance(variable, Constant)
            self._values[variable] = self._constant(variable)
        return self.resolved(self._values[variable])

    def _constant(self, variable: Constant) -> Operand:
        if not is_native(variable.type):
            return Scalar("object", "pointer", value=variable.data)
        data = np.asarray(variable.data, variable.type.dtype)
        items: Any = data.reshape(-1).view(f"u{data.itemsize}") if data.flags.c_contiguous else ()
        if len(items) and items[0] == items[-1] and (items == items[0]).all():
            return self.filled(data.flat[0], data.shape)
        return self.constant(data)

    def graph(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        values: Sequence[Operand],
        order: Iterable[Apply] | None = None,
        owned: Iterable[Variable] = (),
        native: Apply | None = None,
    ) -> list[Any]:
        """Lower a graph for some inputs, of which those in `owned` may be overwritten.

        Raises `Unsupported` if the node `native` would be foreign.
        """
        before = self._values, self.clients, self._sides, self.node
        order = list(toposort(outputs, inputs) if order is None else order)
        self._values, self.clients = dict(zip(inputs, values, strict=True)), {}
        for node in order:
            for x in () if isinstance(node.op, Shape | Shape_i | AxisLength) else node.inputs:
                self.clients.setdefault(x, []).append(node)
        for x in outputs:
            self.clients.setdefault(x, []).append(None)
        counts = Counter(map(_storage, values))
        for x, value in self._values.items():
            if x in owned and counts[_storage(value)] == 1:
                self._owners[_storage(value)] = x
            else:
                self._claim(None, value)
        try:
            self._sides = nodes_by_side(order, outputs)
            self._lower_all(self._sides[None], native)
            results = list(map(self.value, outputs))
        finally:
            self._values, self.clients, self._sides, self.node = before
        for x, value in zip(outputs, results, strict=True):
            if isinstance(value, Scalar) and self._owners.setdefault(value, None) is x:
                if list(outputs).count(x) == 1:
                    del self._owners[value]
        return results

    def _lower_all(self, nodes: Iterable[Apply], native: Apply | None = None) -> None:
        for node in nodes:
            self.node = node
            results = self._lowered(node, node is not native)
            for out, value in zip(node.outputs, results, strict=True):
                self._values[out] = value
                self._claim(out, value)

    def _side(self, node: Apply, is_true: bool) -> list[Operand]:
        """Lower one side of an `IfElse`, with the nodes that nothing else needs."""
        self._lower_all(self._sides.get((node, is_true), ()))
        self.node, count = node, len(node.outputs)
        return list(map(self.value, node.inputs[1:][:count] if is_true else node.inputs[-count:]))

    def inline(self, op: Op, values: Sequence[Operand], owned: Iterable[int] = ()) -> list[Operand]:
        """Lower an Op's inner graph, which may overwrite the inputs at the positions `owned`."""
        inputs, outputs = self.context.inner_graph(op)
        return self.graph(inputs, outputs, values, owned=[inputs[i] for i in owned])

    def taken_objects(self, variables: Sequence[Variable]) -> list[int]:
        """Take over those inputs that are objects, where allowed, and return their positions."""
        return [i for i, x in enumerate(variables) if not is_native(x.type) and self.take_over(x)]

    def is_free(self, result: Scalar) -> bool:
        """Whether nothing else stands for an object that an inner graph has returned."""
        return result not in self._owners

    def branch(
        self, condition: Scalar, branches: Sequence[Callable[[], Sequence[Operand]]]
    ) -> Sequence[Operand]:
        """Do as `choose` does, and note the objects that may be those of other variables."""
        shared: set[int] = set()

        def noting(side: Callable[[], Sequence[Operand]]) -> Sequence[Operand]:
            found = enumerate(results := side())
            shared.update(i for i, x in found if isinstance(x, Scalar) and not self.is_free(x))
            return results

        results = self.choose(condition, [partial(noting, side) for side in branches])
        self._owners.update({_storage(results[i]): None for i in shared})
        return results

    def by_rule(
        self, node: Apply, inputs: Sequence[Variable], values: Sequence[Operand]
    ) -> list[Any]:
        """Lower a node that is in no graph and depends on `inputs`, or raise `Unsupported`."""
        return self.graph(inputs, node.outputs, values, native=node)

    def _claim(self, variable: Variable | None, value: Operand) -> None:
        if self._owners.setdefault(storage := _storage(value), variable) is not variable:
            self._owners[storage] = None

    def take_over(self, variable: Variable) -> bool:
        """Whether the node being lowered may overwrite an input, which it then does."""
        value = self.value(variable)
        if self._owners.get(_storage(value)) is not variable or len(self.clients[variable]) > 1:
            return False
        if isinstance(value, Array):
            buffer = value.tensor.buffer
            if buffer is None or buffer.block is not self.block or buffer.is_shared:
                return False
            if not value.is_whole():
                return False
        del self._owners[_storage(value)]
        return True

    def _lowered(self, node: Apply, may_be_foreign: bool) -> Sequence[Operand]:
        if isinstance(node.op, IfElse):
            sides = [partial(self._side, node, is_true) for is_true in (True, False)]
            return self.branch(self.element(self.value(node.inputs[0])), sides)
        rule, takes_objects, _ = entry_for(node.op, _RULES) or (None, False, False)
        values = list(map(self.value, node.inputs))
        is_covered = takes_objects or all(is_native(x.type) for x in (*node.inputs, *node.outputs))
        try:
            if rule is None or not is_covered:
                raise Unsupported
            results = rule(self, node, *values)
        except Unsupported:
            if not may_be_foreign:
                raise
            return self.foreign(node)
        except Unreachable:
            if not may_be_foreign and takes_batches(node.op) and _are_batched(node, values):
                raise
            return list(map(self.placeholder, node.outputs))
        return [results] if isinstance(results, Array | Scalar) else results

    def placeholder(self, variable: Variable) -> Operand:
        """Return some value of a variable's type, for code that never runs."""
        if not is_native(variable.type):
            return Scalar("object", "pointer")
        shape = [1 if n is None else n for n in getattr(variable.type, "shape", ())]
        return self.filled(0, shape, variable.type.dtype)

    def foreign(self, node: Apply) -> list[Operand]:
        """Lower a node as a call of its Numba or Python form."""
        objects = (x for x in node.inputs if not (is_native(x.type) or isinstance(x, Constant)))
        runner = self.context.runner(node, [x for x in objects if self.take_over(x)])
        values = map(self.value, runner.inputs)
        operands = [self.contiguous(x) if isinstance(x, Array) else x for x in values]
        statement = Foreign(runner=runner, operands=operands, has_effect=True)
        results: list[Operand] = []
        for out in node.outputs:
            if not is_native(out.type):
                results.append(symbol("pointer", statement))
                continue
            static = getattr(out.type, "shape", ())
            # Users' Ops often declare lengths that their results lack, and stock runs them.
            shape = [1 if n == 1 else length_symbol(statement, n) for n in static]
            results.append(array := self.empty(out.type.dtype, shape))
            array.tensor.buffer.shape = None
        statement.results, statement.targets = results, [x for x in results if isinstance(x, Array)]
        self.add(statement)
        return results


def _are_batched(node: Apply, values: Sequence[Any]) -> bool:
    return any(x.ndim > v.type.ndim for v, x in zip(node.inputs, values, strict=True))


def _storage(value: Operand) -> Any:
    return value.tensor.buffer if isinstance(value, Array) else value
