"""Track the symbolic values of the integer scalars and short vectors that form shapes.

Floats are not tracked: rewrites reorder their arithmetic, which can change a rounded result.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar.basic as ps
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from pytensor_bcast.analysis.formulas import OPERATIONS, OVERFLOW
from pytensor_bcast.analysis.symbols import Length, Symbols
from pytensor_bcast.compat import axis_and_operands
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.checked import Checked

#: The elements of a scalar or a vector.
Items = tuple[Length, ...]
#: The rows of a matrix.
ItemRows = tuple[Items, ...]

#: Longer vectors are not tracked, since they are unlikely to be shapes.
MAX_ITEMS = 16

_SAME_ITEMS = (ScalarFromTensor, TensorFromScalar, SpecifyShape, CheckAndRaise, Checked, DimShuffle)
_NAMES = {type(operation.op.scalar_op): name for name, operation in OPERATIONS.items()}
_VARIADIC = {"add", "mul", "max", "min", "bit_and", "bit_or"}
_KEEP_SIGN = {"add", "mul", "floordiv", "mod", "min"}


def is_integer(variable: Variable) -> bool:
    """Whether a variable holds integers or booleans, and is not sparse."""
    dtype = getattr(variable.type, "dtype", "")
    return dtype.startswith(("int", "uint", "bool")) and not hasattr(variable.type, "format")


def item_count(variable: Variable) -> int | None:
    """Return the number of elements of an integer variable, or None if it is not tracked."""
    shape = getattr(variable.type, "shape", None)
    if shape is None or None in shape or not is_integer(variable):
        return None
    if len(shape) > 1 and any(n != 1 for n in shape):
        return None
    count = shape[0] if shape else 1
    return count if count <= MAX_ITEMS else None


def constant_items(symbols: Symbols, variable: Constant) -> Items | None:
    """Return the elements of a constant, if it could take part in a shape."""
    if item_count(variable) is None:
        return None
    return tuple(map(symbols.constant, np.ravel(variable.data).tolist()))


def is_table(variable: Variable) -> bool:
    """Whether a variable is an integer matrix that is small enough to track."""
    shape = getattr(variable.type, "shape", ())
    return len(shape) == 2 and all(n and n <= MAX_ITEMS for n in shape) and is_integer(variable)


def constant_table(symbols: Symbols, variable: Constant) -> ItemRows | None:
    if not is_table(variable):
        return None
    return tuple(tuple(map(symbols.constant, row)) for row in variable.data.tolist())


def table_items(node: Apply, table: ItemRows, indices: Sequence[Items | None]) -> Items | None:
    """Return the element, row or column that a `Subtensor` reads from a matrix."""
    if (index := _constant_index(node, indices)) is None:
        return None
    try:
        return tuple(np.ravel(np.array(table, dtype=object)[index]))
    except (IndexError, ValueError):  # The graph raises, if it gets there.
        return None


def node_items(symbols: Symbols, node: Apply, inputs: Sequence[Items | None]) -> Items | None:
    """Return the elements of a node's only output from those of its inputs, if we can."""
    op, out = node.op, node.outputs[0]
    if isinstance(op, (*_SAME_ITEMS, Reshape)):
        return inputs[0]
    known = [items for items in inputs if items is not None]
    if not known or len(known) < len(inputs):
        return None
    if isinstance(op, MakeVector | Join):
        operands = axis_and_operands(node)[1] if isinstance(op, Join) else node.inputs
        return sum(known[-len(operands) :], ()) if out.type.ndim == 1 else None
    if isinstance(op, Subtensor) and node.inputs[0].type.ndim == 1:
        return _index(node, known)
    if isinstance(op, IncSubtensor) and op.set_instead_of_inc and out.type.ndim == 1:
        return _set_item(node, known)
    if isinstance(op, Alloc):
        count = item_count(out)
        return None if count is None or len(known[0]) != 1 else known[0] * count
    if isinstance(op, CAReduce) and out.type.ndim == 0 and known[0]:
        items = _apply(symbols, op.scalar_op, known[0], out.type.dtype)
        return None if items is None else (items,)
    if isinstance(op, Elemwise | ps.ScalarOp):
        scalar_op = op.scalar_op if isinstance(op, Elemwise) else op
        count = next((len(items) for items in known if len(items) != 1), 1)
        if any(len(items) not in (1, count) for items in known):
            return None
        rows = ([items[i % len(items)] for items in known] for i in range(count))
        dtypes = [v.type.dtype for v in node.inputs]
        results = [_apply(symbols, scalar_op, row, out.type.dtype, dtypes[0]) for row in rows]
        return None if None in results else tuple(filter(None, results))
    return None


def spread(items: Items | None, count: int | None) -> Items | None:
    """Return `count` elements: the given ones, or copies of the only one."""
    if not items or not count or count > MAX_ITEMS or len(items) not in (1, count):
        return None
    return items * (count // len(items))


def uniform_items(symbols: Symbols, node: Apply, inputs: Sequence[Items | None]) -> Items | None:
    """Like `node_items`, for a shape that `vectorize_graph` has repeated for each example.

    The items are then the elements along the last axis, or one that all elements equal.
    """
    op, x, out, first = node.op, node.inputs[0], node.outputs[0], inputs[0]
    if not first:
        return None
    last = x.type.ndim - 1
    if isinstance(op, Alloc | SpecifyShape | CheckAndRaise | Checked | BroadcastTo):
        return first
    if isinstance(op, DimShuffle):
        return first if len(first) == 1 or op.new_order[-1] == last else None
    if isinstance(op, Subtensor):
        if len(first) == 1 or len(Indexing.of(node).keys) <= last:
            return first
        return _index(node, inputs, last)
    if isinstance(op, Elemwise):
        return node_items(symbols, node, inputs)
    if not isinstance(op, Join | CAReduce):
        return None
    parts = [
        spread(items, v.type.shape[-1])
        for items, v in zip(inputs, node.inputs, strict=True)
        if v.type.ndim
    ]
    if None in parts:
        return None
    items = sum(filter(None, parts), ())
    if isinstance(op, Join) and len(parts) > 1 and out.type.shape[-1] == len(items) <= MAX_ITEMS:
        return items
    if isinstance(op, CAReduce) and op.axis == (last,):
        total = _apply(symbols, op.scalar_op, items, out.type.dtype)
        return None if total is None else (total,)
    return None


def _constant_index(node: Apply, indices: Sequence[Items | None]) -> tuple[Any, ...] | None:
    """Return what a `Subtensor` indexes with, as integers and slices, if it is all constant."""
    values = {}
    for variable, items in zip(node.inputs[1:], indices, strict=True):
        if items is None or items[0].kind != "constant":
            return None
        values[variable] = items[0].source
    return tuple(
        slice(*(values.get(bound, bound) for bound in (index.start, index.stop, index.step)))
        if isinstance(index, slice)
        else values.get(index, index)
        for index in Indexing.of(node).keys
    )


def _index(node: Apply, inputs: Sequence[Any], axis: int = 0) -> Items | None:
    if (indices := _constant_index(node, inputs[1:])) is None:
        return None
    index = (*indices, slice(None))[axis]
    if isinstance(index, slice):
        return None if index.step == 0 else inputs[0][index]
    return (inputs[0][index],) if -len(inputs[0]) <= index < len(inputs[0]) else None


def _set_item(node: Apply, inputs: Sequence[Items]) -> Items | None:
    """Return the elements of `shape[i].set(n)`, which `Split.infer_shape` builds."""
    if len(inputs) != 3 or isinstance(node.op.idx_list[0], slice):
        return None
    items, [value], [index] = list(inputs[0]), inputs[1], inputs[2]
    if index.kind != "constant" or not -len(items) <= index.source < len(items):
        return None
    if not np.can_cast(node.inputs[1].type.dtype, node.inputs[0].type.dtype):
        return None
    items[index.source] = value
    return tuple(items)


def _apply(
    symbols: Symbols,
    op: ps.ScalarOp,
    args: Sequence[Length],
    dtype: str,
    input_dtype: str = "int64",
) -> Length | None:
    """Return the formula for a scalar Op on lengths, or None if it has none."""
    apply, zero, x = partial(combine, symbols), symbols.constant(0), args[0]
    if isinstance(op, ps.Cast):
        if np.can_cast(input_dtype, dtype):
            return x
        return apply("ne", x, zero) if dtype == "bool" else _in_range(symbols, x, dtype)
    if isinstance(op, ps.Second | ps.Identity | ps.Ceil | ps.Floor):
        return args[-1]
    if isinstance(op, ps.Invert) and dtype == "bool":
        return apply("eq", x, zero)
    if isinstance(op, ps.Sign):
        return apply("max", apply("min", x, symbols.one), symbols.constant(-1))
    if isinstance(op, ps.Clip):
        is_low, below_top = apply("lt", x, args[1]), apply("min", x, args[2])
        is_nonnegative = args[1].nonnegative and args[2].nonnegative
        return symbols.formula("select", [is_low, args[1], below_top], is_nonnegative)
    name, args = ("mul", [x, x]) if isinstance(op, ps.Sqr) else (_NAMES.get(type(op), ""), args)
    if not name:
        return None
    may_overflow = OPERATIONS[name].may_overflow
    if may_overflow and any(n.kind == "constant" and abs(n.source) >= OVERFLOW for n in args):
        return None
    result = reduce(partial(apply, name), args) if name in _VARIADIC else apply(name, *args)
    return _in_range(symbols, result, dtype) if may_overflow else result


def _in_range(symbols: Symbols, n: Length, dtype: str) -> Length:
    """Return `n`, made undefined outside the range of `dtype`, where back ends wrap differently."""
    if dtype == "int64":  # `OVERFLOW` already limits every formula to less.
        return n
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    above = combine(symbols, "ge", n, symbols.constant(low))
    below = combine(symbols, "le", n, symbols.constant(min(high, OVERFLOW)))
    fits = combine(symbols, "bit_and", above, below)
    return symbols.formula("select", [fits, n, symbols.constant(OVERFLOW)], low == 0)


def combine(symbols: Symbols, name: str, *args: Length) -> Length:
    """Apply an operation, with the identities that let inferred shapes compare equal."""
    if name == "select":
        condition, a, b = args
        if condition.kind == "constant" or a is b:
            return a if a is b or condition.source else b
        return symbols.formula(name, args, a.nonnegative and b.nonnegative)
    if name in (*_VARIADIC, "eq", "ne"):
        args = tuple(sorted(args, key=lambda arg: (arg.kind == "constant", arg.index)))
    a, b = args[0], args[-1]
    if len(args) == 2 and a.kind != "constant":
        if b.is_constant({"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(name)):
            return a
        if a is b and name in ("max", "min"):
            return a
        if a.nonnegative and b.kind == "constant":
            if name == "max" and b.source <= 0:
                return a
            if (name == "eq" and b.source < 0) or (name == "lt" and b.source <= 0):
                return symbols.constant(0)
    if name == "abs" and a.nonnegative:
        return a
    if name in _KEEP_SIGN:
        nonnegative = a.nonnegative and b.nonnegative
    elif name == "max":
        nonnegative = a.nonnegative or b.nonnegative
    else:
        nonnegative = name not in ("sub", "neg", "bit_and", "bit_or")
    return symbols.formula(name, args, nonnegative)


def product(symbols: Symbols, factors: Sequence[Length]) -> Length:
    """Return the product of lengths, which is the same in whatever order they come."""
    ordered = sorted(factors, key=lambda n: (n.kind == "constant", n.index))
    return reduce(partial(combine, symbols, "mul"), ordered, symbols.one)


def range_length(symbols: Symbols, start: Length, stop: Length, step: Length) -> Length:
    """Return the length of `range(start, stop, step)`."""
    apply = partial(combine, symbols)
    span = apply("sub", stop, start)
    if step is not symbols.one:
        span = apply("neg", apply("floordiv", apply("neg", span), step))
    return apply("max", span, symbols.constant(0))


def sliced(
    symbols: Symbols, n: Length, start: Length | None, stop: Length | None, step: Length | None
) -> Length:
    """Return the length of an axis after slicing. `x[1:]` and `x[:-1]` get the same one."""
    apply, zero, step = partial(combine, symbols), symbols.constant(0), step or symbols.one
    if start is None and stop is None and (step is symbols.one or step.is_constant(-1)):
        return n
    if step is symbols.one:
        start = None if start is zero else start
        if start is None and (stop is n or stop is None):
            return n
        front = start is None or (start.kind == "constant" and start.source >= 0)
        back = stop is None or (stop.kind == "constant" and stop.source < 0)
        if front and back:
            cut = symbols.constant((start.source if start else 0) - (stop.source if stop else 0))
            # A Scan's buffer is its steps plus its initial states, which are then cut off.
            if n.source == "add" and n.args[1] is cut and n.args[0].nonnegative:
                return n.args[0]
            return apply("max", apply("sub", n, cut), zero)
    is_forward = apply("gt", step, zero)
    low = apply("select", is_forward, zero, symbols.constant(-1))
    high = apply("add", n, low)

    def position(bound: Length | None, forward: Length, backward: Length) -> Length:
        if bound is None:
            return apply("select", is_forward, forward, backward)
        if (is_negative := apply("lt", bound, zero)) is zero:
            return apply("min", bound, high)
        from_end = apply("max", apply("add", bound, n), low)
        return apply("select", is_negative, from_end, apply("min", bound, high))

    return range_length(symbols, position(start, low, high), position(stop, high, low), step)
