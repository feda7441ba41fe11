"""Evaluate parts of a graph in Python, such as a condition or an index, without compiling."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, NoReturn

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.printing import Print

from pytensor_bcast.analysis.registry import alignments
from pytensor_bcast.compat import IfElse


class UnknownValue(Exception):
    """A value cannot be computed, or not without a risk of side effects."""


def _no_value(variable: Variable) -> NoReturn:
    raise UnknownValue(f"`{variable}` has no value")


class Evaluator:
    """Computes values on demand with each Op's `perform`, and broadcasts as NumPy does.

    Parameters
    ----------
    given : mapping
        The values of the inputs.
    may_run : callable
        Whether an Op may be run.
    missing : callable, optional
        Returns the value of an input that is not in `given`, or raises `UnknownValue`.
    """

    def __init__(
        self,
        given: Mapping[Variable, object],
        may_run: Callable[[Op], bool],
        missing: Callable[[Variable], object] = _no_value,
    ) -> None:
        self.values: dict[Variable, Any] = dict(given)
        self._may_run, self._missing = may_run, missing

    def operands(self, node: Apply) -> list[Variable]:
        """Return the inputs that a node needs: of an `ifelse`, the condition and taken branch."""
        if not isinstance(node.op, IfElse):
            return node.inputs
        condition, *branches = node.inputs
        n = len(node.outputs)
        return [condition, *(branches[:n] if self.value(condition) else branches[n:])]

    def value(self, variable: Variable) -> Any:
        """Return a variable's value, or raise `UnknownValue`."""
        stack = [variable]
        while stack:
            top = stack[-1]
            if top in self.values:
                stack.pop()
            elif (node := top.owner) is None:
                self.values[top] = top.data if isinstance(top, Constant) else self._missing(top)
            elif not isinstance(node.op, IfElse | Print) and not self._may_run(node.op):
                raise UnknownValue(f"it needs the result of {node.op}, which is not run twice")
            elif waiting := [v for v in self.operands(node) if v not in self.values]:
                stack += waiting
            else:
                results = _perform(node, [self.values[v] for v in self.operands(node)])
                self.values.update(zip(node.outputs, results, strict=True))
        return self.values[variable]


def reached_nodes(
    outputs: Iterable[Variable], operands: Callable[[Apply], list[Variable]]
) -> set[Apply]:
    """Return the nodes that `outputs` need, given the inputs that each node needs."""
    found: set[Apply] = set()
    stack = list(outputs)
    while stack:
        if (node := stack.pop().owner) is not None and node not in found:
            found.add(node)
            stack += operands(node)
    return found


def _perform(node: Apply, inputs: list[Any]) -> list[Any]:
    op = node.op
    if isinstance(op, IfElse | Print):
        return inputs[-len(node.outputs) :]
    for positions in op.destroy_map.values():
        inputs[positions[0]] = deepcopy(inputs[positions[0]])
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        with np.errstate(all="ignore"):
            # On a copy, since an Op may keep what it prepares on the node.
            op.perform(node.clone(), _stretched(node, inputs), storage)
    except Exception as error:  # `perform` may raise anything for inputs that do not fit.
        raise UnknownValue(f"{op} cannot be evaluated on its own") from error
    return [cell[0] for cell in storage]


def _stretched(node: Apply, inputs: list[Any]) -> list[Any]:
    """Broadcast the operands against one another, since `perform` would refuse to."""
    for each in alignments(node.op, node):
        longer = {inputs[i].shape[j] for i, j in each.operands} - {1}
        if each.target is None and len(longer) == 1:
            for i, j in each.operands:
                if inputs[i].shape[j] == 1 and node.inputs[i].type.shape[j] is None:
                    inputs[i] = np.repeat(inputs[i], min(longer), axis=j)
    return inputs
