"""Graph queries that batching needs: dependencies, inputs, and the states of generators."""

from collections.abc import Callable, Iterable, Sequence

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.random.type import RandomType

Predicate = Callable[[Variable], bool]


def is_rng(variable: Variable) -> bool:
    """Whether a variable is a random generator."""
    return isinstance(variable.type, RandomType)


def outputs_of(nodes: Iterable[Apply]) -> set[Variable]:
    """Return all the outputs of some nodes."""
    return {variable for node in nodes for variable in node.outputs}


def free_inputs(nodes: Sequence[Apply]) -> list[Variable]:
    """Return the variables that some nodes read but do not compute."""
    computed = outputs_of(nodes)
    return list(dict.fromkeys(v for node in nodes for v in node.inputs if v not in computed))


def inputs_of(outputs: Sequence[Variable], is_inside: Predicate) -> list[Variable]:
    """Return the inputs of the subgraph of `outputs` whose variables satisfy `is_inside`."""
    reached = walk(outputs, lambda v: v.owner.inputs if v.owner and is_inside(v) else None)
    return [v for v in reached if not is_inside(v) or not (v.owner or isinstance(v, Constant))]


def downstream(
    nodes: Iterable[Apply],
    sources: Iterable[Variable],
    is_source: Callable[[Apply], bool] = lambda node: False,
) -> list[Apply]:
    """Return the source nodes, and those that depend on them or on `sources`.

    `nodes` must be in topological order, and so is the result.
    """
    affected, found = set(sources), []
    for node in nodes:
        if not affected.isdisjoint(node.inputs) or is_source(node):
            affected.update(node.outputs)
            found.append(node)
    return found


def upstream(nodes: Sequence[Apply], targets: Iterable[Apply]) -> list[Apply]:
    """Return those of `nodes`, in their topological order, that are targets or that one needs."""
    needed = set(targets)
    for node in reversed(nodes):
        if node in needed:
            needed.update(variable.owner for variable in node.inputs)
    return [node for node in nodes if node in needed]


def states_of(rng: Variable, nodes: Sequence[Apply]) -> list[Variable]:
    """Return a generator and its successive states in `nodes`, which are in topological order."""
    states = [rng]
    for node in nodes:
        for state in [variable for variable in node.inputs if variable in states]:
            before, after = ([v for v in side if is_rng(v)] for side in (node.inputs, node.outputs))
            updates = node.op.update(node) if hasattr(node.op, "update") else {}
            if state in updates:
                states.append(updates[state])
            elif len(before) == len(after):
                states.append(after[before.index(state)])
            else:
                raise ValueError(
                    f"{node.op} draws from a generator without returning its next state, so it "
                    "would repeat its draws. Add that state to its outputs."
                )
    return states
