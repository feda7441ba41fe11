"""Where a kernel keeps each tensor during a pass: in registers, in scratch rows, or in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pytensor_bcast.compiler.ir.arrays import Array, Operand, Tensor, static_size
from pytensor_bcast.compiler.ir.scalars import Length
from pytensor_bcast.compiler.ir.statements import Kernel, Step
from pytensor_bcast.compiler.llvm import functions, transposition
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Value, Variable
from pytensor_bcast.compiler.llvm.lanes import Lanes, Offsets
from pytensor_bcast.compiler.llvm.lookups import LaneTables, ScalarOffsets

#: The counter of each axis of a step: an `int` or a `Value`. On the lanes' axis, the first lane's.
Counters = Sequence[Any]

#: The bytes of scratch that may lie on the stack, which is small in a sampler's threads.
STACK = 64 * 1024


class Rows:
    """Scratch memory with one vector for each element of a short row."""

    def __init__(
        self, callee: Callee, dtype: str, shape: Sequence[Length], width: int, on_stack: bool
    ) -> None:
        self.callee, self.dtype, self.shape, self.width = callee, dtype, shape, width
        self._variable = Variable(callee.code, dtype, width) if static_size(shape) == 1 else None
        if self._variable is None:
            self.pointer = (
                callee.code.stack(dtype, (static_size(shape) or 0) * width)
                if on_stack
                else callee.scratch(dtype, [*shape, width])
            )

    def _place(self, indices: Counters) -> Value:
        flat = 0
        for index, length in zip(indices, self.shape, strict=True):
            flat = flat * self.callee.length(length) + index
        return self.pointer.moved(flat * self.width, self.dtype)

    def __getitem__(self, indices: Counters) -> Value:
        if self._variable is not None:
            return self._variable.value
        return self._place(indices).load(self.dtype, self.width)

    def __setitem__(self, indices: Counters, x: Value) -> None:
        if self._variable is not None:
            self._variable.value = x
        else:
            self._place(indices).store(x.to(self.dtype).splat(self.width))


class Storage:
    """Reads the operands of a kernel's steps, and writes their targets."""

    lanes: Lanes

    def __init__(self, callee: Callee, kernel: Kernel, width: int) -> None:
        self.callee, self.code, self.kernel, self.width = callee, callee.code, kernel, width
        self.lane = kernel.steps[0].lane
        self._room = STACK
        self._written = {step.target.tensor.buffer for step in kernel.steps}
        #: The rows of the local tensors that registers cannot hold.
        self.scratch = {
            tensor: self.rows(tensor.dtype, [tensor.shape[axis] for axis in self._row(tensor)])
            for tensor in self._needing_rows()
        }
        #: Those of them that go to memory at the end of each pass.
        self.unsaved = [tensor for tensor in self.scratch if tensor in kernel.stored]
        self._rows: Counters = ()
        #: The transposed rows of arrays in memory, and the core axes that index them.
        self._staged: dict[Any, Rows] = {}
        self._scalars = ScalarOffsets(callee, kernel)
        adds = (s for s in kernel.steps if self._adds_by_lane(s) and not self._staging(s, s.target))
        self.tables = LaneTables(callee, list(adds), width)

    def rows(self, dtype: str, shape: Sequence[Length]) -> Rows:
        count = static_size(shape)
        size = STACK + 1 if count is None else count * self.width * ITEMSIZE[dtype]
        on_stack = size <= self._room
        self._room -= size * on_stack
        return Rows(self.callee, dtype, shape, self.width, on_stack)

    def _row(self, tensor: Tensor) -> list[int]:
        """Return the axes of a local tensor that make up a row."""
        axes = self.kernel.local[tensor]
        return [axis for axis, n in enumerate(tensor.shape) if axis not in axes and n != 1]

    def _needing_rows(self) -> dict[Tensor, None]:
        """Return the local tensors that are used beyond the iteration that computes an element."""
        sources: dict[Tensor, tuple[Step, list[Step]]] = {}
        found: dict[Tensor, None] = {}
        for loop in self.kernel.loops:
            for step in loop:
                for x in step.operands:
                    if isinstance(x, Array) and x.tensor in sources:
                        source, own = sources[x.tensor]
                        is_same = x.positions == source.target.positions
                        if not is_same or (source.core and own is not loop):
                            found[x.tensor] = None
                if (tensor := step.target.tensor) in self.kernel.local:
                    is_turned = tensor in self.kernel.stored and self._run_of(step, step.target)
                    if step.reduce or tensor in sources or is_turned:
                        found[tensor] = None
                    sources[tensor] = step, loop
        return found

    def _run_of(self, step: Step, x: Array) -> list[int]:
        """Return the core axes of an array if they make one short run that lanes lie across."""
        strides = x.strides
        axes = [axis for axis in sorted(x.used_axes) if axis > self.lane]
        is_moved = step.function in ("gather", "scatter") and x is self._table(step)
        if not is_moved and strides[self.lane] in (0, 1):
            return []
        return _as_run({axis: (x.shape[axis], strides[axis]) for axis in axes})

    def _table(self, step: Step) -> Any:
        return step.target if step.function == "scatter" else step.operands[0]

    def _is_looked_up(self, step: Step) -> bool:
        """Whether a step's lanes are told apart in its table by nothing but their offsets."""
        if step.function not in ("gather", "scatter") or not isinstance(step.operands[1], Array):
            return False
        return self.lane in step.operands[1].used_axes and self._table(step).strides[self.lane] == 0

    def _adds_by_lane(self, step: Step) -> bool:
        return step.reduce == "add" and self._is_looked_up(step)

    def _scalar_offsets(self, step: Step) -> Offsets | None:
        """Return the offsets of a gather or of a scatter that adds, if no vector is needed."""
        if step.function != "gather" and step.reduce != "add":
            return None
        if not (self._is_looked_up(step) and self._scalars.covers(step.operands[1])):
            return None
        each = self._scalars.locate(step.operands[1], self._rows, self.lanes)
        return lambda lane: each(lane).to("int64")

    def begin_pass(self, rows: Counters, lanes: Lanes) -> None:
        self._rows, self.lanes, self._staged = rows, lanes, {}

    def _staging(self, step: Step, x: Operand) -> tuple[Any, list[int]] | None:
        """Return the key of an array's transposed rows and their axes, if it is to have any."""
        if not isinstance(x, Array) or not step.core or x.tensor in self.kernel.local:
            return None
        moved: Any = None
        if step.function in ("gather", "scatter") and x is self._table(step):
            moved = step.operands[1]
            if not isinstance(moved, Array) or max(moved.used_axes) != self.lane:
                return None
            if step.function == "scatter":
                is_ordered = step.reduce != "add" or step.dtype == "bool"
                is_full = len(axes := self._run_of(step, x)) == len(step.core)
                return (step, axes) if is_full and not is_ordered else None
        if x.tensor.buffer in self._written or not (axes := self._run_of(step, x)):
            return None
        start = x.tensor.buffer, x.offset, x.strides[: self.lane + 1]
        return (start, tuple(x.shape[axis] for axis in axes), moved and step), axes

    def _offsets(self, step: Step, x: Array) -> tuple[Value, Value | Offsets]:
        """Return the address of this pass's first row, and the offset of each lane's from it."""
        memory = Memory(self.callee, x)
        offsets = self.code.number(self.lanes.indices * memory.strides[self.lane])
        if step.function in ("gather", "scatter") and x is self._table(step):
            if (scalars := self._scalar_offsets(step)) is not None:
                return memory.address(*self._rows), scalars
            at = [*self._rows, *[0] * len(step.core)]
            offsets = offsets + self.read(step, step.operands[1], at).to("int64")
        return memory.address(*self._rows), offsets

    def prepare(self, step: Step) -> None:
        """Before a step's core loop, transpose the rows that it reads."""
        self._scalar_offsets(step)  # Once, and not in every iteration.
        for x in (*step.operands, *step.targets[: step.function == "scatter"]):
            if (staging := self._staging(step, x)) is None or staging[0] in self._staged:
                continue
            assert isinstance(x, Array)
            key, axes = staging
            rows = self._staged[key] = self.rows(x.dtype, [x.shape[axis] for axis in axes])
            if x is not step.target:
                columns = static_size(rows.shape) or 0
                where = self._offsets(step, x)
                transposition.load_rows(self.lanes, *where, columns, rows.pointer, x.dtype)

    def complete(self, step: Step) -> None:
        """After a step's core loop, add the rows that it scatters."""
        if (rows := self._staged.get(step)) is not None:
            where, columns = self._offsets(step, step.target), static_size(rows.shape) or 0
            transposition.store_rows(
                self.lanes, *where, columns, rows.pointer, rows.dtype, step.reduce
            )

    def _indices(self, x: Array, at: Counters) -> list[Any]:
        """Return the position of an element in the row of a local tensor."""
        length = self.callee.length
        return [
            sum((at[axis] * length(step) for axis, step in terms), length(offset))
            for offset, terms in map(x.positions.__getitem__, self._row(x.tensor))
        ]

    def _key(self, x: Array, at: Counters) -> Any:
        counters = (getattr(at[axis], "name", at[axis]) for axis in sorted(x.used_axes))
        return x.tensor, x.positions, *counters

    def read(self, step: Step, x: Operand, at: Counters) -> Value:
        """Return an operand's lanes, or a scalar if they are all the same."""
        if not isinstance(x, Array):
            return self.callee.scalar(x)
        if x.tensor in self.scratch:
            return self.scratch[x.tensor][self._indices(x, at)]
        if (found := self.code.known.get(key := self._key(x, at))) is not None:
            return found
        if (staging := self._staging(step, x)) is not None:
            return self._staged[staging[0]][[at[axis] for axis in staging[1]]]
        found = self._load(x, Memory(self.callee, x).address(*at))
        if x.tensor.buffer not in self._written:
            self.code.known[key] = found
        return found

    def _load(self, x: Array, pointer: Value) -> Value:
        stride = x.strides[self.lane]
        if stride == 0:
            return pointer.load(x.dtype)
        result = Variable(self.code, x.dtype, self.width)
        for is_dense in self._layouts(stride):
            if is_dense:
                result.value = self.lanes.load(pointer, x.dtype)
            else:
                offsets = self.lanes.indices * self.callee.length(stride)
                result.value = self.lanes.gather(pointer, self.lanes.offsets(offsets), x.dtype)
        return result.value

    def _layouts(self, stride: Length) -> Iterator[bool]:
        """Yield whether lanes lie side by side: once if that is known, and else in two branches."""
        if isinstance(stride, int):
            return iter([stride == 1])
        return self.code.branches(self.callee.length(stride).equals(1))

    def _store(self, x: Array, pointer: Value, value: Value, reduce: str | None) -> None:
        lanes, stride = self.lanes, x.strides[self.lane]
        for is_dense in self._layouts(stride):
            if not is_dense:
                offsets = self.code.number(lanes.indices * self.callee.length(stride))
                lanes.scatter(pointer, offsets, value, reduce)
            elif reduce is None:
                lanes.store(pointer, value)
            else:
                old = lanes.load(pointer, x.dtype)
                lanes.store(pointer, functions.apply(reduce, [old, value], x.dtype))

    def write(self, step: Step, at: Counters, x: Value) -> None:
        target, tensor = step.target, step.target.tensor
        if tensor in self.scratch:
            rows, indices = self.scratch[tensor], self._indices(target, at)
            if step.reduce:
                x = functions.apply(step.reduce, [rows[indices], x], step.dtype)
            rows[indices] = x
            return
        if tensor in self.kernel.local:
            self.code.known[self._key(target, at)] = x
        if tensor in self.kernel.stored:
            self._store(target, Memory(self.callee, target).address(*at), x, step.reduce)

    def gather(self, step: Step, at: Counters) -> Value:
        table: Any = step.operands[0]
        if (staging := self._staging(step, table)) is not None:
            return self._staged[staging[0]][[at[axis] for axis in staging[1]]]
        pointer, offsets = self._located(step, table, at)
        if offsets is None:
            return self._load(table, pointer)
        scalars = self._scalar_offsets(step) or self.lanes.offsets(offsets)
        return self.lanes.gather(pointer, scalars, table.dtype)

    def scatter(self, step: Step, at: Counters, x: Value) -> None:
        if (staging := self._staging(step, step.target)) is not None:
            self._staged[step][[at[axis] for axis in staging[1]]] = self.lanes.neutral(x)
            return
        pointer, offsets = self._located(step, step.target, at)
        if offsets is None:
            self._store(step.target, pointer, x, step.reduce)
        elif not self._adds_by_lane(step):
            self.lanes.scatter(pointer, offsets, x, step.reduce)
        else:
            scalars = self._scalar_offsets(step) or self.lanes.offsets(offsets)
            copies = self.tables.address(Memory(self.callee, step.target), at)
            pointer, count = (pointer, 1) if copies is None else (copies, self.tables.count)
            moved = (scalars(lane) * count + lane % count for lane in range(self.width))
            self.lanes.add((pointer.moved(n, x.dtype) for n in moved), x)

    def _located(self, step: Step, table: Array, at: Counters) -> tuple[Value, Value | None]:
        """Return an address in a table, and each lane's offset unless they are all moved alike."""
        memory = Memory(self.callee, table)
        pointer, moved = memory.address(*at), self.read(step, step.operands[1], at).to("int64")
        if moved.width == 1:
            return pointer.moved(moved, table.dtype), None
        return pointer, moved + self.lanes.indices * memory.strides[self.lane]

    def save(self, tensor: Tensor, over: Callable[..., Iterator[Counters]]) -> None:
        """Copy this pass's rows of a local tensor from scratch to memory."""
        rows, row = self.scratch[tensor], self._row(tensor)
        whole = tensor.whole().transposed([*self.kernel.local[tensor], *row])
        memory = Memory(self.callee, whole)
        run = _as_run({i: (tensor.shape[a], tensor.strides[a]) for i, a in enumerate(row)})
        if run and run == sorted(run):
            offsets = self.lanes.indices * memory.strides[self.lane]
            pointer, columns = memory.address(*self._rows), static_size(rows.shape) or 0
            transposition.store_rows(
                self.lanes, pointer, offsets, columns, rows.pointer, tensor.dtype
            )
            return
        for counters in over(rows.shape, 4):
            self._store(whole, memory.address(*self._rows, *counters), rows[counters], None)


def _as_run(axes: dict[int, tuple[Length, Length]]) -> list[int]:
    """Order axes by their strides, the largest first, if they are static and leave no gaps."""
    run: list[int] = []
    size = 1
    while len(run) < len(axes):
        fitting = (a for a, (n, stride) in axes.items() if stride == size and isinstance(n, int))
        if (axis := next((a for a in fitting if a not in run), None)) is None:
            return []
        run.insert(0, axis)
        size *= axes[axis][0]
    return run
