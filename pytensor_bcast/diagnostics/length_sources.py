"""Trace an operand's length back to the variables that it comes from."""

from collections.abc import Callable, Iterator

from pytensor.graph.basic import Variable

from pytensor_bcast.analysis.sites import Operand

#: An operand that is the broadcast of more lengths than this counts as its own source.
MAX_SOURCES = 4


def _is_named(variable: Variable) -> bool:
    # PyTensor makes up names such as "x.T", and "x[0:]" for a sequence of `scan`.
    return variable.name is not None and not variable.name.endswith((".T", ".mT", ":]"))


class LengthSources:
    """Follows lengths back to the variables that `stops` accepts, and caches the paths."""

    def __init__(self, stops: Callable[[Variable], bool] = _is_named) -> None:
        self._stops = stops
        self._found: dict[tuple[Operand, int], Operand] = {}

    def of(self, operand: Operand) -> list[Operand]:
        """Return the axes from which an operand has its length."""
        start, atoms = Operand(operand.scope, operand.variable, operand.axis), operand.length.atoms
        if not 0 < atoms.bit_count() <= MAX_SOURCES:
            return [start]
        found = (self._follow(start, atom.atoms) for atom in start.scope.symbols.each_atom(atoms))
        return sorted(dict.fromkeys(found), key=lambda source: source.name)

    def _follow(self, source: Operand, atom: int) -> Operand:
        path = []
        while (source, atom) not in self._found:
            path.append((source, atom))
            if (earlier := _earlier(source, atom, self._stops)) is None:
                self._found[source, atom] = source
            source = earlier or source
        self._found.update(dict.fromkeys(path, self._found[source, atom]))
        return self._found[source, atom]


def lineage(operand: Operand) -> Iterator[Operand]:
    """Yield every axis through which an operand has its length, back to the graph's inputs."""
    for atom in operand.scope.symbols.each_atom(operand.length.atoms):
        source: Operand | None = operand
        while source is not None:
            yield source
            source = _earlier(source, atom.atoms, lambda _: False)


def _earlier(operand: Operand, atom: int, stops: Callable[[Variable], bool]) -> Operand | None:
    """Return the axis of an input, one node earlier, that holds the symbolic length `atom`."""
    scope, variable = operand.scope, operand.variable
    if scope.graph is not None and scope.parent is not None and variable in scope.inputs:
        position = scope.graph.sources[scope.inputs.index(variable)]
        inputs = [] if position is None else [scope.graph.node.inputs[position]]
        scope = scope.parent
    elif variable.owner is None or stops(variable) or variable in scope.inputs:
        return None
    else:
        inputs = variable.owner.inputs
    found = (Operand(scope, v, axis) for v in inputs for axis in range(len(scope.shape(v))))
    return next((each for each in found if each.length.atoms & atom), None)
