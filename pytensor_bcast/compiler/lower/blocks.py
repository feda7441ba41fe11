"""Add statements to blocks: their dependencies, checks, and what the checks prove of lengths."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
        #: What has been built or checked on every path to this point.
        self.memo: ChainMap[Any, Any] = ChainMap()
        #: The last statement that later accesses to memory rely on, and the last with an effect.
        self.guard: Statement | None = None
        self._effect: Statement | None = None
        self._around: dict[Block, Block] = {}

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
        check = Check(operands=operands, failure=failure, has_effect=True)
        is_first = self.block is self.body and not any(x.needs for x in operands)
        if is_first:
            self.prologue.append(check)
        else:
            self.add(check)
            self.guard = check if guards else self.guard
        if is_constant(condition):
            raise Unreachable
        if guards or is_first:
            self._learn(condition)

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
        is_early = self.block is self.body and not (as_scalar(x).needs or as_scalar(y).needs)
        is_likely = hint_of(x) is not None and hint_of(x) == hint_of(y)
        if x != y and self.speculates and is_early and is_likely:
            self.same(x, y, MISFIT)
        return self.length(x) == self.length(y)

    def is_known_in(self, block: Block, n: Length) -> bool:
        """Whether an integer needs none of the statements that are being built inside a block."""
        holders, inner = set(), self.block
        while inner is not block and inner.owner is not None:
            holders.add(inner.owner)
            inner = self._around[inner]
        return not any(_lies_in(statement, holders) for statement in as_scalar(n).needs)

    def pin(self, operands: Sequence[Operand]) -> None:
        """Compute some values now, before any later statement overwrites what they read."""
        self.guard = self.add(Pin(operands=operands, has_effect=True))

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Add statements to a nested block. What is learnt there is forgotten afterwards."""
        before = self.block, self.known, self.memo, self.guard, self._effect
        self._around[block] = self.block
        self.block, self.known, self.memo = block, dict(self.known), self.memo.new_child()
        self.guard = block.owner
        try:
            yield
        finally:
            self.block, self.known, self.memo, self.guard, self._effect = before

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
        loop = Loop(operands=[as_scalar(count), *starts])
        loop.blocks = [Block(owner=loop)]
        loop.counter = symbol(source=loop)
        loop.carried = [symbol(x.dtype, loop, x.hint) for x in starts]
        with self.inside(loop.blocks[0]):
            stop, following = body(loop.counter, loop.carried)
        loop.symbols = [symbol("int64", loop, hint_of(count))]
        loop.symbols += [symbol(x.dtype, loop, x.hint) for x in starts]
        self._add_holder(loop, [[as_scalar(stop, "bool"), *following]])
        return count if stop is False else loop.symbols[0], loop.symbols[1:]


def _lies_in(statement: Any, holders: set[Statement]) -> bool:
    while statement is not None and statement not in holders:
        statement = statement.block and statement.block.owner
    return statement is not None


def _adds(statement: Statement) -> bool:
    """Whether a statement only adds to its target. Such statements may run in any order."""
    return isinstance(statement, Step) and statement.reduce == "add" and not statement.is_fresh


def _complexity(x: Scalar) -> tuple[bool, bool, bool, int]:
    """Rank scalars. An expression is newer than its parts, so it is never chosen over them."""
    return not is_constant(x), bool(x.needs), x.function not in ("symbol", "load"), x.serial
