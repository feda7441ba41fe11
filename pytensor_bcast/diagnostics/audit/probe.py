"""Evaluate the parts of a graph that decide a branch, or a length that depends on the data."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.printing import Print

from pytensor_bcast.analysis.registry import alignments
from pytensor_bcast.compat import IfElse


class Unknown(Exception):
    """A value cannot be had, or not without a risk of side effects."""


class Probe:
    """The values of one call, computed on demand by each Op's `perform`, with NumPy's rule."""

    def __init__(self, given: Mapping[Variable, object], outputs: Sequence[Variable]) -> None:
        self._values: dict[Variable, Any] = dict(given)
        self._outputs = outputs

    @cached_property
    def reached(self) -> set[Apply]:
        """The nodes that lie in no untaken branch."""
        found: set[Apply] = set()
        stack = list(self._outputs)
        while stack:
            if (node := stack.pop().owner) is not None and node not in found:
                found.add(node)
                stack += self._operands(node)
        return found

    def _operands(self, node: Apply) -> list[Variable]:
        if not isinstance(node.op, IfElse):
            return node.inputs
        condition, *branches = node.inputs
        n = len(node.outputs)
        return [condition, *(branches[:n] if self.value(condition) else branches[n:])]

    def value(self, variable: Variable) -> Any:
        """Return a variable's value, or raise `Unknown`."""
        stack = [variable]
        while stack:
            top = stack[-1]
            if isinstance(top, Constant):
                self._values[top] = top.data
            if top in self._values:
                stack.pop()
                continue
            operands = self._operands(top.owner)
            if waiting := [v for v in operands if v not in self._values]:
                stack += waiting
            else:
                results = _perform(top.owner, [self._values[v] for v in operands])
                self._values.update(zip(top.owner.outputs, results, strict=True))
        return self._values[variable]


def _perform(node: Apply, inputs: list[Any]) -> list[Any]:
    op = node.op
    if isinstance(op, IfElse | Print):
        return inputs[-len(node.outputs) :]
    if not _is_pure(op):
        raise Unknown(f"it needs the result of {op}, which the audit does not run twice")
    for positions in op.destroy_map.values():
        inputs[positions[0]] = deepcopy(inputs[positions[0]])
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        with np.errstate(all="ignore"):
            op.perform(node, _stretched(node, inputs), storage)
    except Exception as error:
        raise Unknown(f"{op} cannot be evaluated on its own") from error
    return [cell[0] for cell in storage]


def _is_pure(op: Op) -> bool:
    """Whether an Op is known to do nothing but compute its outputs."""
    op = getattr(op, "core_op", op)
    op = getattr(op, "scalar_op", op)
    inner = op.fgraph.toposort() if hasattr(op, "fgraph") else ()
    return (
        type(op).__module__.startswith(("pytensor.", "pytensor_bcast.", "pymc."))
        and not isinstance(op, FromFunctionOp | Print)
        and all(_is_pure(node.op) for node in inner)
    )


def _stretched(node: Apply, inputs: list[Any]) -> list[Any]:
    """Broadcast the operands against one another, since `perform` would refuse to."""
    for each in alignments(node.op, node):
        longer = {inputs[i].shape[j] for i, j in each.operands} - {1}
        if each.target is None and len(longer) == 1:
            for i, j in each.operands:
                if inputs[i].shape[j] == 1 and node.inputs[i].type.shape[j] is None:
                    inputs[i] = np.repeat(inputs[i], min(longer), axis=j)
    return inputs
