"""Emit a program's main function, which computes scalars, and calls kernels and routines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import singledispatchmethod
from typing import Any

import numpy as np

from pytensor_bcast.compiler.ir import statements as ir
from pytensor_bcast.compiler.ir.arrays import Array, Buffer, static_size
from pytensor_bcast.compiler.ir.scalars import Length, Scalar, as_scalar
from pytensor_bcast.compiler.ir.statements import MISFIT, Failure
from pytensor_bcast.compiler.llvm import abi, functions
from pytensor_bcast.compiler.llvm.callee import Callee, is_inline
from pytensor_bcast.compiler.llvm.chunks import emit_in_chunks
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Code, Module, Target, Value, Variable
from pytensor_bcast.compiler.llvm.kernel import emit_kernel
from pytensor_bcast.compiler.passes.hoisting import invariants
from pytensor_bcast.compiler.passes.memory import plan_memory

_NO_MEMORY = Failure(MemoryError, "There is not enough memory for an array.")


@dataclass
class Emitted:
    """A module that exports "run", and what running it takes. See `abi`."""

    module: Module
    #: Each is a NumPy scalar, an array or a runner whose address is meant, or an `Object`.
    literals: list[Any] = field(default_factory=list)
    #: By status. None stands for success, and for the exception of a foreign node.
    failures: list[Failure | None] = field(default_factory=lambda: [None, MISFIT, _NO_MEMORY, None])
    slots: int = 0


@dataclass(frozen=True, eq=False)
class Object:
    value: object


def emit_program(program: ir.Program, target: Target) -> Emitted:
    return _Main(program, target).emitted


class _Main:
    def __init__(self, program: ir.Program, target: Target) -> None:
        self.plan = plan_memory(program.body)
        self.emitted = Emitted(Module(target), slots=self.plan.count)
        code = self.code = Code(self.emitted.module)
        self.workspace, self.literals, inputs, self.call = (
            code.parameter("pointer") for _ in range(4)
        )
        self.numbers = self.call.moved(abi.NUMBERS)
        #: The number of loops around the statement that is being emitted.
        self._depth = 0
        self._positions: dict[object, int] = {}
        self._pointers: dict[object, Variable] = {}
        for position, argument in enumerate(program.arguments):
            self._read_argument(inputs.moved(3 * position), argument)
        self._block(program.body)
        for position, output in enumerate(program.outputs):
            if isinstance(output, Scalar):
                self._new_output(position, self.scalar(output))
        code.emit("ret i64 0")
        code.module.define(code, "i64", "run")

    def _read_argument(self, fields: Value, argument: ir.Argument) -> None:
        known = self.code.known
        if isinstance(argument.value, Scalar):
            known[argument.value] = fields.load("pointer")
        elif argument.value is not None:
            self._place(argument.value.tensor.buffer).value = fields.load("pointer")
        for position, symbols in enumerate([argument.shape, argument.strides], 1):
            numbers = fields.moved(position).load("pointer") if symbols else fields
            known.update({symbol: numbers.moved(i).load() for i, symbol in enumerate(symbols)})

    def _literal(self, key: object, item: object, dtype: str) -> Value:
        if key not in self._positions:
            self._positions[key] = len(self.emitted.literals)
            self.emitted.literals.append(item)
        return self.literals.moved(self._positions[key]).load(dtype)

    def scalar(self, x: Length) -> Value:
        """Return a scalar, computing those of its parts that have not been on this path."""
        known, stack = self.code.known, [x := as_scalar(x)]
        while stack:
            if (top := stack[-1]) in known:
                stack.pop()
            elif waiting := [each for each in top.operands if each not in known]:
                stack += reversed(waiting)
            else:
                known[top] = self._computed(top, [known[each] for each in top.operands])
        return known[x]

    def _computed(self, x: Scalar, operands: Sequence[Value]) -> Value:
        if is_inline(x):
            return self.code.number(x.value, x.dtype)
        if x.function == "constant":
            return self._literal(x, x.value, x.dtype)
        if x.function == "object":
            return self._literal(x, Object(x.value), "pointer")
        if x.function == "load":
            return self._start(x.value).moved(operands[0], x.dtype).load(x.dtype)
        return functions.apply(x.function, operands, x.dtype)

    def _place(self, buffer: Buffer) -> Variable:
        while buffer.merged is not None:
            buffer = buffer.merged
        if buffer not in self._pointers:
            self._pointers[buffer] = Variable(self.code, "pointer")
        return self._pointers[buffer]

    def _start(self, buffer: Buffer) -> Value:
        if buffer.data is not None:
            return self._literal(buffer, buffer.data, "pointer")
        return self._place(buffer).value

    def pointer(self, x: Array) -> Value:
        key = x.tensor.buffer, (offset := x.offset)
        if key not in self.code.known:
            count = 0 if offset == 0 else self.scalar(offset)
            self.code.known[key] = self._start(x.tensor.buffer).moved(count, x.dtype)
        return self.code.known[key]

    def status_of(self, failure: Failure) -> int:
        if failure is MISFIT:
            return abi.MISFIT_STATUS
        self.emitted.failures.append(failure)
        return len(self.emitted.failures) - 1

    def propagate(self, status: Value) -> None:
        with self.code.when(status.differs(0), is_rare=True):
            self.code.leave(status)

    def _unless_null(self, pointer: Value) -> Value:
        with self.code.when(pointer.equals(0), is_rare=True):
            self.code.leave(abi.NO_MEMORY_STATUS)
        return pointer

    def _slot(self, index: int) -> Value:
        return self.workspace.moved(abi.SLOTS + 2 * index)

    def _reserved(self, slot: int, dtype: str, shape: Sequence[Length]) -> Value:
        code = self.code
        if (count := static_size(shape)) is not None:
            size = self.scalar(min(count * ITEMSIZE[dtype], 2**62))
        else:  # Doubles count exactly as far as any memory reaches, and do not wrap beyond.
            exact = as_scalar(ITEMSIZE[dtype], "float64")
            for length in shape:
                exact = exact * as_scalar(length, "float64")
            size = code.minimum(self.scalar(exact), 2.0**62).to("int64")
        fields = self._slot(slot)

        def grown() -> Value:
            reserve = self.workspace.moved(abi.RESERVE).load("pointer")
            return self._unless_null(code.call(reserve, [fields, size], "pointer"))

        if not self._depth:
            return grown()
        memory = code.variable(fields.load("pointer"))
        with code.when(size >= fields.moved(1).load(), is_rare=True):
            memory.value = grown()
        return memory.value

    def scratch(self, index: int, dtype: str, shape: Sequence[Length]) -> Value:
        self.emitted.slots = max(self.emitted.slots, self.plan.count + index + 1)
        return self._reserved(self.plan.count + index, dtype, shape)

    def _words(self, items: Sequence[Value], spare: int = 0) -> Value:
        words = self.code.stack("int64", len(items) + spare + 1)
        for i, item in enumerate(items):
            words.moved(i).store(item)
        return words

    def _new_output(self, position: int, argument: Value) -> Value:
        new_output = self.call.moved(abi.NEW_OUTPUT).load("pointer")
        args = [self.call, position, argument]
        return self._unless_null(self.code.call(new_output, args, "pointer"))

    def _allocate(self, buffer: Buffer) -> None:
        assert buffer.shape is not None
        if buffer.output is not None:
            position, shape = buffer.output
            pointer = self._new_output(position, self._words(list(map(self.scalar, shape))))
        elif buffer in self.plan.slots:
            pointer = self._reserved(self.plan.slots[buffer], buffer.dtype, buffer.shape)
        else:  # Sizes are rounded up, so that the code depends less on them.
            count = static_size(buffer.shape) or 1
            pointer = self.code.stack(buffer.dtype, 1 << (count - 1).bit_length())
        self._place(buffer).value = pointer

    def _block(self, block: ir.Block) -> list[Value]:
        """Emit a block, and return the scalars that it gives."""
        for statement in block.statements:
            for buffer in self.plan.allocated.get(statement, ()):
                self._allocate(buffer)
            self._statement(statement)
        return [self.scalar(x) for x in block.statements[-1].operands if isinstance(x, Scalar)]

    @singledispatchmethod
    def _statement(self, statement: ir.Statement) -> None:
        raise NotImplementedError(type(statement))

    @_statement.register
    def _pin(self, pin: ir.Pin) -> None:
        for x in pin.scalars():
            self.scalar(x)

    @_statement.register
    def _store(self, store: ir.Store) -> None:
        for x, target in zip(store.operands, store.targets, strict=True):
            assert isinstance(x, Scalar)
            self.pointer(target).store(self.scalar(x))

    @_statement.register
    def _check(self, check: ir.Check) -> None:
        condition, *numbers = check.scalars()
        with self.code.when(~self.scalar(condition), is_rare=True):
            for i, number in enumerate(numbers):
                self.numbers.moved(i).store(self.scalar(number).to("int64"))
            self.code.leave(self.status_of(check.failure))

    @_statement.register
    def _kernel(self, kernel: ir.Kernel) -> None:
        if not emit_in_chunks(self, kernel):
            emit_kernel(callee := Callee(self), kernel)
            callee.finish()

    @_statement.register
    def _call(self, call: ir.Call) -> None:
        callee = Callee(self, call.node)
        call.routine(callee, *map(callee.operand, (*call.operands, *call.targets)))
        callee.finish()

    @_statement.register
    def _foreign(self, foreign: ir.Foreign) -> None:
        """Call ``cell[0](workspace, words, cell)``, which returns 0 or a status.

        There are words for each operand and then for each result: an object, or the address and
        the shape of an array. An array that is a result starts with the address of its slot.
        """
        items = []
        for x in foreign.operands:
            is_array = isinstance(x, Array)
            items += [self.pointer(x), *map(self.scalar, x.shape)] if is_array else [self.scalar(x)]  # type: ignore[arg-type, union-attr]
        sizes = [1 + getattr(x, "ndim", 0) for x in foreign.results]
        words = self._words(items, sum(sizes))
        places = [words.moved(int(start)) for start in np.cumsum([len(items), *sizes])]
        for x, place in zip(foreign.results, places, strict=False):
            if isinstance(x, Array):
                place.store(self._slot(self.plan.slots[x.tensor.buffer]))
        cell = self._literal(foreign.runner, foreign.runner, "pointer")
        self.propagate(self.code.call(cell.load("pointer"), [self.workspace, words, cell], "int64"))
        for x, place in zip(foreign.results, places, strict=False):
            if isinstance(x, Scalar):
                self.code.known[x] = place.load("pointer")
                continue
            self._place(x.tensor.buffer).value = place.load("pointer")
            for axis, length in enumerate(x.shape, 1):
                if isinstance(length, Scalar):
                    self.code.known[length] = place.moved(axis).load()

    @_statement.register
    def _if(self, statement: ir.If) -> None:
        results = [Variable(self.code, x.dtype) for x in statement.symbols]
        for is_true in self.code.branches(self.scalar(next(statement.scalars()))):
            for result, x in zip(results, self._block(statement.blocks[not is_true]), strict=True):
                result.value = x
        self._define(statement.symbols, results)

    @_statement.register
    def _loop(self, loop: ir.Loop) -> None:
        code = self.code
        count, *starts = map(self.scalar, loop.scalars())
        for x in invariants(loop):
            self.scalar(x)
        self._depth += 1
        counter, *carried = variables = list(map(code.variable, [0, *starts]))
        with code.loop() as break_if:
            self._define([loop.counter, *loop.carried], variables)
            break_if(code.known[loop.counter] >= count)
            stop, *following = self._block(loop.blocks[0])
            counter.value = code.known[loop.counter] + 1
            for variable, value in zip(carried, following, strict=True):
                variable.value = value
            break_if(stop)
        self._depth -= 1
        self._define(loop.symbols, variables)

    def _define(self, symbols: Sequence[Scalar], variables: Sequence[Variable]) -> None:
        for symbol, variable in zip(symbols, variables, strict=True):
            self.code.known[symbol] = variable.value
