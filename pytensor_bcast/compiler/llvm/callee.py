"""Functions that the main function calls, with the parameters that they turn out to need."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

from pytensor.graph.basic import Apply

from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.ir.scalars import Length, Scalar, is_constant
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.llvm.code import Code, Value

#: Integers up to this are written into code. Larger ones are mostly the lengths of data.
LARGEST_INLINE = 32
#: So are these floats. Others are mostly priors and statistics of data.
_INLINE_FLOATS = (0, 0.5, 1, 2, float("inf"))


def is_inline(x: Scalar) -> bool:
    """Whether a scalar is written into code. Other constants are loaded, so code is reused."""
    if not is_constant(x):
        return False
    size = abs(x.value.item())
    return size in _INLINE_FLOATS if x.dtype[0] == "f" else size <= LARGEST_INLINE


class Caller(Protocol):
    """What a callee needs of the main function."""

    code: Code
    #: Where a failure leaves its numbers.
    numbers: Value

    def scalar(self, x: Length) -> Value: ...
    def pointer(self, x: Array) -> Value: ...
    def scratch(self, index: int, dtype: str, shape: Sequence[Length]) -> Value: ...
    def status_of(self, failure: Failure) -> int: ...
    def propagate(self, status: Value) -> None: ...


class Callee:
    """One kernel or routine. Those whose code is the same are compiled once."""

    def __init__(self, caller: Caller, node: Apply | None = None) -> None:
        self.code = Code(caller.code.module)
        self.caller, self._node = caller, node
        self._parameters: dict[object, Value] = {}
        self.arguments: list[Value] = []
        self._scratches = 0
        self._may_fail = False

    def passed(self, key: object, argument: Value) -> Value:
        """Return the parameter that receives one of the caller's values."""
        if key not in self._parameters:
            self._parameters[key] = self.code.parameter(argument.dtype)
            self.arguments.append(argument)
        return self._parameters[key]

    def scalar(self, x: Scalar) -> Value:
        if is_inline(x):
            return self.code.number(x.value, x.dtype)
        return self.passed(x, self.caller.scalar(x))

    def length(self, n: Length) -> Any:
        """Return an integer: an `int` if it is small and static, and else a `Value`."""
        if isinstance(n, int) and abs(n) <= LARGEST_INLINE:
            return n
        return self.passed(n, self.caller.scalar(n))

    def pointer(self, x: Array) -> Value:
        """Return the address of an array's first element."""
        return self.passed((x.tensor.buffer, x.offset), self.caller.pointer(x))

    def operand(self, x: Operand) -> Any:
        return Memory(self, x) if isinstance(x, Array) else self.scalar(x)

    def scratch(self, dtype: str, shape: Sequence[Length]) -> Value:
        """Return room in the workspace, for the time of this call."""
        self._scratches += 1
        return self.passed(object(), self.caller.scratch(self._scratches - 1, dtype, shape))

    def fail_if(self, condition: Value, failure: Failure, *numbers: Any) -> None:
        """Return an error if a condition holds."""
        with self.code.when(condition, is_rare=True):
            self.fail(failure, *numbers)

    def fail(self, failure: Failure, *numbers: Any) -> None:
        self._may_fail = True
        status = self.caller.status_of(failure._replace(node=failure.node or self._node))
        place = self.passed("numbers", self.caller.numbers)
        for i, number in enumerate(numbers):
            place.moved(i).store(self.code.number(number).to("int64"))
        self.code.leave(self.passed(object(), self.caller.code.number(status)))

    def finish(self) -> None:
        """Define the function, and call it."""
        caller = self.caller
        self.code.emit("ret i64 0" if self._may_fail else "ret void")
        name = self.code.module.define(self.code, "i64" if self._may_fail else "void")
        if self._may_fail:
            caller.propagate(caller.code.call(name, self.arguments, "int64"))
        else:
            caller.code.call_void(name, self.arguments)


class Memory:
    """An array as a callee sees it. ``x[i, j]`` loads and stores, with no check of the indices."""

    def __init__(self, callee: Callee, array: Array) -> None:
        self._callee = callee
        #: The view in the IR, which says what is known at compile time.
        self.array, self.dtype = array, array.dtype

    @cached_property
    def pointer(self) -> Value:
        return self._callee.pointer(self.array)

    @cached_property
    def shape(self) -> list[Any]:
        return list(map(self._callee.length, self.array.shape))

    @cached_property
    def strides(self) -> list[Any]:
        """In elements."""
        return list(map(self._callee.length, self.array.strides))

    def address(self, *indices: Any) -> Value:
        """Return the address of an element. Missing indices are 0."""
        offset = sum(i * stride for i, stride in zip(indices, self.strides, strict=False))
        return self.pointer.moved(offset, self.dtype)

    def __getitem__(self, key: Any) -> Value:
        return self.address(*key if isinstance(key, tuple) else [key]).load(self.dtype)

    def __setitem__(self, key: Any, x: Any) -> None:
        x = self._callee.code.number(x, self.dtype).to(self.dtype)
        self.address(*key if isinstance(key, tuple) else [key]).store(x)
