"""Convolutions along one or two axes, by one routine with the lanes along each row of results."""

from functools import partial, reduce
from operator import and_
from typing import Any

from pytensor.graph.basic import Apply
from pytensor.tensor.signal.conv import Convolve1d, Convolve2d

from pytensor_bcast.compiler.ir.arrays import Array, likely_size
from pytensor_bcast.compiler.ir.scalars import as_scalar, minimum, select, unwrapped
from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Value, Variable
from pytensor_bcast.compiler.llvm.lanes import Lanes
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers

#: The spare elements at each end of a row, so that a vector may overhang it. No vector is longer.
_SLACK = 32
#: With more products than this for each element of the larger operand, an FFT is quicker.
_FFT_FROM = 2000
_NOT_NESTED = "For 'valid' mode, one must be at least as large as the other in every dimension."


@lowers(Convolve1d, Convolve2d, takes_batches=True)
def _convolve(b: GraphBuilder, node: Apply, x: Array, y: Array, mode: Array) -> Array:
    ndim, dtype = node.op.ndim, node.outputs[0].type.dtype
    if mode.used_axes:
        raise Unsupported
    is_full = unwrapped(as_scalar(b.element(mode), "bool"))
    x, y = sorted((x, y), key=lambda each: -likely_size(each.shape[-ndim:]))
    batch, pairs = x.shape[:-ndim], list(zip(x.shape[-ndim:], y.shape[-ndim:], strict=True))
    shape = [b.length(select(is_full, n + k - 1, abs(n - k) + 1)) for n, k in pairs]
    products = min(likely_size(each, unknown=1) for each in (shape, y.shape[-ndim:]))
    if getattr(node.op, "method", "direct") != "direct" and products > _FFT_FROM:
        raise Unsupported
    if ndim > 1:
        is_larger, is_smaller = (
            reduce(and_, (n >= k for n, k in order)) for order in (pairs, map(reversed, pairs))
        )
        b.check(is_full | is_larger | is_smaller, b.failure(ValueError, _NOT_NESTED))
    for n in shape:
        b.check(n >= 0, b.failure(ValueError, "The operands of a convolution are both empty."))

    # A signal that the whole batch shares is copied once.
    own = [n if axis in x.used_axes or axis >= len(batch) else 1 for axis, n in enumerate(x.shape)]
    signal = b.empty(dtype, [*own[:-1], own[-1] + 2 * _SLACK]).sliced(x.ndim - 1, _SLACK, own[-1])
    b.write(signal, x._replace(shape=tuple(own)))
    out = b.empty(dtype, [*batch, *shape])
    skipped = [select(is_full, 0, minimum(n, k) - 1) for n, k in pairs]
    b.call(partial(_sum_products, ndim), [signal.broadcast(x.shape), y, *skipped], [out])
    return out


def _sum_products(ndim: int, callee: Callee, x: Memory, y: Memory, *others: Any) -> None:
    """Emit ``out[i] = sum(x[i + skipped - j] * y[j] for j)``, over the indices that exist.

    Products with elements outside `x` are dropped. Padding with zeros would turn an infinite
    element of `y` into NaN at the edges.
    """
    *skipped, out = others
    code, dtype, n, count = callee.code, out.dtype, x.shape[-1], out.shape[-1]
    width = min(code.target.vector_bytes // ITEMSIZE[dtype], _SLACK)
    while width < _SLACK and likely_size(out.array.shape[-1:]) >= 4 * width:
        width *= 2
    # In one long sum, each addition would wait for the one before it.
    chains = 4 if width < _SLACK and likely_size(y.array.shape[-1:]) >= _SLACK else 1

    def taps(axis: int, first: Value, last: Value) -> Any:
        """Return the end and the start of the indices of `y` that meet `x`, for a run of places."""
        return code.minimum(last + 1, y.shape[axis]), code.maximum(first + 1 - x.shape[axis], 0)

    with code.nest(out.shape[:-1]) as at, code.range(count, step=width) as i:
        batch, lanes = at[: len(at) + 1 - ndim], Lanes(code, width, count - i)
        first = i + skipped[-1]
        last = first + code.minimum(count - i, width) - 1
        stop, start = taps(-1, first, last)
        totals = [code.variable(code.number(0, dtype).splat(width)) for _ in range(chains)]

        def add_term(total: Variable, x_at: Any, y_at: Any, j: Value, is_inside: bool) -> None:
            items = x.address(*x_at, first - j).load(dtype, width)
            term = functions.apply("mul", [items, y[*y_at, j]], dtype)
            if not is_inside:
                places = (lanes.indices + (first - j)).to("uint64")
                term = code.select(places < code.number(n).to("uint64"), term, 0)
            total.value = functions.apply("add", [total.value, term], dtype)

        def add_row(x_at: Any, y_at: Any) -> None:
            for is_inside in code.branches((first + 1 >= stop) & (last - start < n)):
                rest = start
                if is_inside and chains > 1:
                    rest = stop - (code.maximum(stop - start, 0) & (chains - 1))
                    with code.range(rest, start, chains) as j:
                        for k, total in enumerate(totals):
                            add_term(total, x_at, y_at, j + k, is_inside)
                with code.range(stop, rest) as j:
                    add_term(totals[0], x_at, y_at, j, is_inside)

        if ndim == 1:
            add_row(batch, batch)
        else:
            row = at[-1] + skipped[0]
            with code.range(*taps(-2, row, row)) as p:
                add_row((*batch, row - p), (*batch, p))
        sums = (total.value for total in totals)
        result = reduce(lambda *pair: functions.apply("add", pair, dtype), sums)
        lanes.store(out.address(*at, i), result)
