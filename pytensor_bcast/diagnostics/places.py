"""The places of an analysed graph: each axis of each operation on which operands may broadcast."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast import compat
from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.facts import Facts, Verdict
from pytensor_bcast.analysis.messages import input_names
from pytensor_bcast.analysis.registry import Alignment, alignments
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import new_scalar
from pytensor_bcast.diagnostics.credit import (
    Author,
    author_of,
    broadcast_clients,
    log_density_terms,
)
from pytensor_bcast.ops.broadcast import BroadcastTo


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
    """One axis of one node, on which operands may broadcast."""

    scope: Scope
    node: Apply
    #: The position of its alignment in `stretchable(node)`.
    index: int
    axis: int
    operands: list[Operand]
    result: Length
    #: Whether the operands stretch to a given length, and not to one another.
    has_target: bool
    operation: str
    line: describe.SourceLine | None
    author: Author
    #: For an internal of a PyMC log-density, the variable whose term it is part of.
    term: str | None
    #: The node's places on every axis, this one included.
    siblings: list["Place"]
    #: Whether a library made it, and it only meets lengths that another place has met.
    is_repeat: bool = False
    #: In a model, the dim whose length the result has.
    dim: str | None = None

    def nodes(self) -> Iterator[tuple[Scope, Apply]]:
        """Yield the node and then those that hold it, each with its scope."""
        return self.scope.enclosing(self.node)

    @property
    def in_branch(self) -> bool:
        """Whether it is evaluated only if a condition says so, or not at all."""
        return any(
            node not in scope.regions
            or scope.regions[node].branch_of is not None
            or getattr(scope.graph, "selects", False)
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


def find_places(scope: Scope, repeats: bool = False) -> list[Place]:
    """Return the places of a graph and its inner graphs."""
    places = list(_places(scope, Facts(scope.analysis), None, Author.UNKNOWN))

    def changes(place: Place) -> set[tuple[Length, Length]]:
        return {(o.length, place.result) for o in place.operands if o.verdict is not Verdict.KEEPS}

    # A gradient or a log-density meets the same lengths over and over, at no line of the user's.
    anywhere: set[tuple[Length, Length]] = set()
    certain = set(anywhere)
    copies: set[object] = set()
    for place in sorted(
        places, key=lambda p: (p.author is Author.GRADIENT, p.line is None, bool(p.term))
    ):
        found = changes(place)
        if place.author is Author.GRADIENT:
            place.is_repeat = found <= anywhere
        else:
            unplaced = place.line is None or place.term is not None
            trivial = not found and place.author is not Author.PYMC
            place.is_repeat = unplaced and not trivial and found <= certain
        anywhere |= found
        if not place.in_branch:
            certain |= found
            if isinstance(place.node.op, BroadcastTo):  # PyMC's cloning may have doubled it.
                key = (place.line, place.operation, place.operands[0].name, frozenset(found))
                place.is_repeat |= key in copies
                copies.add(key)
    return [place for place in places if repeats or not place.is_repeat]


def _places(
    scope: Scope, facts: Facts, outer_line: describe.SourceLine | None, outer_author: Author
) -> Iterator[Place]:
    names, order = input_names(scope), list(toposort(scope.outputs, blockers=scope.inputs))
    stands_for, terms = broadcast_clients(order), log_density_terms(order)
    clients = set(stands_for.values())
    for node in order:
        aligned = stretchable(node)
        if not aligned and node not in scope.inner:
            continue
        shown = stands_for.get(node, node)
        line = describe.source_line(shown.outputs[0]) or outer_line
        author = author_of(shown.outputs[0])
        if author is Author.UNKNOWN or outer_author is Author.GRADIENT:
            author = outer_author
        siblings: list[Place] = []
        for index, each in enumerate(aligned):
            if (found := _operands(scope, facts, node, each, author, names)) is None:
                continue
            operands, result = found
            if node in clients and all(o.verdict is Verdict.KEEPS for o in operands):
                continue  # Its operands have been broadcast already, and have their own places.
            place = Place(
                scope=scope,
                node=node,
                index=index,
                axis=each.axis,
                operands=operands,
                result=result,
                has_target=each.target is not None,
                operation=describe.operation_name(shown),
                line=line,
                author=author,
                term=None if author is Author.USER else terms.get(shown),
                siblings=siblings,
            )
            siblings.append(place)
        yield from siblings
        if node in scope.inner:
            yield from _places(scope.inner[node], facts, line, author)


def _operands(
    scope: Scope,
    facts: Facts,
    node: Apply,
    alignment: Alignment,
    author: Author,
    names: Mapping[Variable, str],
) -> tuple[list[Operand], Length] | None:
    """Return an alignment's operands and their common length, unless one array is on its own."""
    given = [(i, j, *_unpadded(node.inputs[i], j)) for i, j in alignment.operands]
    given = [entry for entry in given if not _is_scalar(entry[2], author)]
    if len({(x, axis) for _, _, x, axis in given}) + (alignment.target is not None) < 2:
        return None
    lengths = [scope.shape(node.inputs[i])[j] for i, j, _, _ in given]
    if alignment.target is None:
        result = scope.symbols.join(lengths)
    else:
        result = new_scalar(scope, alignment.target)
    operands = []
    for (i, _, x, axis), n in zip(given, lengths, strict=True):
        verdict, name = facts.verdict(scope, n, result), describe.operand_name(x, names)
        operands.append(Operand(i, x, axis, n, verdict, name, scope.shape(x)))
    return operands, result


def _is_scalar(x: Variable, author: Author) -> bool:
    # Libraries compute with scalars that have been given axes already.
    padded = author is not Author.USER and x.name is None and all(x.type.broadcastable)
    return padded or not x.type.ndim


def _unpadded(x: Variable, axis: int) -> tuple[Variable, int]:
    while x.name is None and x.owner is not None and describe.is_padding(x.owner):
        source = x.owner.inputs[0]
        x, axis = source, axis - x.type.ndim + source.type.ndim
    return x, axis
