"""The statements of the IR, and the program that they make up.

Statements form a dependency graph, and `passes/schedule.py` puts them in order. A tensor may have
several writers, which all run before its first reader.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytensor.graph.basic import Apply

from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Operand, Shape, Tensor
from pytensor_bcast.compiler.ir.scalars import Length, Scalar

#: The most numbers that an error can report.
MAX_NUMBERS = 64


class Failure(NamedTuple):
    """An error that native code reports by number, and that Python then raises."""

    kind: type[BaseException]
    #: A `str.format` template that receives the reported numbers.
    message: str
    #: The node whose operation and source line are added to the message.
    node: Apply | None = None


#: Reported when inputs differ from those that the code was specialised for.
MISFIT = Failure(TypeError, "The inputs do not fit the compiled code.")


@dataclass(eq=False)
class Block:
    """Statements that run together: a function's body, a branch, or the body of a loop."""

    statements: list[Statement] = field(default_factory=list)
    #: The `If` or `Loop` that holds it.
    owner: Statement | None = None


@dataclass(eq=False, kw_only=True)
class Statement:
    """Reads its operands, writes its targets and defines its symbols."""

    operands: Sequence[Operand] = ()
    targets: Sequence[Array] = ()
    symbols: Sequence[Scalar] = ()
    blocks: Sequence[Block] = ()
    #: The statements that must run first. They may lie in other blocks.
    after: set[Statement] = field(default_factory=set)
    #: Whether it runs even if nothing reads its results. Such statements keep their order.
    has_effect: bool = False
    block: Any = None

    def scalars(self) -> Iterator[Scalar]:
        for x in (*self.operands, *self.targets):
            yield from x.scalars() if isinstance(x, Array) else [x]

    def arrays(self) -> Iterator[Array]:
        return (x for x in (*self.operands, *self.targets) if isinstance(x, Array))


@dataclass(eq=False, kw_only=True)
class Step(Statement):
    """``target = function(*operands)`` at every point of a loop nest.

    Its arrays all have `shape`. The axes before `lane` are outer loops, SIMD lanes run along
    `lane`, and the *core* axes after it are short loops over whole vectors.

    Besides the names of scalar functions, `function` may be:

    - "iota": the counter of the only axis.
    - "wrap": operand 0 as an index into the length that operand 1 gives, checked and made positive.
    - "gather": operand 0, moved in memory by as many elements as operand 1 says.
    - "scatter": operand 0, with the target moved in memory by as many elements as operand 1 says.
    """

    function: str
    dtype: str
    shape: Shape
    lane: int
    #: The function that combines the result with what the target holds.
    reduce: str | None = None
    #: Whether the target of a reduction starts from the identity, without being filled first.
    is_fresh: bool = False
    failure: Failure | None = None

    @property
    def target(self) -> Array:
        return self.targets[0]

    @property
    def rows(self) -> Shape:
        """The lengths of the outer axes and of the lanes' axis. Fused steps share them."""
        return self.shape[: self.lane + 1]

    @property
    def core(self) -> Shape:
        return self.shape[self.lane + 1 :]

    def row_axes(self, x: Array) -> tuple[int, ...] | None:
        """Return the tensor axis that each of `rows` runs along, if that is all they index."""
        found = {}
        for axis, (offset, terms) in enumerate(x.positions):
            if terms and terms[0][0] <= self.lane:
                if offset != 0 or len(terms) > 1 or terms[0][1] != 1 or terms[0][0] in found:
                    return None
                found[terms[0][0]] = axis
        return tuple(found[a] for a in sorted(found)) if len(found) > self.lane else None


@dataclass(eq=False, kw_only=True)
class Kernel(Statement):
    """Steps that share their outer loops and their lanes, grouped by the core loop they share."""

    loops: list[list[Step]]
    #: The tensors that each pass keeps its rows of, with the axes that `Step.rows` run along.
    local: dict[Tensor, tuple[int, ...]]
    #: The targets that are read after the kernel, so must reach memory.
    stored: set[Tensor]

    @property
    def steps(self) -> list[Step]:
        return [step for loop in self.loops for step in loop]


@dataclass(eq=False, kw_only=True)
class Store(Statement):
    """Writes each operand to the one element that the target in the same position is."""


@dataclass(eq=False, kw_only=True)
class Check(Statement):
    """Fails unless operand 0 is true. The other operands are the numbers for the message."""

    failure: Failure


@dataclass(eq=False, kw_only=True)
class Pin(Statement):
    """Computes its operands now. As the last statement of a block, it gives the block's results."""


@dataclass(eq=False, kw_only=True)
class Call(Statement):
    """Runs hand-written code: ``routine(callee, *operands, *targets)`` emits it.

    See `llvm/callee.py`. `node` is blamed for the routine's failures.
    """

    routine: Callable[..., None]
    node: Apply | None = None


@dataclass(eq=False, kw_only=True)
class Foreign(Statement):
    """Runs a node outside the compiler. Its operands are contiguous arrays, or objects.

    The callee allocates each array among `results`, and defines its lengths.
    """

    runner: Any
    results: Sequence[Operand] = ()


@dataclass(eq=False, kw_only=True)
class If(Statement):
    """Runs the first block if operand 0 is true, and else the second. `symbols` are its results."""


@dataclass(eq=False, kw_only=True)
class Loop(Statement):
    """Runs its block up to operand 0 times. The other operands are the first values of `carried`.

    The block gives whether to stop, and the next values of `carried`. `symbols` are the number of
    iterations that ran, and the last values.
    """

    counter: Any = None
    carried: Sequence[Scalar] = ()


class Argument(NamedTuple):
    """An input: an array whose lengths and strides are symbols, an object, or None if unused."""

    value: Operand | None
    shape: Sequence[Length] = ()
    #: In bytes.
    strides: Sequence[Length] = ()


@dataclass
class Program:
    arguments: list[Argument]
    #: Its last statement is a `Pin` of the outputs.
    body: Block
    outputs: list[Operand]


def walk(block: Block) -> Iterator[Statement]:
    """Yield the statements of a block, each followed by those inside it."""
    for statement in block.statements:
        yield statement
        for inner in statement.blocks:
            yield from walk(inner)


def lies_in(statement: Any, holders: Container[Statement]) -> bool:
    """Whether a statement is one of some others, or lies inside one of them."""
    while statement is not None and statement not in holders:
        statement = statement.block and statement.block.owner
    return statement is not None


def buffers_of(statement: Statement) -> set[Buffer]:
    """Return the buffers that a statement itself may touch, through its scalars too."""
    found = {x.tensor.buffer for x in statement.arrays()}
    return found.union(*{x.buffers for x in statement.scalars()})
