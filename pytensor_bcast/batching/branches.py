"""Build a `Cond` node from the graphs of two branches."""

from collections.abc import Iterable, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort

from pytensor_bcast.batching.expected_shapes import expected_shapes
from pytensor_bcast.batching.ops.examplewise import Cond
from pytensor_bcast.batching.ops.results import Result
from pytensor_bcast.batching.subgraphs import is_differentiable
from pytensor_bcast.batching.traversal import Predicate, inputs_of, is_rng, states_of
from pytensor_bcast.ops.subgraph import Subgraph


def build_cond(
    pred: Variable,
    sides: Sequence[Sequence[Variable]],
    is_inside: Sequence[Predicate],
    mismatches: Sequence[str],
    tested: Iterable[Variable] = (),
) -> tuple[list[Variable], dict[Variable, Variable]]:
    """Return the outputs of the branch that `pred` picks, and each generator's next state.

    `sides` has the outputs of both branches, and `is_inside` says which variables each computes
    itself. `mismatches` has for each output an error template that receives two shapes. Variables
    of `tested` that only the predicate reads get a gradient of zero, as they do with `switch`.
    """
    found = [inputs_of(side, test) for side, test in zip(sides, is_inside, strict=True)]
    tested = [v for v in tested if is_differentiable(v) and not isinstance(v, Constant)]
    operands = list(dict.fromkeys([*found[0], *found[1], *tested]))
    rngs = [index for index, operand in enumerate(operands) if is_rng(operand)]
    arrays = [index for index, output in enumerate(sides[0]) if not is_rng(output)]

    graphs = []
    sources: dict[Variable, Variable] = {}
    for side in sides:
        nodes = list(toposort(side, blockers=operands))
        states = [states_of(operands[index], nodes) for index in rngs]
        sources |= {state: chain[0] for chain in states for state in chain}
        graphs.append(Subgraph(operands, [*(side[i] for i in arrays), *(s[-1] for s in states)]))
    results = [Result("sum", mismatches[index]) for index in arrays]
    results += [Result("rng", operand=index) for index in rngs]
    mapped = [False] * len(operands)
    expected = list(zip(*(expected_shapes(g, operands, mapped) for g in graphs), strict=True))
    op = Cond(graphs, mapped, results)
    outputs = op.apply(pred if pred.type.dtype == "bool" else pt.neq(pred, 0), operands, expected)

    updates = {
        operands[index]: new for index, new in zip(rngs, outputs[len(arrays) :], strict=True)
    }
    chosen = dict(zip(arrays, outputs, strict=False))
    for index, (first, second) in enumerate(zip(*sides, strict=True)):
        if index not in chosen:
            if sources[first] is not sources[second]:
                raise TypeError("cond: the branches must return states of the same generator.")
            chosen[index] = updates[sources[first]]
    return [chosen[index] for index in range(len(sides[0]))], updates
