"""Keep the assumptions on a function's inputs, which `function` would cut off."""

from collections.abc import Sequence

from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs

from pytensor_bcast import compat
from pytensor_bcast.ops.checked import Checked, checked


def has_assumption(variable: Variable) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, Checked)


def assumption_chain(variable: Variable) -> list[Variable]:
    """Return a variable, and what it was before each assumption that it carries."""
    chain = [variable]
    while has_assumption(chain[-1]):
        chain.append(chain[-1].owner.inputs[0])
    return chain


def keep_on_inputs(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """Return the outputs with the assumptions that the inputs themselves carry.

    After ``x = assume_not_one(x)``, ``function([x], ...)`` cuts the graph below the check.
    """
    stands_for = {earlier: v for v in inputs for earlier in assumption_chain(v)} | {
        v: v for v in inputs
    }
    known = list(stands_for)
    checks = {
        v: [
            check
            for link in assumption_chain(v)[:-1]
            for check in link.owner.inputs[1:]
            if all(s in stands_for or isinstance(s, Constant) for s in graph_inputs([check], known))
        ]
        for v in inputs
    }
    old = list(dict.fromkeys(check for each in checks.values() for check in each))
    new = dict(zip(old, compat.clone_graph(known, old, list(stands_for.values())), strict=True))
    stand_ins = [checked(v, map(new.__getitem__, checks[v])) for v in inputs]
    return compat.clone_graph(inputs, outputs, stand_ins)
