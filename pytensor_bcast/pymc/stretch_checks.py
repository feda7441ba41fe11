"""Find out which lengths meet in a graph, and add checks that forbid one of them to stretch."""

from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorType

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.regions import CheckRegion
from pytensor_bcast.analysis.scope import Analysis, Constraint
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.graphs import inherit, rebuild
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import (
    BroadcastLengths,
    FitLengths,
    UnstretchedLengths,
    as_length,
    axis_length,
    broadcast_lengths,
    literal,
    unlabelled,
)
from pytensor_bcast.rewrites.draws import without_draws

#: The placeholder in a message, which `named` replaces with the variable's name in the model.
UNNAMED = "the random variable"

#: Checks, each with the branch of `ifelse` that needs it, or None if it always applies.
Checks = list[tuple[CheckRegion | None, Variable]]


class GraphLengths:
    """The symbolic lengths of a graph, analysed from `outputs` back to `blockers`."""

    def __init__(self, outputs: Sequence[Variable], blockers: Iterable[Variable] = ()) -> None:
        self.blockers = list(blockers)
        roots = graph_inputs(outputs, self.blockers)
        inputs = dict.fromkeys([*(v for v in roots if v.owner is None), *self.blockers])
        self.inputs = [v for v in inputs if not isinstance(v, Constant)]
        self.scope = analyse(self.inputs, outputs, Analysis(trust_products=False))
        self.symbols = self.scope.symbols

    def of(self, variable: Variable, axis: int) -> Length:
        """Return the symbolic length of a variable's axis."""
        self.scope.shape(variable)
        return self.scope.shapes[variable][axis]

    def meetings(
        self, length: Length, nodes: Container[Apply] | None = None
    ) -> list[tuple[CheckRegion | None, Length]]:
        """Return the atoms that `length` is broadcast against in `nodes`, and where."""
        forms = [n.atoms for n in (length, self.scope.find(length))]
        if any(not atoms or atoms & self.symbols.constant_atoms for atoms in forms):
            return []
        found: dict[CheckRegion | None, int] = {None: 0}
        for node, region, constraint in self._broadcasts:
            if nodes is None or node in nodes:
                if any(not own & ~n.atoms for own in forms for n in constraint.lengths):
                    for n in constraint.lengths:
                        found[region] = found.get(region, 0) | n.atoms & ~forms[0] & ~forms[1]
        return [
            (region, atom)
            for region, atoms in found.items()
            for atom in self.symbols.each_atom(atoms & ~found[None] if region else atoms)
        ]

    @cached_property
    def _broadcasts(self) -> list[tuple[Apply, CheckRegion | None, Constraint]]:
        return [
            (*self.place(constraint), constraint)
            for constraint in self.scope.analysis.constraints
            if constraint.check in (BroadcastLengths, FitLengths)
        ]

    def place(self, constraint: Constraint) -> tuple[Apply, CheckRegion | None]:
        """Return the outermost node that holds a constraint, and its branch if it is in one."""
        *_, (scope, node) = constraint.scope.enclosing(constraint.node)
        region = scope.regions.get(node)
        return node, region if region is not None and region.branch_of is not None else None

    @cached_property
    def _holders(self) -> dict[Length, tuple[Variable, int]]:
        """The first variable that has each length, and the axis."""
        found: dict[Length, tuple[Variable, int]] = {}
        for variable in (*self.inputs, *(v for node in self.scope.order for v in node.outputs)):
            for axis, length in enumerate(self.scope.shapes.get(variable, ())):
                found.setdefault(length, (variable, axis))
        return found

    def scalar(self, length: Length) -> Variable | None:
        """Return a variable for a length, or None if only an inner graph knows it."""
        if length.kind == "constant":
            return as_length(length.source) if length.nonnegative else None
        if length.kind == "item":
            position, index = length.source
            source = unlabelled(self.inputs[position])
            return as_length(source if index is None else source[index])
        if length.kind == "join":
            parts = [self.scalar(atom) for atom in self.symbols.each_atom(length.atoms)]
            known = [part for part in parts if part is not None]
            return broadcast_lengths(*known) if known == parts else None
        if length not in self._holders:
            return None
        variable, axis = self._holders[length]
        return without_draws([axis_length(variable, axis)], self.blockers)[0]

    def origin(self, length: Length) -> str:
        """Return words for a message template that say where a length comes from."""
        if length.kind == "item":
            name = self.inputs[length.source[0]].name
            return f" (the length of `{literal(name)}`)" if name else ""
        if length.kind == "constant" or length not in self._holders:
            return ""
        variable, axis = self._holders[length]
        return f" (from axis {axis} of `{literal(describe.operand_name(variable))}`)"


def open_axes_of(variable: Variable) -> Iterator[int]:
    """Yield the axes of a tensor whose lengths are not known until run time."""
    if isinstance(variable.type, TensorType):
        yield from (axis for axis, n in enumerate(variable.type.shape) if n is None)


def unstretched(message: str, *lengths: Variable | None) -> list[Variable]:
    """Return a check that the first length does not stretch to the others. Empty if one is None."""
    known = [n for n in lengths if n is not None]
    return [UnstretchedLengths(message).output(*known)] if len(known) == len(lengths) else []


def with_checks(term: Variable, checks: Checks) -> Variable:
    """Tie checks to a term. A check for a branch of `ifelse` is tied to that branch's value."""
    if not isinstance(term.type, TensorType):
        return term
    places: dict[CheckRegion | None, list[Variable]] = {}
    for region, check in checks:
        places.setdefault(region, []).append(check)
    always = places.pop(None, [])
    branching = {region.branch_of for region in places if region is not None}

    def in_branches(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if node in branching:
            inputs = [
                checked(v, places.get(CheckRegion(node, i), ())) for i, v in enumerate(inputs)
            ]
        return _kept(node, inputs)

    return checked(rebuild([term], visit=in_branches)[term] if places else term, always)


def named(term: Variable, name: str, line: describe.SourceLine | None) -> Variable:
    """Put a variable's name and line in the messages of a term's checks."""

    def rename(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if not isinstance(node.op, UnstretchedLengths) or UNNAMED not in node.op.message:
            return _kept(node, inputs)
        message = node.op.message.replace(UNNAMED, f"`{literal(name)}`", 1)
        if '\n  File "' not in message:
            message = describe.located(message, line)
        return inherit(node, [UnstretchedLengths(message).output(*inputs)])

    return rebuild([term], visit=rename)[term]


def _kept(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
    """Copy a node whose inputs have changed, with its outputs' names and source lines."""
    if inputs == node.inputs:
        return None
    return inherit(node, node.clone_with_new_inputs(inputs).outputs)
