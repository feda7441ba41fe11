"""Remember how stock derived one graph from another, such as a gradient or a log-density.

Each step may lose a broadcast. The notes are kept in the nodes' tags, which follow a graph through
`clone_replace`, `givens` and compilation.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast.analysis.walk import may_broadcast

_identities = count()


class DerivationNotes(dict[int | None, tuple["Derivation", int]]):
    """For each output of a node: the derivation that made it, and its result's position."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return dict, ()  # The program's pickles must not name this package.


class Edges(NamedTuple):
    """A node's inputs and notes at the time of a snapshot."""

    inputs: tuple[Variable, ...]
    origins: DerivationNotes
    #: Shared by the node and all copies of it.
    identity: int


class Snapshot:
    """A record of a graph's edges, kept because stock's rewrites change nodes in place."""

    def __init__(self, outputs: Sequence[Variable], others: Iterable[Variable] = ()) -> None:
        self.outputs = list(outputs)
        self.nodes: dict[Apply, Edges] = {}
        for node in toposort([*outputs, *others]):
            tag = vars(node.tag)
            identity = tag.setdefault("audit_identity", next(_identities))
            self.nodes[node] = Edges(tuple(node.inputs), tag.get("audit_origins", {}), identity)

    def roots(self, outputs: Sequence[Variable]) -> list[Variable]:
        """Return the variables without an owner on which some of the graph's depend."""
        found = list(dict.fromkeys(outputs))
        seen = set(found)
        for variable in found:
            for each in self.nodes[variable.owner].inputs if variable.owner else ():
                if each not in seen:
                    seen.add(each)
                    found.append(each)
        return [variable for variable in found if variable.owner is None]


def is_of_interest(nodes: Sequence[Apply]) -> bool:
    """Whether the nodes, or those that they were derived from, may broadcast at run time."""
    return any(getattr(node.tag, "audit_origins", None) for node in nodes) or may_broadcast(nodes)


@dataclass(eq=False)
class Derivation:
    """One call that made a graph from another."""

    #: The call's arguments, and all of `parts`.
    before: Snapshot
    after: Snapshot
    #: For each result: a variable of its shape, and then what it was derived from, as written.
    parts: Sequence[Sequence[Variable]]
    #: Makes the call again, given new outputs of `before`. None if the first part is the result.
    retake: Callable[[Sequence[Variable]], list[Variable]] | None = None

    @classmethod
    def of_call(
        cls,
        function: Callable,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        results: Sequence[Variable],
        parts: Sequence[Sequence[Variable]],
    ) -> "Derivation":
        """Describe a call that can be made again, and has left its arguments as they were."""
        given = list(variables_in((args, kwargs)))
        arguments = with_variables((args, kwargs), iter(given))  # The caller may change its own.

        def retake(variables: Sequence[Variable]) -> list[Variable]:
            new: Any = with_variables(arguments, iter(variables))
            return list(variables_in(function(*new[0], **new[1])))

        return cls(Snapshot(given, variables_in(parts)), Snapshot(results), parts, retake)

    def record(self) -> None:
        """Tag the results with this derivation."""
        for position, result in enumerate(self.after.outputs):
            if result.owner is not None:
                tag = result.owner.tag
                tag.audit_origins = DerivationNotes(getattr(tag, "audit_origins", {}))
                tag.audit_origins[result.index] = self, position

    def replaced_roots(
        self, position: int, copy: Variable, graph: Snapshot
    ) -> dict[Variable, Variable] | None:
        """Return what replaces each root in a copy of a result, or None if other nodes changed."""
        roots: dict[Variable, Variable] = {}
        stack, seen = [(self.after.outputs[position], copy)], set()
        while stack:
            old, new = stack.pop()
            if old.owner is None:
                roots.setdefault(old, new)
            elif (old.owner, new.owner) not in seen:
                seen.add((old.owner, new.owner))
                was, now = self.after.nodes[old.owner], graph.nodes.get(new.owner)
                if now is None:
                    return None
                if now.identity == was.identity and len(now.inputs) == len(was.inputs):
                    stack += zip(was.inputs, now.inputs, strict=True)
                elif isinstance(new.owner.op, SpecifyShape):  # Cloning restores a type this way.
                    stack.append((old, now.inputs[0]))
                else:
                    return None
        return roots


def variables_in(tree: object) -> Iterator[Variable]:
    """Yield the variables in nested lists, tuples and dicts."""
    if isinstance(tree, Variable):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for item in tree.items() if isinstance(tree, dict) else tree:
            yield from variables_in(item)


def with_variables(tree: object, variables: Iterator[Variable]) -> object:
    """Return a copy of `tree` with other variables, in the order of `variables_in`."""
    if isinstance(tree, Variable):
        return next(variables)
    if isinstance(tree, list | tuple | dict):
        items = tree.items() if isinstance(tree, dict) else tree
        kind: type = next(each for each in (list, tuple, dict) if isinstance(tree, each))
        return kind([with_variables(item, variables) for item in items])
    return tree
