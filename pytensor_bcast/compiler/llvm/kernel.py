"""Emit the loops of a kernel: outer loops, passes over the lanes, and core loops in each pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from typing import Any

from pytensor_bcast.compiler.ir.arrays import likely_size, static_size
from pytensor_bcast.compiler.ir.scalars import CHEAP, Length, identity_of
from pytensor_bcast.compiler.ir.statements import Kernel, Step
from pytensor_bcast.compiler.llvm import functions, maths
from pytensor_bcast.compiler.llvm.callee import Callee
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Value
from pytensor_bcast.compiler.llvm.lanes import Lanes
from pytensor_bcast.compiler.llvm.storage import Counters, Rows, Storage

#: The passes after which partial sums move to a second level, so rounding errors grow slowly.
PASSES = 128
#: From this many elements on, a loop is worth a longer compile.
HOT = 200
#: From so many rows on, the last pass may have code of its own.
PEELED = 128
#: A loop of up to so many cheap steps is light.
LIGHT = 32
#: A sum along a row of so many elements waits more than it works.
CHAIN = 10
#: A core loop is unrolled if that makes no more than so many steps.
UNROLLED = 64


def emit_kernel(callee: Callee, kernel: Kernel, bounds: tuple[Value, Value] | None = None) -> None:
    """Emit a kernel, or the part of it whose outermost counter lies between some bounds."""
    with callee.code.hoisting():
        ranges: list[tuple[Any, Any]] = [(0, callee.length(n)) for n in kernel.steps[0].rows]
        _Emitter(callee, kernel).emit([bounds or ranges[0], *ranges[1:]])


def _width(kernel: Kernel, vector_bytes: int) -> int:
    """Return the lanes to a vector. A second register gives work while the first waits."""
    steps = kernel.steps
    sizes = [ITEMSIZE[step.dtype] for step in steps if step.dtype[0] == "f"]
    width, rows = vector_bytes // max(sizes, default=8), steps[0].rows[-1]
    if likely_size([rows]) >= HOT and any(map(_has_long_chain, steps)):
        width = min(2 * width, 16)
    while isinstance(rows, int) and width >= 2 * rows and width > 2:
        width //= 2
    return width


def _has_long_chain(step: Step) -> bool:
    """Whether a step is many instructions that each wait for the one before."""
    return step.function in maths.FUNCTIONS or bool(step.reduce and likely_size(step.core) >= CHAIN)


class _Emitter:
    def __init__(self, callee: Callee, kernel: Kernel) -> None:
        self.callee, self.code, self.kernel = callee, callee.code, kernel
        steps = kernel.steps
        self.rows, self.lane = steps[0].rows, steps[0].lane
        self.width = _width(kernel, self.code.target.vector_bytes)
        self.is_hot = max(likely_size(step.shape) for step in steps) >= HOT
        self.storage = Storage(callee, kernel, self.width)
        #: For each step that reduces over the lanes, its partial results.
        self.totals = {
            step: self.storage.rows(step.dtype, self._kept(step)[1])
            for step in steps
            if step.reduce and step.function != "scatter" and self.lane not in step.target.used_axes
        }
        #: The second level of each long sum.
        self.carries = {
            step: self.storage.rows(step.dtype, [])
            for step in self.totals
            if (step.reduce, step.dtype, self._kept(step)[0]) == ("add", "float64", [])
            and not (isinstance(n := static_size(self.rows), int) and n <= PASSES * self.width)
        }

    def _kept(self, step: Step) -> tuple[list[int], list[Length]]:
        """Return the core axes that a step's target has, and their lengths."""
        axes = sorted(axis for axis in step.target.used_axes if axis > self.lane)
        return axes, [step.shape[axis] for axis in axes]

    def emit(self, ranges: Sequence[tuple[Any, Any]]) -> None:
        # A total over the outer loops too goes on from one of their iterations to the next.
        lasting = [s for s in self.totals if min(s.target.used_axes, default=99) > self.lane]
        others = [step for step in self.totals if step not in lasting]
        self._clear(lasting)
        self.storage.tables.clear()
        with ExitStack() as loops:
            outer = [loops.enter_context(self.code.range(end, first)) for first, end in ranges[:-1]]
            self._clear(others)
            for start, lanes in self._passes(*ranges[-1]):
                self._pass([*outer, start], lanes)
            self._flush(others, outer)
        self._flush(lasting, [0] * self.lane)
        self.storage.tables.flush()

    def _passes(self, first: Any, length: Any) -> Iterator[tuple[object, Lanes]]:
        """Yield a pass's first row and lanes: once, or again for a last pass that stands apart."""
        code, width = self.code, self.width
        if isinstance(length, int) and length <= width:
            yield 0, Lanes(code, width, length)
            return
        is_even = isinstance(length, int) and length % width == 0
        # Without mask registers, masks cost a long loop more than a second copy of its body does.
        # With them, they still do if the body is a little arithmetic.
        steps = self.kernel.steps
        is_light = len(steps) <= LIGHT and all(s.function in CHEAP and not s.core for s in steps)
        is_peeled = likely_size(self.rows[-1:]) >= PEELED
        is_peeled = is_peeled and (is_light or not code.target.has("avx512f"))
        end = length
        if is_peeled and not is_even:
            end = length - (code.maximum(code.number(length - first), 0) & (width - 1))
        with code.range(end, first, width) as start:
            yield start, Lanes(code, width, width if is_even or is_peeled else length - start)
            if self.carries:
                with code.when((start & (PASSES * width - 1)).equals(0), is_rare=True):
                    for step, carry in self.carries.items():
                        carry[()] = carry[()] + self.totals[step][()]
                        self.totals[step][()] = self._identity(step)
        if end is not length:
            with code.when(end < length):
                yield end, Lanes(code, width, length - end)

    def _over(self, lengths: Sequence[Length], cost: int = 1) -> Iterator[list]:
        """Loop over some core axes, and yield their counters. The last ones may be unrolled."""
        split = len(lengths)
        while split and isinstance(n := lengths[split - 1], int) and cost * n <= UNROLLED:
            split, cost = split - 1, cost * n
        with self.code.nest(list(map(self.callee.length, lengths[:split]))) as rolled:
            for unrolled in product(*map(range, lengths[split:])):  # type: ignore[arg-type]
                yield [*rolled, *unrolled]

    def _identity(self, step: Step) -> Value:
        return self.code.number(identity_of(step.reduce or "", step.dtype), step.dtype)

    def _fill(self, rows: Rows, x: Value) -> None:
        for counters in self._over(rows.shape):
            rows[counters] = x

    def _clear(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self._fill(self.totals[step], self._identity(step))
            if step in self.carries:
                self._fill(self.carries[step], self._identity(step))

    def _flush(self, steps: Sequence[Step], outer: Counters) -> None:
        """Reduce the lanes' partial results into the targets."""
        for step in steps:
            name, (axes, lengths) = step.reduce or "", self._kept(step)
            target = self.callee.operand(step.target)
            for counters in self._over(lengths, cost=UNROLLED // 4):
                partial = self.totals[step][counters]
                partial = partial + self.carries[step][()] if step in self.carries else partial
                kept = dict(zip(axes, counters, strict=True))
                at = (*outer, *(kept.get(a, 0) for a in range(self.lane, len(step.shape))))
                total = functions.across(name, partial)
                if not step.is_fresh:
                    total = functions.apply(name, [target[at], total], step.dtype)
                target[at] = total

    def _pass(self, rows: Counters, lanes: Lanes) -> None:
        storage = self.storage
        storage.begin_pass(rows, lanes)
        for loop in self.kernel.loops:
            for step in loop:
                storage.prepare(step)
                if step.is_fresh and step not in self.totals:
                    self._fill(storage.scratch[step.target.tensor], self._identity(step))
            cost = sum(8 if _is_costly(step) else 1 for step in loop)
            for counters in self._over(loop[0].core, cost if self.is_hot else 4 * cost):
                for step in loop:
                    self._run(step, [*rows, *counters], lanes)
            for step in loop:
                storage.complete(step)
        for tensor in storage.unsaved:
            storage.save(tensor, self._over)

    def _run(self, step: Step, at: Counters, lanes: Lanes) -> None:
        x = self._compute(step, at, lanes).to(step.dtype)
        if step.function == "scatter":
            self.storage.scatter(step, at, x)
        elif step in self.totals:
            rows, key = self.totals[step], [at[axis] for axis in self._kept(step)[0]]
            old = rows[key]
            rows[key] = lanes.masked(functions.apply(step.reduce or "", [old, x], step.dtype), old)
        else:
            self.storage.write(step, at, x)

    def _compute(self, step: Step, at: Counters, lanes: Lanes) -> Value:
        if step.function == "iota":
            return lanes.indices + at[0]
        if step.function == "gather":
            return self.storage.gather(step, at)
        if step.function == "scatter":
            return self.storage.read(step, step.operands[0], at)
        operands = [self.storage.read(step, x, at) for x in step.operands]
        if step.function == "wrap":
            return self._wrapped(step, operands[0], operands[1], lanes)
        return functions.apply(step.function, operands, step.dtype, self.is_hot)

    def _wrapped(self, step: Step, index: Value, length: Value, lanes: Lanes) -> Value:
        """Return an index as counted from the start, and fail if it is out of range."""
        code, given = self.code, index.to("int64")
        wrapped = code.select(given < 0, given + length, given) if index.dtype[0] == "i" else given
        is_wrong = lanes.masked(wrapped.to("uint64") >= length.to("uint64"), False)
        with code.when(is_wrong.any(), is_rare=True):
            assert step.failure is not None
            culprit = functions.across("max", code.select(is_wrong, given, -(2**63)))
            self.callee.fail(step.failure, culprit, length)
        return wrapped


def _is_costly(step: Step) -> bool:
    return step.function in maths.FUNCTIONS or step.function in ("gather", "scatter", "wrap")
