"""Walk an analysed graph, and list its *sites*: each axis of each node on which operands meet.

`check`, `explain`, `watch`, the audit and the checks on PyMC models all read this one walk.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast import compat
from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import Author, SourceLine
from pytensor_bcast.analysis.facts import Facts, Verdict
from pytensor_bcast.analysis.messages import input_names
from pytensor_bcast.analysis.registry import Alignment, alignments, has_rule
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.values import Known
from pytensor_bcast.analysis.walk import new_scalar
from pytensor_bcast.ops import broadcast
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.lengths import BroadcastLengths, FitLengths

# PyMC names a term after its value, and a transformed value after its transform.
_TERM_NAME = re.compile(r"(.+?)(_[^_]+__)?_logprob", re.DOTALL)


@dataclass(frozen=True)
class Operand:
    """One axis of a variable as the user gave it, without the axes that PyTensor added."""

    scope: Scope
    variable: Variable
    #: Negative if the variable has too few axes to reach the site's.
    axis: int
    #: At a site, its position among the node's inputs.
    position: int = -1

    @property
    def shape(self) -> tuple[Length, ...]:
        return self.scope.shape(self.variable)

    @property
    def length(self) -> Length:
        return self.shape[self.axis] if self.axis >= 0 else self.scope.symbols.one

    @cached_property
    def name(self) -> str:
        return describe.operand_name(self.variable, input_names(self.scope))

    @property
    def is_unknown(self) -> bool:
        """Whether its type leaves the length unknown."""
        return self.axis >= 0 and self.variable.type.shape[self.axis] is None

    def shape_for(self, known: Known) -> list[int | None]:
        """Return the variable's lengths, with None for those that are not known."""
        return [int(known[n]) if n in known else None for n in self.shape]


@dataclass(eq=False)
class Site:
    """One axis of one node, on which operands meet."""

    visit: "Visit"
    alignment: Alignment
    operands: list[Operand]
    #: A length that the operands stretch to, in place of the alignment's.
    target_length: Length | None = None
    #: Whether a library made it, and it only brings together lengths that met at another site.
    is_repeat: bool = False

    @property
    def axis(self) -> int:
        return self.alignment.axis

    @property
    def is_strict(self) -> bool:
        """Whether the lengths must be equal, so that nothing stretches."""
        return self.alignment.refusal is not None

    @property
    def has_target(self) -> bool:
        """Whether the operands stretch to a given length, and not to one another."""
        return self.alignment.target is not None or self.target_length is not None

    @cached_property
    def arrays(self) -> list[Operand]:
        """The operands that are not scalars. A library's scalars may have axes of length 1."""
        by_user = self.visit.author in (Author.USER, Author.LIBRARY)
        return [
            o
            for o in self.operands
            if o.variable.type.ndim
            and (by_user or o.variable.name is not None or not all(o.variable.type.broadcastable))
        ]

    @cached_property
    def result(self) -> Length:
        """The length that the operands broadcast to."""
        scope, target = self.visit.scope, self.alignment.target
        if self.target_length is not None:
            return self.target_length
        if target is not None:
            return new_scalar(scope, target)
        return scope.symbols.join([operand.length for operand in self.arrays])

    def verdict(self, operand: Operand) -> Verdict:
        """Return what can be proved about an operand, whatever the inputs are."""
        scope = self.visit.scope
        return Facts(scope.analysis).verdict(scope, operand.length, self.result)

    def fails(self, known: Known) -> bool:
        """Whether the known lengths do not broadcast."""
        lengths = [known[o.length] for o in self.arrays if o.length in known]
        if self.has_target and self.result in known:
            return FitLengths.fold([known[self.result], *lengths]) is None
        return BroadcastLengths.fold([1, *lengths]) is None

    def stretches(self, operand: Operand, known: Known) -> bool:
        """Whether the known lengths make an operand stretch."""
        return known.get(operand.length) == 1 and known.get(self.result, 1) != 1

    def undeclared(self) -> list[Operand]:
        """Return the operands that may stretch, although their types do not say so.

        A library stretches slices of its own making on purpose, as in ``x[..., :1]``. Those are
        left out.
        """
        found = [o for o in self.arrays if o.is_unknown and self.verdict(o) is not Verdict.KEEPS]
        if not self.visit.is_by_library:
            return found
        atoms = self.visit.scope.symbols.each_atom
        return [o for o in found if {a.kind for a in atoms(o.length.atoms)} - {"formula"}]


@dataclass(eq=False)
class Visit:
    """One node, as it is reached from the outputs. An inner graph is visited for each call."""

    scope: Scope
    node: Apply
    #: The visit of the node whose inner graph holds this one.
    parent: Self | None
    #: The first of the walk's outputs that needs it.
    owner: Variable
    #: The node under whose operation and line it is reported; see `_broadcast_clients`.
    shown: Apply
    _term: str | None
    #: The visits of its inner graph.
    children: list[Self] = field(default_factory=list)

    @classmethod
    def walk(
        cls, scope: Scope, outputs: Iterable[Variable] | None = None, parent: Self | None = None
    ) -> list[Self]:
        """Visit the nodes behind `outputs`, by default the scope's, each after its inputs."""
        owners: dict[Apply, Variable] = {}
        done = set(scope.inputs)
        for out in scope.outputs if outputs is None else outputs:
            for node in list(toposort([out], blockers=done)):
                owners[node] = out if parent is None else parent.owner
                done.update(node.outputs)
        clients, terms = _broadcast_clients(list(owners)), _log_density_terms(list(owners))
        visits = []
        for node, owner in owners.items():
            shown = clients.get(node, node)
            visits.append(visit := cls(scope, node, parent, owner, shown, terms.get(shown)))
            if node in scope.inner:
                visit.children = cls.walk(scope.inner[node], parent=visit)
        return visits

    def subtree(self) -> Iterator[Self]:
        """Yield this visit, and then those inside it."""
        yield self
        for child in self.children:
            yield from child.subtree()

    @property
    def outermost(self) -> Self:
        return self if self.parent is None else self.parent.outermost

    @property
    def operation(self) -> str:
        return describe.operation_name(self.shown)

    @cached_property
    def line(self) -> SourceLine | None:
        """The user's line for the node, or else for the node that holds it."""
        own = describe.source_line(self.shown.outputs[0])
        return own or (None if self.parent is None else self.parent.line)

    @cached_property
    def author(self) -> Author:
        """Whose code built the node. Without a stack trace, whose built the node that holds it."""
        own = describe.author_of(self.shown.outputs[0])
        if self.parent and (own is Author.UNKNOWN or self.parent.author is Author.GRADIENT):
            return self.parent.author
        return own

    @property
    def is_by_library(self) -> bool:
        return self.author.is_pymc or self.author is Author.LIBRARY

    @property
    def term(self) -> str | None:
        """For PyMC's own nodes in a log-density, the name of the term that they are part of."""
        return None if self.author in (Author.USER, Author.LIBRARY) else self._term

    @property
    def in_branch(self) -> bool:
        """Whether it is evaluated only if a condition says so, or not at all."""
        if not self.scope.always_reaches(self.node) or getattr(self.scope.graph, "selects", False):
            return True
        return self.parent is not None and self.parent.in_branch

    @cached_property
    def sites(self) -> list[Site]:
        """A site for each of `all_alignments`, in that order."""
        return list(map(self.site, all_alignments(self.node)))

    def site(self, alignment: Alignment) -> Site:
        """Return the site at which some axes of the node's inputs meet."""
        operands = []
        for position, axis in alignment.operands:
            x = self.node.inputs[position]
            while x.name is None and x.owner is not None and describe.is_padding(x.owner):
                source = x.owner.inputs[0]
                x, axis = source, axis - x.type.ndim + source.type.ndim
            if alignment.refusal is not None and x.type.shape[axis] != 1:
                if (vector := describe.without_new_axes(x)).type.ndim == 1:
                    x, axis = vector, 0  # A matrix product has made a column of it.
            operands.append(Operand(self.scope, x, axis, position))
        return Site(self, alignment, operands)


def all_alignments(node: Apply) -> list[Alignment]:
    """Return a node's alignments, including those that its static types settle."""
    op, inputs = node.op, list(node.inputs)
    if isinstance(op, BroadcastTo):
        targets = op.lengths(inputs).items()
        return [Alignment(axis, ((0, axis),), target=length) for axis, length in targets]
    # The rules with a target leave out static axes, so ask them about unknown ones.
    positions: Sequence[int] = [0] if isinstance(op, Alloc) else []
    if isinstance(op, RandomVariable):
        positions = range(2, len(inputs))
    elif isinstance(op, compat.INDEX_WRITES):
        positions = [1]
    for position in positions:
        old = inputs[position].type
        if isinstance(old, TensorType) and any(n is not None for n in old.shape):
            inputs[position] = old.clone(shape=(None,) * old.ndim)()
    if inputs != node.inputs:
        node = Apply(op, inputs, [out.type() for out in node.outputs])
    return list(alignments(op, node))


def broadcast_sites(visits: Sequence[Visit]) -> list[Site]:
    """Return the sites at which two arrays may broadcast, inner graphs included. Marks repeats."""
    every = [each for visit in visits for each in visit.subtree()]
    # The operands of these have been broadcast already, at sites of their own.
    clients = {visit.shown for visit in every if visit.shown is not visit.node}
    changes: dict[Site, set[tuple[Length, Length]]] = {}
    for site in (site for visit in every for site in visit.sites if not site.is_strict):
        if len({(o.variable, o.axis) for o in site.arrays}) + site.has_target > 1:
            changed = [o for o in site.arrays if site.verdict(o) is not Verdict.KEEPS]
            if changed or site.visit.node not in clients:
                changes[site] = {(o.length, site.result) for o in changed}

    def priority(site: Site) -> tuple[bool, bool, bool]:
        return site.visit.author is Author.GRADIENT, site.visit.line is None, bool(site.visit.term)

    # A gradient or a log-density meets the same lengths many times, at no line of the user's.
    anywhere: set[tuple[Length, Length]] = set()
    certain = set(anywhere)
    copies: set[object] = set()
    for site in sorted(changes, key=priority):
        visit, found = site.visit, changes[site]
        if visit.author is Author.GRADIENT:
            site.is_repeat = found <= anywhere
        elif visit.line is None or visit.term is not None:
            site.is_repeat = found <= certain and (bool(found) or visit.author.is_pymc)
        anywhere |= found
        if not visit.in_branch:
            certain |= found
            if isinstance(visit.node.op, BroadcastTo):  # PyMC's cloning may have doubled it.
                key = (visit.line, visit.operation, site.arrays[0].name, frozenset(found))
                site.is_repeat |= key in copies
                copies.add(key)
    return list(changes)


def _broadcast_clients(order: Sequence[Apply]) -> dict[Apply, Apply]:
    """Map each `BroadcastTo` that a rewrite left to the next operation that broadcasts its value.

    One stays where `rewrite_graph` dropped an operand, as in ``x * y / y``, and in a compiled
    graph. It has no source line, so it is reported at that operation's.
    """
    ahead: dict[Variable, Apply] = {}
    found = {}
    for node in reversed(order):
        arrays = [v for v in node.inputs if not all(getattr(v.type, "broadcastable", ()))]
        client = ahead.get(node.outputs[0])
        if isinstance(node.op, BroadcastTo):
            arrays = arrays[:1]
            files = (frame.file for frame in describe.frames(node.outputs[0]))
            if client and broadcast.__file__ not in files:
                found[node] = client
        elif not isinstance(node.op, Elemwise | DimShuffle) or len(arrays) > 1:
            client = node if has_rule(node.op) else None
        if client is not None:
            ahead.update(dict.fromkeys(arrays, client))
    return found


def _log_density_terms(order: Sequence[Apply]) -> dict[Apply | None, str]:
    """Map the nodes of a PyMC log-density to the variable whose term first needs them."""
    terms: dict[Apply | None, str] = {}
    for node in reversed(order):
        if match := _TERM_NAME.fullmatch(node.outputs[0].name or ""):
            terms[node] = match[1]
        if node in terms:
            terms.update((v.owner, terms[node]) for v in node.inputs)
    return terms
