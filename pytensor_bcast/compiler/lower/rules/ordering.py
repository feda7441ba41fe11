"""Ops that go through an axis in order: cumulative sums, sorts, and positions of extrema."""

from functools import partial
from itertools import accumulate

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax
from pytensor.tensor.sort import ArgSortOp, SortOp

from pytensor_bcast import compat
from pytensor_bcast.compiler.ir import scalars
from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.reductions import axes_of, check_not_empty


def last(x: Array, axis: int) -> Array:
    """Move an axis to the end."""
    return x.transposed([*(a for a in range(x.ndim) if a != axis), axis])


@lowers(CumOp)
def _cumulative(b: GraphBuilder, node: Apply, x: Array) -> Array:
    name, axis, dtype = node.op.mode, node.op.axis, node.outputs[0].type.dtype
    if axis is None:
        x, axis = b.reshaped(x, [scalars.product(x.shape)]), 0
    x, axis = b.cast(x, dtype), axis % x.ndim
    if b.are_small(x):
        cells = b.cells(x)
        rows = np.moveaxis(cells, axis, -1)
        for at in np.ndindex(rows.shape[:-1]):
            rows[at] = list(accumulate(rows[at], lambda *xy: scalars.apply(name, xy, dtype)))
        return b.from_cells(cells, dtype)
    out = b.empty_for_loops(dtype, x.shape, x)
    b.call(partial(_accumulate, name), [last(x, axis)], [last(out, axis)])
    return out


def _accumulate(name: str, callee: Callee, x: Memory, out: Memory) -> None:
    code, dtype = callee.code, out.dtype
    with code.nest(x.shape[:-1]) as at:
        # Minus zero leaves the first element as it is.
        total = code.variable(
            -0.0 if name == "add" and dtype[0] == "f" else int(name == "mul"), dtype
        )
        with code.range(x.shape[-1]) as i:
            total.value = out[*at, i] = functions.apply(name, [total.value, x[*at, i]], dtype)


@lowers(Argmax)
def _argmax(b: GraphBuilder, node: Apply, x: Array) -> Array:
    axes = axes_of(node.op.axis, x.ndim)
    check_not_empty(b, x, axes)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    out = b.empty("int64", [x.shape[axis] for axis in kept])
    b.call(_find_largest, [x.transposed([*kept, *axes])], [out])
    return out


def precedes(x: Value, y: Value) -> Value:
    """Whether `x` comes strictly before `y` in sorted order, in which NaN is last."""
    return (x < y) | (y.differs(y) & x.equals(x)) if x.dtype[0] == "f" else x < y


def _find_largest(callee: Callee, x: Memory, out: Memory) -> None:
    code = callee.code
    with code.nest(out.shape) as at:
        best, position, count = code.variable(x[at]), code.variable(0), code.variable(0)
        with code.nest(x.shape[len(at) :]) as rest:
            is_better = precedes(best.value, item := x[*at, *rest])
            best.value = code.select(is_better, item, best.value)
            position.value = code.select(is_better, count.value, position.value)
            count.value += 1
        out[at] = position.value


@lowers(SortOp, ArgSortOp)
def _sort(b: GraphBuilder, node: Apply, x: Array, *others: Array) -> Array:
    axis, _ = compat.axis_and_operands(node)
    if axis is None:
        raise Unsupported
    out = b.empty(node.outputs[0].type.dtype, x.shape)
    b.call(partial(_merge_sort, isinstance(node.op, ArgSortOp)), [last(x, axis)], [last(out, axis)])
    return out


def argsorted(b: GraphBuilder, x: Array) -> Array:
    """Return the stable order of each row."""
    b.call(partial(_merge_sort, True), [x], [out := b.empty("int64", x.shape)])
    return out


def _merge_sort(gives_order: bool, callee: Callee, x: Memory, out: Memory) -> None:
    """Sort each row, stably. Runs are merged from one half of the scratch memory to the other."""
    code, n = callee.code, callee.code.number(x.shape[-1])
    dtypes = [x.dtype, "int64"][: 1 + gives_order]
    columns = [(callee.scratch(dtype, [2, x.array.shape[-1]]), dtype) for dtype in dtypes]

    def item(column: int, i: Value) -> Value:
        return columns[column][0].moved(i, dtypes[column])

    with code.nest(x.shape[:-1]) as at:
        with code.range(n) as i:
            for column, value in enumerate([x[*at, i], i][: len(columns)]):
                item(column, i).store(value)
        run, half = code.variable(1), code.variable(0)
        with code.loop() as break_if:
            break_if((size := run.value) >= n)
            source, start = half.value, code.variable(0)
            with code.loop() as merged_if:
                merged_if((low := start.value) >= n)
                middle, high = code.minimum(low + size, n), code.minimum(low + 2 * size, n)
                left, right = code.variable(low), code.variable(middle)
                with code.range(high, low) as k:
                    i, j = left.value, right.value
                    # An index past its run is clamped to a valid one, whose key is not used.
                    keys = (item(0, source + code.minimum(each, n - 1)) for each in (j, i))
                    is_smaller = precedes(*(key.load(x.dtype) for key in keys))
                    takes_right = (i >= middle) | ((j < high) & is_smaller)
                    taken = source + code.select(takes_right, j, i)
                    for column, dtype in enumerate(dtypes):
                        item(column, n - source + k).store(item(column, taken).load(dtype))
                    left.value, right.value = (
                        i + (~takes_right).to("int64"),
                        j + takes_right.to("int64"),
                    )
                start.value = high
            run.value, half.value = 2 * size, n - source
        with code.range(n) as i:
            out[*at, i] = item(-1, half.value + i).load(dtypes[-1])
