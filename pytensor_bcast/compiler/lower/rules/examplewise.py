"""The Ops behind `cond` and `vmap`, which choose the inner graph that runs on each example."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import and_
from typing import Any

from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph

from pytensor_bcast.batching.ops.examplewise import Cond, RowCond, RowLoop
from pytensor_bcast.batching.ops.reshape_length import ReshapeLength
from pytensor_bcast.batching.ops.results import UNKNOWN
from pytensor_bcast.batching.ops.thunk import for_lengths
from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.ir.scalars import (
    Length,
    Scalar,
    as_scalar,
    equal,
    maximum,
    minimum,
    product,
    select,
)
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.llvm import rows as routines
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.recurrence import (
    Recurrence,
    invariant,
    lengths_outside,
    loaded,
    put,
    with_shape,
)
from pytensor_bcast.compiler.lower.rules.draws import copied_generator, own_generator
from pytensor_bcast.compiler.lower.states import Held, is_generator, step
from pytensor_bcast.compiler.lower.types import is_native


def find_rows(
    b: GraphBuilder, flags: Array, value: bool, first: Length = 0
) -> tuple[Array, Length]:
    """Return the positions from `first` on where some flags have a value, and their number."""
    rows, count = b.empty("int64", flags.shape), b.empty("int64", [])
    b.call(routines.find, [b.contiguous(flags), value, first], [rows, count])
    (found := b.element(count)).hint = as_scalar(flags.shape[0]).hint
    b.lengths.add(found)
    return rows, found


def move_rows(
    b: GraphBuilder,
    count: Length,
    sources: Sequence[Array],
    old: Array | None,
    targets: Sequence[Array],
    new: Array | None,
) -> None:
    """Do ``target[new[i]] = source[old[i]]`` for each pair and ``i < count``. None means `i`."""
    routine = partial(routines.move, (old is not None, new is not None))
    b.call(routine, [count, *(x for x in (old, new) if x is not None), *sources], targets)


def require_arrays(node: Apply, mapped: Sequence[Any]) -> None:
    """Refuse a node that would take or make rows of what native code does not hold as arrays."""
    if not all(is_native(x.type) or is_generator(x) for x in (*mapped, *node.outputs)):
        raise Unsupported


def _mismatch(node: Apply, index: int) -> Failure:
    template = node.op.results[index].mismatch
    return Failure(ValueError, for_lengths(template, len(node.op.example_shape(index))))


def _expected(b: GraphBuilder, node: Apply, inputs: Sequence[Any]) -> list[list[Length]]:
    """Check the lengths that the graphs are expected to give, and return an empty batch's."""
    shapes = []
    for index, result in enumerate(node.op.split(inputs)[2]):
        first, last = ([b.integer(n) for n in result[side]] for side in (0, -1))
        for x, y in zip(first, last, strict=True):
            agree = equal(x, y) | equal(minimum(x, y), UNKNOWN)
            b.check(agree, _mismatch(node, index), *first, *last)
        found = zip(first, last, node.op.example_shape(index), strict=True)
        shapes.append([maximum(maximum(x, y), 0) if n is None else n for x, y, n in found])
    return shapes


def _prepared(b: GraphBuilder, node: Apply, inputs: Sequence[Any]) -> tuple[list, list, dict]:
    """Return a node's operands, an empty batch's shapes, and the generators' operands by result."""
    op, variables = node.op, node.op.split(node.inputs)[1]
    require_arrays(node, [x for x, flag in zip(variables, op.mapped, strict=True) if flag])
    expected, operands = _expected(b, node, inputs), op.split(inputs)[1]
    generators = {i: result.operand for i, result in enumerate(op.results) if result.kind == "rng"}
    for i in generators.values():
        operands[i] = own_generator(b, variables[i])
    return list(map(b.resolved, operands)), expected, generators


def _batch_size(b: GraphBuilder, node: Apply, size: Length, operands: Sequence[Any]) -> Length:
    for x, is_mapped in zip(operands, node.op.mapped, strict=True):
        message = "A batch has {} examples, but one of its arrays has {} rows."
        size = b.same(size, x.shape[0], b.failure(ValueError, message)) if is_mapped else size
    return size


@lowers(Cond, takes_objects=True)
def _cond(b: GraphBuilder, node: Apply, *inputs: Any) -> Sequence[Operand]:
    _expected(b, node, inputs)
    selector, operands, _ = node.op.split(inputs)
    owned = b.taken_objects(node.op.split(node.inputs)[1])

    def run(graph: FunctionGraph) -> list[Operand]:
        inputs = graph.inputs
        return b.graph(inputs, graph.outputs, operands, owned=[inputs[i] for i in owned])

    return b.branch(b.element(selector), [partial(run, each) for each in b.context.bodies(node)])


class _Branch:
    """One graph of a `RowCond`, run on the rows that choose it unless there are none."""

    def __init__(
        self, b: GraphBuilder, node: Apply, graph: FunctionGraph, flags: Array, value: bool
    ):
        self.b, self.op, self.graph = b, node.op, graph
        self.rows, self.count = find_rows(b, flags, value)
        #: The results that are operands, by position. Their rows go straight to their places.
        self.passed = {
            index: graph.inputs.index(x)
            for index, x in enumerate(graph.outputs)
            if x in graph.inputs and self.op.results[index].kind == "rows"
            if self.op.mapped[graph.inputs.index(x)]
        }

    def run(self, operands: Sequence[Any], expected: list, generators: dict[int, int]) -> list[Any]:
        b, op, graph, outer = self.b, self.op, self.graph, self.b.block
        computed = [i for i in range(len(op.results)) if i not in self.passed]
        skipped: list[Operand] = []

        def taken() -> list[Operand]:
            values = [
                self._gathered(x) if f else x for x, f in zip(operands, op.mapped, strict=True)
            ]
            owned = [graph.inputs[i] for i in generators.values()]
            results = b.graph(
                graph.inputs, [graph.outputs[i] for i in computed], values, owned=owned
            )
            for position, (i, x) in enumerate(zip(computed, results, strict=True)):
                if i in generators:
                    skipped.append(operands[generators[i]])
                    if not b.is_free(x):
                        results[position] = copied_generator(b, graph.outputs[i], x)
                    continue
                leading = [self.count] * (op.results[i].kind == "rows")
                if leading:
                    b.same(x.shape[0], self.count)
                shape = lengths_outside(b, outer, x.shape[len(leading) :])
                skipped.append(b.filled(0, [*leading, *(shape or expected[i])], x.dtype))
            return results

        is_taken = as_scalar(self.count > 0)
        parts = dict(zip(computed, b.choose(is_taken, [taken, lambda: skipped]), strict=True))
        return [
            parts[i] if i in parts else operands[self.passed[i]] for i in range(len(op.results))
        ]

    def _gathered(self, x: Array) -> Array:
        rows = self.b.empty_for_loops(x.dtype, [self.count, *x.shape[1:]])
        move_rows(self.b, self.count, [x], self.rows, [rows], None)
        return rows

    def merge(self, index: int, part: Array, out: Array) -> None:
        """Add this graph's part to a result. Their shapes agree unless it has not run."""
        b = self.b
        if self.op.results[index].kind == "rows":
            old = self.rows if index in self.passed else None
            move_rows(b, self.count, [part], old, [out], self.rows)
            return

        def add() -> list[Operand]:
            b.write(out, b.in_memory(part)._replace(shape=out.shape), "add")
            return []

        b.choose(as_scalar(self.count > 0), [add, list])


@lowers(RowCond, takes_objects=True)
def _row_cond(b: GraphBuilder, node: Apply, *inputs: Any) -> list[Operand]:
    op, (operands, expected, generators) = node.op, _prepared(b, node, inputs)
    size = _batch_size(b, node, inputs[0].shape[0], operands)
    flags, operands = b.cast(b.resolved(inputs[0]), "bool"), list(map(b.resolved, operands))
    branches, parts = [], []
    for graph, value in zip(b.context.bodies(node), (True, False), strict=True):
        branches.append(branch := _Branch(b, node, graph, flags, value))
        parts.append(branch.run(operands, expected, generators))
        for index, operand in generators.items():
            operands[operand] = parts[-1][index]
    results: list[Operand] = []
    for index, pair in enumerate(zip(*parts, strict=True)):
        if isinstance(pair[1], Scalar):
            results.append(pair[1])
            continue
        leading = [size] * (op.results[index].kind == "rows")
        first, second = (b.resolved(x).shape[len(leading) :] for x in pair)
        agree = reduce(and_, map(equal, first, second), True)
        is_one_sided = equal(branches[0].count, 0) | equal(branches[1].count, 0)
        b.check(agree | is_one_sided, _mismatch(node, index), *first, *second)
        shape = [
            x if x == y else select(branches[0].count > 0, x, select(size > 0, y, n))
            for x, y, n in zip(first, second, expected[index], strict=True)
        ]
        results.append(out := b.empty(pair[0].dtype, [*leading, *shape]))
        if not leading:
            b.write(out, b.filled(0, shape, out.dtype))
        for branch, part in zip(branches, pair, strict=True):
            branch.merge(index, part, out)
    return results


@lowers(RowLoop, takes_objects=True)
def _row_loop(b: GraphBuilder, node: Apply, *inputs: Any) -> list[Operand]:
    op, (operands, expected, generators) = node.op, _prepared(b, node, inputs)
    size, [graph] = _batch_size(b, node, b.integer(inputs[0]), operands), b.context.bodies(node)
    b.check(size >= 0, b.failure(ValueError, "A batch cannot have {} examples."), size)
    loop, pairs = Recurrence(b, size), zip(map(b.resolved, operands), op.mapped, strict=True)
    operands = [b.in_memory(x) if is_mapped else invariant(b, x) for x, is_mapped in pairs]
    held = {i: Held(loop, operands[j], graph.inputs[j]) for i, j in generators.items()}
    finals: dict[int, Any] = {i: state.final for i, state in held.items()}
    with loop.body():
        pairs = zip(operands, op.mapped, strict=True)
        values = [loaded(b, x.at(loop.counter)) if is_mapped else x for x, is_mapped in pairs]
        for i, j in generators.items():
            values[j] = held[i].read()
        for i, x in enumerate(step(b, graph.inputs, graph.outputs, values, held)):
            if i in held:
                held[i].write(x)
                continue
            is_sum, failure = op.results[i].kind == "sum", _mismatch(node, i)
            rows, finals[i] = loop.collected(x, 1 if is_sum else size, expected[i], failure)
            row = b.resolved(rows.at(0 if is_sum else loop.counter))
            x = with_shape(b, x, row.shape, failure)
            if is_sum:
                x = b.map("add", [_or_zero(b, loop.counter > 0, b.resolved(row)), x], x.dtype)
            put(b, row, x)
    return [
        _or_zero(b, size > 0, finals[i]().at(0)) if result.kind == "sum" else finals[i]()
        for i, result in enumerate(op.results)
    ]


def _or_zero(b: GraphBuilder, condition: Any, x: Array) -> Array:
    return b.map("switch", [as_scalar(condition, "bool"), x, as_scalar(0, x.dtype)], x.dtype)


@lowers(ReshapeLength)
def _reshape_length(b: GraphBuilder, node: Apply, *inputs: Array) -> Array:
    lengths = list(map(b.integer, inputs))
    old, requested = lengths[: node.op.ndim], lengths[node.op.ndim :]
    own, inferred = requested[node.op.axis], product(old) // maximum(-product(requested), 1)
    return b.filled(select(equal(own, -1), inferred, own), (), "int64")
