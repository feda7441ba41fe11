"""Turn `ifelse` into `cond` before a graph is batched, so that it stays lazy for each example."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort, walk

from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.batching.branches import build_cond
from pytensor_bcast.batching.lengths import ShapeComparison
from pytensor_bcast.batching.subgraphs import is_dense
from pytensor_bcast.batching.traversal import (
    Predicate,
    downstream,
    free_inputs,
    inputs_of,
    outputs_of,
    upstream,
)
from pytensor_bcast.compat import IfElse
from pytensor_bcast.graphs import cloned, inherit, rebuild, substitute
from pytensor_bcast.rewrites.draws import is_draw

_RAGGED = (
    "vmap: a result is ragged: the shape that IfElse gives depends on the example: it is {} for "
    "one and {} for another. Pad the branches to one shape and use `pytensor_bcast.cond`."
)
#: The most nodes of one graph that are copied into both branches. Nested copies multiply.
_MOST_COPIES = 400


def _nodes(outputs: Sequence[Variable], given: Container[Variable]) -> list[Apply]:
    return list(toposort(outputs, blockers=inputs_of(outputs, lambda v: v not in given)))


def _sides(values: Sequence[Variable]) -> list[list[Variable]]:
    return [list(values[: len(values) // 2]), list(values[len(values) // 2 :])]


def _evaluated(outputs: Iterable[Variable], given: Container[Variable]) -> set[Variable]:
    """Return the variables that are computed whichever branches are taken."""

    def expand(variable: Variable) -> list[Variable] | None:
        if (node := variable.owner) is None or variable in given:
            return None
        return [*node.outputs, *(node.inputs[:1] if isinstance(node.op, IfElse) else node.inputs)]

    return set(walk(outputs, expand))


def _of_uncertain_shape(node: Apply, given: Container[Variable], strict: bool) -> list[Variable]:
    """Return the outputs of an `ifelse` to which its branches may give different lengths.

    Unless `strict`, lengths that differ only if one of them stretches are taken to be equal.
    """
    values = node.inputs[1:]
    if not any(getattr(value.type, "ndim", 0) for value in values):
        return []
    inputs = [v for v in inputs_of(values, lambda v: v not in given) if not isinstance(v, Constant)]
    scope = analyse(inputs, values)
    return [
        output
        for output, *pair in zip(node.outputs, *_sides(values), strict=True)
        if any(
            a is not b and (strict or not a.atoms & b.atoms)
            for a, b in zip(*map(scope.shape, pair), strict=True)
        )
    ]


def _readers(node: Apply, nodes: Sequence[Apply], uncertain: Collection[Variable]) -> list[Apply]:
    """Return the nodes after an `ifelse`, up to the last whose shapes depend on the branch."""
    after = downstream(nodes, node.outputs)
    computed = outputs_of(after)
    shapes = ShapeComparison(
        dict.fromkeys([*node.outputs, *free_inputs(after)]), {*uncertain, *computed}, (), uncertain
    )

    def is_ragged(variable: Variable) -> bool:
        if variable not in computed:
            return variable in uncertain
        return not is_dense(variable) or shapes.verdict(variable) != "same"

    return upstream(after, (n for n in after if any(map(is_ragged, [*n.inputs, *n.outputs]))))


class _Converter:
    """Convert the `ifelse` nodes of one graph, and record the original of each new variable."""

    def __init__(self) -> None:
        self.originals: dict[Variable, Variable] = {}
        self.copies = 0

    def rebuilt(
        self,
        outputs: Sequence[Variable],
        replace: dict[Variable, Variable],
        visit: Callable[[Apply, list[Variable]], Sequence[Variable] | None] = lambda *_: None,
    ) -> list[Variable]:
        new = rebuild(outputs, replace, visit)
        self.originals |= {copy: self.originals.get(old, old) for old, copy in new.items()}
        return new.of(outputs)

    def absorb_readers(
        self, node: Apply, outputs: Sequence[Variable], given: Collection[Variable]
    ) -> Sequence[Variable]:
        """Rewrite `ifelse(c, a, b).sum()` as `ifelse(c, a.sum(), b.sum())`, if shapes require."""
        nodes, evaluated = _nodes(outputs, given), _evaluated(outputs, given)
        for strict in (True, False):
            if not (uncertain := _of_uncertain_shape(node, given, strict)):
                return outputs
            readers = _readers(node, nodes, uncertain)
            if not any(isinstance(other.op, IfElse) for other in readers):
                break
        moved = {node, *readers}
        read = {*outputs, *(v for other in nodes if other not in moved for v in other.inputs)}
        results = [v for other in (node, *readers) for v in other.outputs if v in read]
        if (
            not readers
            or self.copies + len(readers) > _MOST_COPIES
            or not evaluated.issuperset(results)
            or any(map(is_draw, readers))
            or not all(map(is_dense, results))
        ):
            return outputs
        self.copies += len(readers)
        kept = {v: v for other in readers for v in other.inputs if v.owner not in moved}
        try:
            values = [
                value
                for side in _sides(node.inputs[1:])
                for value in substitute(results, kept | dict(zip(node.outputs, side, strict=True)))
            ]
        except (TypeError, ValueError, IndexError):
            return outputs  # The readers do not fit a branch, but it may never be taken.
        wider = IfElse(len(results)).make_node(node.inputs[0], *values).outputs
        return self.rebuilt(outputs, {v: v for v in given} | dict(zip(results, wider, strict=True)))

    def convert(
        self, outputs: Sequence[Variable], given: Collection[Variable], eager: Collection[Variable]
    ) -> list[Variable]:
        """Return `outputs` with a `cond` for each `ifelse`. No branch computes any of `eager`."""
        roots: Sequence[Variable] = [*outputs, *eager]
        # Start with the last `ifelse`, so that an earlier one absorbs it as a single node.
        count = len(self.choices(roots, given))
        for index in reversed(range(count)):
            for node in self.choices(roots, given)[index : index + 1]:
                roots = self.absorb_readers(node, roots, given)
        evaluated, outside = _evaluated(roots, given), set(given)

        def is_inside(variable: Variable) -> bool:
            is_input = variable.owner is None and not isinstance(variable, Constant)
            return not is_input and variable not in outside

        def visit(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
            if node.outputs[0] not in evaluated:
                return None
            if isinstance(node.op, IfElse):
                sides = [self.convert(side, outside, ()) for side in _sides(inputs[1:])]
                tested = inputs_of(inputs[:1], lambda v: v not in given)
                mismatches = [_RAGGED] * len(node.outputs)
                new, _ = build_cond(inputs[0], sides, [is_inside] * 2, mismatches, tested)
                inherit(node, new)
            else:
                new = node.outputs if inputs == node.inputs else cloned(node, inputs).outputs
            outside.update(new)
            return new

        return self.rebuilt(roots, {v: v for v in given}, visit)[: len(outputs)]

    @staticmethod
    def choices(outputs: Sequence[Variable], given: Container[Variable]) -> list[Apply]:
        """Return the `ifelse` nodes that are not inside a branch of another."""
        evaluated = _evaluated(outputs, given)
        nodes = (node for node in _nodes(outputs, given) if isinstance(node.op, IfElse))
        return [node for node in nodes if node.outputs[0] in evaluated]


def as_conds(
    outputs: Sequence[Variable], mapped: Collection[Variable], is_own: Predicate
) -> tuple[Sequence[Variable], Predicate]:
    """Replace each `ifelse` by a `cond`, and extend `is_own` to the new graph.

    A branch computes what is needed only under some condition, even if other branches compute it
    too. Draws, and what the mapped function closes over, are computed whichever branch is taken.
    """
    nodes = list(toposort(outputs, blockers=mapped))
    if not any(isinstance(node.op, IfElse) for node in nodes):
        return outputs, is_own
    own = downstream(nodes, mapped, lambda node: is_own(node.outputs[0]))
    given = {*mapped, *outputs_of(set(nodes).difference(own))}
    draws = [v for node in filter(is_draw, nodes) for v in node.outputs]
    converter = _Converter()
    converted = converter.convert(outputs, given, draws)
    return converted, lambda variable: is_own(converter.originals.get(variable, variable))
