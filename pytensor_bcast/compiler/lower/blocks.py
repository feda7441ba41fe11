"""Add statements to blocks: their dependencies, checks, and what the checks prove of lengths."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from pytensor.graph.basic import Apply

from pytensor_bcast.compiler.ir.arrays import Array, Operand, along
from pytensor_bcast.compiler.ir.scalars import (
    Length,
    Scalar,
    as_scalar,
    equal,
    hint_of,
    is_constant,
    substituted,
    symbol,
    unwrapped,
)
from pytensor_bcast.compiler.ir.statements import (
    MISFIT,
    Block,
    Check,
    Failure,
    If,
    Loop,
    Pin,
    Statement,
    Step,
    lies_in,
)
from pytensor_bcast.ops.lengths import BroadcastError

S = TypeVar("S", bound=Statement)

UNEQUAL = "Two axes that must be equally long have the lengths {} and {}."


class Unreachable(Exception):
    """A check always fails, so the rest of its node needs no code."""


class Blocks:
    def __init__(self, speculates: bool) -> None:
        self.speculates = speculates
        self.body = self.block = Block()
        #: The node that is being lowered, which failures are blamed on.
        self.node: Apply | None = None
        #: The checks that need nothing but the inputs. They run first, so an error loses nothing.
        self.prologue: list[Check] = []
        #: For a length, a simpler one that checks have shown it to equal.
        self.known: dict[Scalar, Length] = {}
        #: The lengths of the inputs.
        self.lengths: set[Length] = set()
        #: What has been built or checked on every path to this point.
        self.memo: ChainMap[Any, Any] = ChainMap()
        #: The last statement that later accesses to memory rely on, and the last with an effect.
        self.guard: Statement | None = None
        self._effect: Statement | None = None
        #: For each nested block, the block around it and what held there.
        self._entered: dict[Block, tuple[Any, ...]] = {}

    def add(self, statement: S, is_disjoint: bool = False) -> S:
        """Append a statement. If disjoint, it writes no element that an earlier writer does."""
        after = statement.after
        after.update(*(x.needs for x in statement.scalars()))
        for x in statement.operands:
            if isinstance(x, Array):
                after.update(x.tensor.buffer.writers)
                x.tensor.buffer.is_shared = True
        for buffer in {x.tensor.buffer for x in statement.targets}:
            if not is_disjoint:
                after.update(w for w in buffer.writers if not (_adds(w) and _adds(statement)))
            buffer.writers.append(statement)
        may_fail = statement.has_effect or getattr(statement, "failure", None)
        after.update(filter(None, [self.guard, self._effect if may_fail else None]))
        if statement.has_effect:
            self._effect = statement
        statement.block = self.block
        self.block.statements.append(statement)
        return statement

    def length(self, n: Length) -> Length:
        """Return the simplest form of an integer."""
        if isinstance(n, int):
            return n
        return substituted(n, self.known) if self.known else unwrapped(n)

    def is_length(self, n: Length) -> bool:
        """Whether an integer is known not to be negative."""
        if isinstance(n, int) or is_constant(n):
            return bool(unwrapped(as_scalar(n)) >= 0)
        if n in self.lengths or (n >= 0, True) in self.memo:
            return True
        parts = n.operands[n.function == "switch" :]
        if n.function == "max":
            return any(map(self.is_length, parts))
        return n.function in ("min", "switch") and all(map(self.is_length, parts))

    def resolved(self, x: Operand) -> Any:
        """Return an array with the simplest form of its lengths."""
        if isinstance(x, Scalar) or (shape := tuple(map(self.length, x.shape))) == x.shape:
            return x
        return x.view(shape, [along(axis) for axis in range(x.ndim)])

    def failure(self, kind: type[BaseException], message: str) -> Failure:
        return Failure(kind, message, self.node)

    def check(self, condition: Any, failure: Failure, *numbers: Any, guards: bool = True) -> None:
        """Fail unless a condition holds. If it guards, every later statement waits for it."""
        condition = as_scalar(condition, "bool")
        if (is_constant(condition) and condition.value) or (condition, guards) in self.memo:
            return
        self.memo[condition, guards] = True
        operands = [condition, *map(as_scalar, numbers)]
        is_first = self.block is self.body and not any(x.needs for x in operands)
        if not is_first and self._is_likely_equality(condition):
            # The lengths are then equal outside this block too, and no iteration compares them.
            operands, failure, is_first = [condition], MISFIT, True
        check = Check(operands=operands, failure=failure, has_effect=True)
        if is_first:
            self.prologue.append(check)
        else:
            self.add(check)
            self.guard = check if guards else self.guard
        if is_constant(condition):
            raise Unreachable
        if guards or is_first:
            self._learn(condition)

    def _is_likely_equality(self, condition: Any) -> bool:
        """Whether a condition equates two lengths, and may be assumed on entry."""
        if not (self.speculates and isinstance(condition, Scalar)) or condition.needs:
            return False
        is_of_lengths = all(x.dtype == "int64" for x in condition.operands)
        return condition.function == "==" and is_of_lengths and bool(condition.hint)

    def _learn(self, condition: Scalar) -> None:
        if condition.function == "and":
            for part in condition.operands:
                self._learn(part)
        elif condition.function == "==" and all(x.dtype == "int64" for x in condition.operands):
            sides = (as_scalar(self.length(x)) for x in condition.operands)
            simple, other = sorted(sides, key=_complexity)
            if simple is not other and not is_constant(other):
                self.known[other] = unwrapped(simple)

    def same(self, x: Length, y: Length, failure: Failure | None = None) -> Length:
        """Check that two lengths are equal, and return the simpler. The failure gets both."""
        x, y = self.length(x), self.length(y)
        if x != y:
            self.check(equal(x, y), failure or self.failure(BroadcastError, UNEQUAL), x, y)
        return self.length(x)

    def is_same(self, x: Length, y: Length) -> bool:
        """Whether two lengths are known to be equal, or may be assumed to be."""
        x, y = self.length(x), self.length(y)
        if x != y and self._is_likely_equality(equal(x, y)):
            self.same(x, y, MISFIT)
        return self.length(x) == self.length(y)

    def is_known_in(self, block: Block, n: Length) -> bool:
        """Whether an integer needs none of the statements that are being built inside a block."""
        holders, inner = set(), self.block
        while inner is not block and inner.owner is not None:
            holders.add(inner.owner)
            inner = self._entered[inner][0]
        return not any(lies_in(statement, holders) for statement in as_scalar(n).needs)

    def pin(self, operands: Sequence[Operand]) -> None:
        """Compute some values now, before any later statement overwrites what they read.

        The writes that this block has made to buffers from outside are finished too.
        """
        pin = Pin(operands=operands, has_effect=True)
        pin.after.update(
            statement
            for statement in self.block.statements
            if any(x.tensor.buffer.block is not self.block for x in statement.targets)
        )
        self.guard = self.add(pin)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Add statements to a nested block. What is learnt there is forgotten afterwards."""
        before = self.block, self.known, self.memo, self.guard, self._effect
        self.block, self.known, self.memo = block, dict(self.known), self.memo.new_child()
        self.guard, assumed = block.owner, len(self.prologue)
        self._entered[block] = before
        try:
            yield
        finally:
            self.block, self.known, self.memo, self.guard, self._effect = before
            for check in self.prologue[assumed:]:
                self._learn(next(check.scalars()))

    @contextmanager
    def before(self, block: Block) -> Iterator[None]:
        """From inside a block, add statements ahead of it. They may have no effect."""
        inner = self.block, self.known, self.memo, self.guard, self._effect
        self.block, self.known, self.memo, self.guard, self._effect = self._entered[block]
        try:
            yield
        finally:
            self.block, self.known, self.memo, self.guard, self._effect = inner

    def _add_holder(self, holder: If | Loop, results: Sequence[Sequence[Operand]]) -> None:
        """End each block of a statement with its results, and append the statement."""
        holder.has_effect = any(s.has_effect for b in holder.blocks for s in b.statements)
        for block, operands in zip(holder.blocks, results, strict=True):
            with self.inside(block):
                self.add(Pin(operands=operands))
        self.add(holder)

    def loop(
        self,
        count: Length,
        starts: Sequence[Scalar],
        body: Callable[[Scalar, Sequence[Scalar]], tuple[Any, Sequence[Scalar]]],
    ) -> tuple[Length, Sequence[Scalar]]:
        """Repeat ``stop, values = body(counter, values)`` up to `count` times.

        Returns the number of iterations and the last values. The body may write to buffers from
        outside. If it reads those too, it must `pin` what it has read before it writes.
        """
        loop = OpenLoop(self, count)
        carried = list(map(loop.carry, starts))
        with loop.body():
            loop.stop, following = body(loop.counter, [x.value for x in carried])
            for x, value in zip(carried, following, strict=True):
                x.following = value
        return loop.iterations, [x.final for x in carried]


@dataclass
class Carried:
    """A scalar that a loop carries: before it, in an iteration, in the next one, and after it."""

    start: Scalar
    value: Scalar
    following: Length
    final: Scalar


class OpenLoop:
    """A loop that is being built. It runs `count` times, unless an iteration sets `stop`."""

    def __init__(self, b: Blocks, count: Length) -> None:
        self.b, self.count, self.outer = b, count, b.block
        self.stop: Any = False
        self._loop = Loop()
        self.block = Block(owner=self._loop)
        self.counter = symbol(source=self._loop)
        self._ran = symbol("int64", self._loop, hint_of(count))
        self._carried: list[Carried] = []

    @property
    def iterations(self) -> Length:
        """How often the body has run, once the loop has ended. `count` must not be negative."""
        return self.count if self.stop is False else self._ran

    def carry(self, start: Length) -> Carried:
        """Add a scalar that keeps its value unless the body sets `following`."""
        start = as_scalar(start)
        value, final = (symbol(start.dtype, self._loop, start.hint) for _ in range(2))
        self._carried.append(Carried(start, value, value, final))
        return self._carried[-1]

    def given(self) -> list[Scalar]:
        """Return what an iteration hands on."""
        following = (as_scalar(x.following, x.start.dtype) for x in self._carried)
        return [as_scalar(self.stop, "bool"), *following]

    @contextmanager
    def body(self) -> Iterator[None]:
        """Add the statements of an iteration, and then the loop itself."""
        with self.b.inside(self.block):
            yield
        loop, carried = self._loop, self._carried
        loop.operands = [as_scalar(self.count), *(x.start for x in carried)]
        loop.blocks, loop.counter = [self.block], self.counter
        loop.carried = [x.value for x in carried]
        loop.symbols = [self._ran, *(x.final for x in carried)]
        self.b._add_holder(loop, [self.given()])


def _adds(statement: Statement) -> bool:
    """Whether a statement only adds to its target. Such statements may run in any order."""
    return isinstance(statement, Step) and statement.reduce == "add" and not statement.is_fresh


def _complexity(x: Scalar) -> tuple[bool, bool, bool, int]:
    """Rank scalars. An expression is newer than its parts, so it is never chosen over them."""
    return not is_constant(x), bool(x.needs), x.function not in ("symbol", "load"), x.serial
