"""The kernels of the static-size Ops. Each takes its Op's `kernel_arguments`, then its outputs."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from pytensor_bcast.compiler.ir.arrays import Shape
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.callee import Callee
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Code, Value
from pytensor_bcast.compiler.llvm.lanes import Lanes


class Flat:
    """The contiguous elements of one example. Indices are not checked."""

    def __init__(self, pointer: Value, dtype: str, size: Any) -> None:
        self.pointer, self.dtype, self.size = pointer, dtype, size

    def address(self, i: Any) -> Value:
        return self.pointer.moved(i, self.dtype)

    def __getitem__(self, i: Any) -> Value:
        return self.address(i).load(self.dtype)

    def __setitem__(self, i: Any, x: Any) -> None:
        self.address(i).store(self.pointer.code.number(x, self.dtype).to(self.dtype))

    def item(self) -> Value:
        return self[0]

    def add(self, i: Any, x: Any) -> None:
        x = self.pointer.code.number(x, self.dtype)
        self[i] = functions.apply("add", [self[i], x], self.dtype)

    def fill(self, x: Any, start: Any = 0) -> None:
        with self.pointer.code.range(self.size, start) as i:
            self[i] = x


class Example(NamedTuple):
    """What a kernel may use besides its arguments."""

    callee: Callee
    code: Code
    #: The error for invalid values.
    refusal: Failure
    #: For a kernel in `SORTED`, the order of its keys.
    order: Any
    #: The shape of one example of the first output.
    shape: Shape


KERNELS: dict[str, Callable[..., None]] = {}
#: For the kernels that need a stable argsort: the operand that has the keys, and the step in which
#: they are read.
SORTED = {"unique": (0, 1), "nms": (1, -1)}


def kernel(function: Callable[..., None]) -> None:
    """Register the kernel of each Op whose `kernel` is the function's name."""
    KERNELS[function.__name__] = function


def _offset(index: Sequence[Any], strides: Sequence[Any]) -> Any:
    return sum(i * stride for i, stride in zip(index, strides, strict=True))


def _flat(index: Sequence[Any], shape: Sequence[Any]) -> Any:
    return _offset(index, [prod(shape[axis + 1 :]) for axis in range(len(shape))])


@kernel
def nonzero(e: Example, x: Flat, shape: Sequence[Any], size: int, out: Flat) -> None:
    code, ndim = e.code, len(shape)
    end = code.variable(0)
    # Store each position, but advance only after a nonzero one. A branch would mispredict.
    with code.nest(shape) as at, code.when(end.value < out.size):
        for axis, i in enumerate(at):
            out[end.value + axis] = i
        end.value += x[_flat(at, shape)].to("bool").to("int64") * ndim
    out.fill(-1, end.value)


@kernel
def repeat_index(e: Example, repeats: Flat, count: Any, n: Any, size: int, out: Flat) -> None:
    code = e.code
    if repeats.dtype[0] == "i":
        with code.range(count) as i:
            e.callee.fail_if(repeats[i] < 0, e.refusal)
    start = code.variable(0)
    with code.range(n) as i:
        wanted = repeats[code.minimum(i, count - 1)].to("uint64")
        stop = start.value + code.minimum(wanted, (size - start.value).to("uint64")).to("int64")
        with code.range(stop, start.value) as k:
            out[k] = i
        start.value = stop
    out.fill(n - 1, start.value)


@kernel
def gather(e: Example, x: Flat, index: Flat, size: Any, n: Any, item: Any, out: Flat) -> None:
    with e.code.range(size) as i:
        row = index[i].to("int64")
        for is_inside in e.code.branches((row >= 0) & (row < n)):
            with e.code.range(item) as k:
                out[i * item + k] = x[row * item + k] if is_inside else 0


@kernel
def scatter_add(e: Example, x: Flat, index: Flat, size: Any, n: Any, item: Any, out: Flat) -> None:
    out.fill(0)
    with e.code.range(size) as i:
        row = index[i].to("int64")
        with e.code.when((row >= 0) & (row < n)), e.code.range(item) as k:
            out.add(row * item + k, x[i * item + k])


@kernel
def strided(e: Example, x: Flat, size: Any, shape: Sequence[Any], *others: Any) -> None:
    """Copy a view out of the base `x`, or for the adjoint, add the view `x` to a base of zeros."""
    code, (steps, offset, is_adjoint, out) = e.code, others
    offset, *strides = (code.number(n).to("int64") for n in (offset, *steps))
    if is_adjoint:
        out.fill(0)
    with code.when(code.compare(">", (x if is_adjoint else out).size, 0)):
        # Doubles cannot wrap, and are exact within any array.
        low = high = offset.to("float64")
        for n, stride in zip(shape, strides, strict=True):
            span = code.number(n - 1).to("float64") * stride.to("float64")
            low, high = low + code.minimum(span, 0), high + code.maximum(span, 0)
        e.callee.fail_if((low < 0) | (high >= code.number(size).to("float64")), e.refusal)
        with code.nest(shape) as at:
            if is_adjoint:
                out.add(offset + _offset(at, strides), x[_flat(at, shape)])
            else:
                out[_flat(at, shape)] = x[offset + _offset(at, strides)]


def _reduce_windows(code: Code, name: str, read: Callable, window: int, out: Flat) -> None:
    """Each window is the tail of the block that it starts in, and a head of the next block."""

    def combined(x: Value, y: Value) -> Value:
        return functions.apply(name, [x, y], out.dtype)

    with code.range(out.size, step=window) as start:
        stop, last = code.minimum(start + window, out.size), start + (window - 1)
        tail = code.variable(read(last))
        with code.range(stop - 2, last - 1, -1) as i:
            tail.value = combined(tail.value, read(i))
        out[stop - 1] = tail.value
        with code.range(start - 1, stop - 2, -1) as i:
            tail.value = out[i] = combined(tail.value, read(i))
        with code.when(start + 1 < stop):
            head = code.variable(read(last + 1))
            with code.range(stop, start + 1) as i:
                out[i] = combined(out[i], head.value)
                head.value = combined(
                    head.value, read(code.minimum(i + 1, stop - 1) + (window - 1))
                )


@kernel
def window_sum(e: Example, x: Flat, n: Any, window: int, padding: int, out: Flat) -> None:
    if padding:
        room = e.callee.scratch(x.dtype, [e.shape[0] + padding])
        given, x = x, Flat(room, x.dtype, n + 2 * padding)
        x.fill(0)
        with e.code.range(n) as i:
            x[i + padding] = given[i]
    _reduce_windows(e.code, "add", x.__getitem__, window, out)


@kernel
def window_max(e: Example, x: Flat, n: Any, window: int, out: Flat) -> None:
    _reduce_windows(e.code, "max", x.__getitem__, window, out)


@kernel
def matched_window_sum(e: Example, values: Flat, x: Flat, peaks: Flat, *others: Any) -> None:
    code, (shape, counts, window, spreads, out) = e.code, others
    width, run = code.target.vector_bytes // max(ITEMSIZE[x.dtype], 4), counts[-1]
    out.fill(0)
    with code.nest(counts[:-1]) as at, code.nest(window) as shift, code.range(run, 0, width) as j:
        lanes, peak = Lanes(code, width, run - j), _flat((*at, j), counts)
        item = _flat([i + k for i, k in zip((*at, j), shift, strict=True)], shape)
        source, target = (peak, item) if spreads else (item, peak)
        pairs = ((x, item), (peaks, peak), (values, source), (out, target))
        *compared, value, old = (lanes.load(each.address(i), each.dtype) for each, i in pairs)
        term = functions.apply("mul", [functions.apply("==", compared, "bool"), value], out.dtype)
        lanes.store(out.address(target), functions.apply("add", [old, term], out.dtype))


@kernel
def unique(
    e: Example, x: Flat, n: Any, size: int, index: Flat, inverse: Flat, counts: Flat
) -> None:
    code = e.code
    rank, first = code.variable(0), code.variable(0)
    with code.when(code.compare(">", n, 0)):
        first.value = e.order[0]
    index.fill(first.value)
    counts.fill(0)
    with code.range(n) as k:
        i, previous = e.order[k], x[first.value]
        is_new = x[i].differs(previous) & previous.equals(previous)
        first.value = code.select(is_new, i, first.value)
        rank.value = inverse[i] = rank.value + is_new.to("int64")
        with code.when(rank.value < size):
            index[rank.value] = first.value
            counts.add(rank.value, 1)


@kernel
def nms(e: Example, boxes: Flat, scores: Flat, threshold: Value, *others: Any) -> None:
    code, (n, size, out) = e.code, others
    width, count = code.target.vector_bytes // 8, code.variable(0)
    # One row for each coordinate of the boxes kept, and one for their areas.
    kept = Flat(e.callee.scratch("float64", [5, size + 1]), "float64", 5 * size)
    # A descending order is the ascending order of the reversed scores, reversed.
    with code.range(-1, n - 1, -1) as k:
        i = n - 1 - e.order[k]
        with code.when((count.value < size) & scores[i].equals(scores[i])):
            corners = [boxes[4 * i + column].to("float64") for column in range(4)]
            # Without an area, or with a NaN, a box overlaps nothing, like a point.
            has_area = (corners[0] < corners[2]) & (corners[1] < corners[3])
            box = [code.select(has_area, x, 0) for x in corners]
            box.append(code.binary("mul", box[2] - box[0], box[3] - box[1], is_exact=True))
            overlaps = code.variable(False)
            with code.range(count.value, step=width) as j:
                lanes = Lanes(code, width, count.value - j)
                old = [lanes.load(kept.address(row * size + j), "float64") for row in range(5)]
                across, down = (
                    code.minimum(old[a + 2], box[a + 2]) - code.maximum(old[a], box[a])
                    for a in (0, 1)
                )
                shared = code.binary("mul", across, down, is_exact=True)
                ratio = code.select(
                    (across > 0) & (down > 0), shared / (old[4] + box[4] - shared), 0
                )
                overlaps.value |= lanes.masked(ratio > threshold.to("float64"), False).any()
            with code.when(~overlaps.value):
                for row, x in enumerate(box):
                    kept[row * size + count.value] = x
                out[count.value] = i
                count.value += 1
    out.fill(-1, count.value)
