"""Split a large kernel's rows into chunks, which threads can run at once.

Each chunk reduces into copies of its own, and those are then combined in order. So the result is
the same for any number of threads.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Position, Tensor, likely_size
from pytensor_bcast.compiler.ir.scalars import Length, as_scalar, identity_of, product
from pytensor_bcast.compiler.ir.statements import Kernel, Step
from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.callee import Callee, Caller, Memory
from pytensor_bcast.compiler.llvm.code import Code, Value
from pytensor_bcast.compiler.llvm.kernel import emit_kernel
from pytensor_bcast.compiler.llvm.workers import CHUNKS

#: From so many steps at single points on, a kernel takes much longer than waking a thread.
LARGE = 2**22
#: Scratch memory and rows of lanes are dealt out in multiples of this, a cache line at least.
_GRAIN = 64


def emit_in_chunks(caller: Caller, kernel: Kernel) -> bool:
    """Emit a kernel in chunks and return True, if it is large and its rows are independent."""
    work = sum(likely_size(step.shape) for step in kernel.steps)
    rows, lane = kernel.steps[0].rows[0], kernel.steps[0].lane
    grain = 1 if lane else _GRAIN
    if work < LARGE or likely_size([rows]) < CHUNKS * grain:
        return False
    if (shared := _shared_targets(kernel)) is None:
        return False
    chunk = _Chunk(caller, shared, rows, grain)
    for buffer, steps in shared.items():
        whole = Memory(chunk, _flat(buffer))
        with chunk.code.range(whole.shape[0]) as i:
            whole[i] = _neutral(steps[0])
    emit_kernel(chunk, kernel, chunk.bounds)
    chunk.run(rows >= LARGE * likely_size([rows]) // work)
    for buffer, steps in shared.items():
        _combine(Callee(caller), buffer, steps, chunk.copies[buffer])
    return True


def _shared_targets(kernel: Kernel) -> dict[Buffer, list[Step]] | None:
    """Return the buffers that all chunks reduce into, or None if chunks would get in the way."""
    accesses: dict[Buffer, list[tuple[Step, Array]]] = defaultdict(list)
    for step in kernel.steps:
        for x in step.arrays():
            accesses[x.tensor.buffer].append((step, x))
    shared = {}
    for buffer in dict.fromkeys(x.tensor.buffer for x in kernel.targets):
        steps, arrays = map(list, zip(*accesses[buffer], strict=True))
        if len(places := {(x.tensor, _row_position(x)) for x in arrays}) == 1 and places.pop()[1]:
            continue
        if any(x is not s.target or s.reduce != steps[0].reduce for s, x in accesses[buffer]):
            return None
        if steps[0].reduce is None or buffer.shape is None or any(s.is_fresh for s in steps[1:]):
            return None
        if 4 * CHUNKS * likely_size(buffer.shape) > likely_size(steps[0].shape):
            return None
        shared[buffer] = steps
    return shared


def _row_position(x: Array) -> tuple[int, Position] | None:
    """Return an axis of an array's tensor that the row alone indexes, and that index."""
    for axis, position in enumerate(x.positions):
        if position.terms in (((0, 1),), ((0, -1),)):
            return axis, position
    return None


def _flat(buffer: Buffer) -> Array:
    return Tensor(buffer.dtype, (product(buffer.shape or ()),), buffer, (1,)).whole()


def _neutral(step: Step) -> object:
    is_float_sum = step.reduce == "add" and step.dtype[0] == "f"
    return -0.0 if is_float_sum else identity_of(step.reduce or "", step.dtype)


def _padded(shape: Sequence[Length]) -> Length:
    return (product(shape) + _GRAIN - 1) // _GRAIN * _GRAIN


def _combine(callee: Callee, buffer: Buffer, steps: Sequence[Step], copies: Value) -> None:
    whole, name, dtype = Memory(callee, _flat(buffer)), steps[0].reduce or "", buffer.dtype
    start, stride = callee.passed(object(), copies), callee.length(_padded(buffer.shape or ()))
    with callee.code.range(whole.shape[0]) as i:
        parts = [start.moved(i + chunk * stride, dtype).load(dtype) for chunk in range(CHUNKS)]
        parts += [] if steps[0].is_fresh else [whole[i]]
        whole[i] = reduce(lambda *pair: functions.apply(name, pair, dtype), parts)
    callee.finish()


class _Chunk(Callee):
    """A kernel that runs one chunk of its rows, in scratch memory of its own."""

    def __init__(
        self, caller: Caller, shared: dict[Buffer, list[Step]], rows: Length, grain: int
    ) -> None:
        super().__init__(caller)
        self._index = self.code.parameter()
        #: For each shared buffer, the caller's pointer to the copies of all chunks.
        self.copies: dict[Buffer, Value] = {}
        self._own: dict[Buffer, Value] = {}
        with self.code.hoisting():
            size = self.length((rows + CHUNKS * grain - 1) // (CHUNKS * grain) * grain)
            first = self.code.number(self._index * size)
            self.bounds = first, self.code.minimum(first + size, self.length(rows))
        for buffer in shared:
            self.copies[buffer], self._own[buffer] = self._dealt(buffer.dtype, buffer.shape or ())

    def _dealt(self, dtype: str, shape: Sequence[Length]) -> tuple[Value, Value]:
        stride = _padded(shape)
        start = super().scratch(dtype, [CHUNKS, stride])
        whole = self.arguments[-1]
        with self.code.hoisting():
            return whole, start.moved(self._index * self.length(stride), dtype)

    def scratch(self, dtype: str, shape: Sequence[Length]) -> Value:
        return self._dealt(dtype, shape)[1]

    def pointer(self, x: Array) -> Value:
        if (own := self._own.get(x.tensor.buffer)) is None:
            return super().pointer(x)
        with self.code.hoisting():
            return own.moved(self.length(x.offset), x.dtype)

    def run(self, is_large: object) -> None:
        """Define the function, and call it for every chunk."""
        from pytensor_bcast.compiler.runtime.threads import run_chunks_address

        main, module = self.caller.code, self.code.module
        self.code.emit("ret i64 0")
        task, words = Code(module), main.stack("int64", len(self.arguments))
        given, args = task.parameter("pointer"), [task.parameter()]
        for position, argument in enumerate(self.arguments):
            words.moved(position).store(argument)
            args.append(given.moved(position).load(argument.dtype))
        task.emit(f"ret {task.call(module.define(self.code, 'i64'), args, 'int64')}")
        args = [main.function(module.define(task, "i64")), words]
        args.append(self.caller.scalar(as_scalar(is_large, "int64")))
        run_chunks = module.external("run_chunks", run_chunks_address)
        self.caller.propagate(main.call(run_chunks, args, "int64"))
