"""Suggest the declaration that decides a broadcast at compile time, on the user's own variables."""

from collections.abc import Collection, Iterator
from keyword import iskeyword
from typing import NamedTuple

from pytensor.graph.basic import Variable

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.facts import Verdict
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.values import Known
from pytensor_bcast.diagnostics.places import Operand, Place

#: An operand that is the broadcast of more lengths than this is declared as a whole.
MAX_SOURCES = 4


class Origin(NamedTuple):
    """An axis of a variable, from which an operand has its length."""

    scope: Scope
    variable: Variable
    axis: int

    @property
    def length(self) -> Length:
        return self.scope.shape(self.variable)[self.axis]

    @property
    def name(self) -> str:
        return describe.operand_name(self.variable)


class Origins:
    """Follows lengths back to named variables, and remembers the way."""

    def __init__(self, stop: Collection[Variable] | None = None) -> None:
        #: The variables to stop at, in place of those that have names.
        self.stop = stop
        self._found: dict[tuple[Origin, int], Origin] = {}

    def of(self, scope: Scope, operand: Operand) -> list[Origin]:
        """Return the axes from which an operand has its length."""
        start, atoms = Origin(scope, operand.variable, operand.axis), operand.length.atoms
        if not 0 < atoms.bit_count() <= MAX_SOURCES:
            return [start]
        found = (self._follow(start, atom.atoms) for atom in scope.symbols.each_atom(atoms))
        return sorted(dict.fromkeys(found), key=lambda origin: origin.name)

    def _follow(self, origin: Origin, atom: int) -> Origin:
        path = []
        while (origin, atom) not in self._found:
            path.append((origin, atom))
            if (earlier := _step(origin, atom, self.stop)) is None:
                self._found[origin, atom] = origin
            origin = earlier or origin
        self._found.update(dict.fromkeys(path, self._found[origin, atom]))
        return self._found[origin, atom]


def lineage(scope: Scope, operand: Operand) -> Iterator[Origin]:
    """Yield every axis through which an operand has its length, back to the graph's inputs."""
    for atom in scope.symbols.each_atom(operand.length.atoms):
        origin: Origin | None = Origin(scope, operand.variable, operand.axis)
        while origin is not None:
            yield origin
            origin = _step(origin, atom.atoms, stop=())


def _is_named(variable: Variable) -> bool:
    # PyTensor makes up names such as "x.T", and "x[0:]" for a sequence of `scan`.
    return variable.name is not None and not variable.name.endswith((".T", ".mT", ":]"))


def _step(origin: Origin, atom: int, stop: Collection[Variable] | None) -> Origin | None:
    """Return the axis of an input, one node earlier, that holds the symbolic length `atom`."""
    scope, variable, _ = origin
    stops = _is_named(variable) if stop is None else variable in stop
    if scope.graph is not None and scope.parent is not None and variable in scope.inputs:
        position = scope.graph.sources[scope.inputs.index(variable)]
        sources = [] if position is None else [scope.graph.node.inputs[position]]
        scope = scope.parent
    elif stops or variable.owner is None or variable in scope.inputs:
        return None
    else:
        sources = variable.owner.inputs
    for source in sources:
        for axis, length in enumerate(scope.shape(source)):
            if length.atoms & atom:
                return Origin(scope, source, axis)
    return None


def declaration(place: Place, known: Known, origins: Origins) -> str | None:
    """Return code that decides which operands stretch. It agrees with the values, if any."""
    if not any(operand.verdict is Verdict.OPEN for operand in place.operands):
        return None
    sources = {
        operand: origins.of(place.scope, operand)
        for operand in place.operands
        if operand.is_unknown and operand.verdict is not Verdict.STRETCHES
    }
    every = list(dict.fromkeys(origin for each in sources.values() for origin in each))
    fixed = place.has_target or place.result.kind == "constant"
    ones = [origin for origin in every if known.get(origin.length) == 1]
    if ones == every and not fixed and _common_axis(every) is not None:
        ones = []  # They are as long as one another, which is the weaker claim.
    others = [origin for origin in every if origin not in ones]
    statements = [_call("pt.specify_broadcastable", [o], str(o.axis)) for o in ones]

    if not fixed and len({origin.length for origin in others}) < 2:
        pass
    elif not fixed and (axis := _common_axis(others)) is not None:
        statements.append(_call("assume_same_length", others, f"axis={axis}"))
    else:
        for operand, each in sources.items():
            if operand.verdict is Verdict.OPEN:
                left = [origin for origin in each if origin not in ones][:1]
                statements += [_call("assume_not_one", [o], f"axis={o.axis}") for o in left]
    return "; ".join(dict.fromkeys(filter(None, statements))) or None


def _common_axis(origins: list[Origin]) -> int | None:
    for axes in ({o.axis for o in origins}, {o.axis - o.variable.type.ndim for o in origins}):
        if len(axes) == 1:
            return axes.pop()
    return None


def _call(function: str, origins: list[Origin], axis: str) -> str | None:
    """Return an assignment, or None if it would need a variable that has no name in Python."""
    names = [origin.name for origin in origins]
    # PyMC's names for transformed values end in two underscores.
    if any(not n.isidentifier() or iskeyword(n) or n.endswith("__") for n in names):
        return None
    return f"{', '.join(names)} = {function}({', '.join(names)}, {axis})"
