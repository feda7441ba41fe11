"""Evaluate symbolic lengths for given inputs, without running the graph."""

from collections.abc import Mapping, Sequence

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable

from pytensor_bcast.analysis import symbols
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.symbols import Length

#: The value of each symbolic length that the inputs decide.
Known = dict[Length, int]


def shared_values(inputs: Sequence[Variable]) -> dict[int, object]:
    """Return the current values of the shared variables, by their position in `inputs`."""
    return {
        i: v.container.storage[0] for i, v in enumerate(inputs) if isinstance(v, SharedVariable)
    }


def evaluate(scope: Scope, given: Mapping[int, object]) -> Known:
    """Return the value of each length that the inputs, given by position, decide."""
    known: Known = {}
    for _ in range(2 if scope.aliases else 1):
        extend(known, scope.symbols.lengths, given)
        for length in scope.aliases:
            if length in known:
                known.setdefault(scope.find(length), known[length])
    return known


def extend(known: Known, lengths: Sequence[Length], given: Mapping[int, object]) -> None:
    """Add the values of `lengths` to `known`. Each must come after those that it depends on."""
    for length in lengths:
        if length not in known and (value := _value(length, known, given)) is not None:
            known[length] = value


def _value(length: Length, known: Known, given: Mapping[int, object]) -> int | None:
    args = [known.get(arg) for arg in length.args]
    if length.kind == "join":
        longer = {n for n in args if n not in (1, None)}
        return longer.pop() if len(longer) == 1 else None if longer or None in args else 1
    return symbols.evaluate(length, args, given)
