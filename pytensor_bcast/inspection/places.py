"""The places of an analysed graph: each axis of each operation on which operands may broadcast."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast import compat
from pytensor_bcast.dims import describe
from pytensor_bcast.dims.analysis import Scope
from pytensor_bcast.dims.constraints import input_names
from pytensor_bcast.dims.facts import Facts, Verdict
from pytensor_bcast.dims.registry import Alignment, alignments
from pytensor_bcast.dims.symbols import Length
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.lengths import LengthCheck

_GRADIENT_FILES = ("pytensor/gradient.py", "pytensor_bcast/patches/gradients.py")


class Author(Enum):
    """Whose code built a node."""

    USER = "user"
    PYMC = "pymc"
    GRADIENT = "gradient"
    UNKNOWN = "unknown"


@dataclass(eq=False)
class Operand:
    """One input of a place."""

    position: int
    #: The variable as the user gave it, without the axes that PyTensor put in front.
    variable: Variable
    #: Its own axis. Negative if it has too few axes to reach the place's.
    axis: int
    length: Length
    verdict: Verdict
    name: str
    shape: tuple[Length, ...]

    @property
    def is_unknown(self) -> bool:
        """Whether its type leaves the length open."""
        return self.axis >= 0 and self.variable.type.shape[self.axis] is None


@dataclass(eq=False)
class Place:
    scope: Scope
    node: Apply
    #: The position of its alignment in `stretchable(node)`.
    index: int
    axis: int
    operands: list[Operand]
    result: Length
    #: Whether the operands stretch to a given length, and not to one another.
    has_target: bool
    line: describe.SourceLine | None
    author: Author
    #: The node's places on every axis, this one included.
    siblings: list["Place"]
    #: Whether a library made it, and it only meets lengths that another place has met.
    is_repeat: bool = False

    @cached_property
    def operation(self) -> str:
        return describe.operation_name(self.node)

    def nodes(self) -> Iterator[tuple[Scope, Apply]]:
        """Yield the node and then those that hold it, each with its scope."""
        scope, node = self.scope, self.node
        yield scope, node
        while scope.parent is not None and scope.graph is not None:
            node, scope = scope.graph.node, scope.parent
            yield scope, node

    @property
    def in_branch(self) -> bool:
        """Whether it is evaluated only if a condition says so, or not at all."""
        return any(
            node not in scope.regions or scope.regions[node].branch_of is not None
            for scope, node in self.nodes()
        )


def stretchable(node: Apply) -> list[Alignment]:
    """Return a node's alignments, with those that its static types settle."""
    op = node.op
    if isinstance(op, BroadcastTo):
        targets = op.lengths(node.inputs).items()
        return [Alignment(axis, ((0, axis),), target=length) for axis, length in targets]
    # The rules with a target leave out static axes, so ask them about unknown ones.
    inputs = list(node.inputs)
    for position in _stretched_to_a_target(node):
        old = inputs[position].type
        if isinstance(old, TensorType) and any(n is not None for n in old.shape):
            inputs[position] = old.clone(shape=(None,) * old.ndim)()
    if inputs != node.inputs:
        node = Apply(op, inputs, [out.type() for out in node.outputs])
    return [each for each in alignments(op, node) if each.refusal is None]


def _stretched_to_a_target(node: Apply) -> Sequence[int]:
    if isinstance(node.op, RandomVariable):
        return range(2, len(node.inputs))
    return [0] if isinstance(node.op, Alloc) else [1] * isinstance(node.op, compat.INDEX_WRITES)


def author_of(variable: Variable) -> Author:
    paths = [describe.library_path(frame.file) for frame in describe.frames(variable)]
    if any(path in _GRADIENT_FILES for path in paths):
        return Author.GRADIENT
    for path in paths:
        if path is None:
            return Author.USER
        if path.startswith("pymc/"):
            return Author.PYMC
    return Author.UNKNOWN


def find_places(scope: Scope, repeats: bool = False) -> list[Place]:
    """Return the places of a graph and its inner graphs."""
    places = list(_places(scope, Facts(scope.analysis), None, Author.UNKNOWN))

    def changes(place: Place) -> set[tuple[Length, Length]]:
        return {(o.length, place.result) for o in place.operands if o.verdict is not Verdict.KEEPS}

    # A gradient or a log-density meets the same lengths over and over, at no line of the user's.
    anywhere: set[tuple[Length, Length]] = set()
    certain = set(anywhere)
    for place in sorted(places, key=lambda p: (p.author is Author.GRADIENT, p.line is None)):
        found = changes(place)
        if place.author is Author.GRADIENT:
            place.is_repeat = found <= anywhere
        else:
            place.is_repeat = place.line is None and bool(found) and found <= certain
        anywhere |= found
        if not place.in_branch:
            certain |= found
    return [place for place in places if repeats or not place.is_repeat]


def _places(
    scope: Scope, facts: Facts, outer_line: describe.SourceLine | None, outer_author: Author
) -> Iterator[Place]:
    names = input_names(scope)
    for node in toposort(scope.outputs, blockers=scope.inputs):
        aligned = stretchable(node)
        if not aligned and node not in scope.inner:
            continue
        made = _marker(node)
        line, author = describe.source_line(made) or outer_line, author_of(made)
        if author is Author.UNKNOWN or outer_author is Author.GRADIENT:
            author = outer_author
        siblings: list[Place] = []
        for index, each in enumerate(aligned):
            given = [(i, j, *_unpadded(node.inputs[i], j)) for i, j in each.operands]
            given = [entry for entry in given if not _is_scalar(entry[2], author)]
            if len({(x, axis) for _, _, x, axis in given}) + (each.target is not None) < 2:
                continue
            lengths = [scope.shape(node.inputs[i])[j] for i, j, _, _ in given]
            if each.target is None:
                result = scope.symbols.join(lengths)
            else:
                result = scope.new_scalar(each.target)
            operands = []
            for (i, _, x, axis), n in zip(given, lengths, strict=True):
                verdict, name = facts.verdict(scope, n, result), describe.operand_name(x, names)
                operands.append(Operand(i, x, axis, n, verdict, name, scope.shape(x)))
            targeted = each.target is not None
            siblings.append(
                Place(
                    scope,
                    node,
                    index,
                    each.axis,
                    operands,
                    result,
                    targeted,
                    line,
                    author,
                    siblings,
                )
            )
        yield from siblings
        if node in scope.inner:
            yield from _places(scope.inner[node], facts, line, author)


def _is_scalar(x: Variable, author: Author) -> bool:
    # Libraries compute with scalars that have been given axes already.
    padded = author is not Author.USER and x.name is None and all(x.type.broadcastable)
    return padded or not x.type.ndim


def _marker(node: Apply) -> Variable:
    """Return the variable whose trace says where a node comes from."""
    if isinstance(node.op, BroadcastTo):  # If our first pass made it, its check has the place's.
        for length in node.inputs[1:]:
            if length.owner is not None and isinstance(length.owner.op, LengthCheck):
                return length
    return node.outputs[0]


def _unpadded(x: Variable, axis: int) -> tuple[Variable, int]:
    while x.name is None and x.owner is not None and describe.is_padding(x.owner):
        source = x.owner.inputs[0]
        x, axis = source, axis - x.type.ndim + source.type.ndim
    return x, axis
