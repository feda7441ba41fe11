"""Write out the nodes that a loop can hold only as their parts."""

from math import inf, prod

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.tensor.subtensor import IncSubtensor

from pytensor_bcast import compat
from pytensor_bcast.graphs import substitute

_NAMES = {"Softmax", "LogSoftmax", "SoftmaxGrad", "LogSumExp", "LogAddExp", "XLogY", "XLog1PY"}
_NAMES |= {"FusibleSymbolicOpDerivative"}
#: The most elements that a table may have if it is to be kept twice.
SMALL_TABLE = 4096


def expand(fgraph: FunctionGraph) -> None:
    """``softmax(x)`` becomes ``e / e.sum()`` with ``e = exp(x - x.max())``, and so on."""
    while nodes := list(filter(_is_compound, fgraph.toposort())):
        for node in nodes:
            pairs = zip(node.outputs, _parts(node), strict=True)
            fgraph.replace_all([(old, new) for old, new in pairs], reason="bcast_accelerate")
        MergeOptimizer().rewrite(fgraph)  # A softmax and its logarithm share most of the work.


def _is_compound(node: Apply) -> bool:
    cls = type(node.op)
    is_stock = cls.__module__.startswith("pytensor.tensor.") and cls.__name__ in _NAMES
    return is_stock and node.outputs[0].type.dtype in ("float32", "float64")


def _parts(node: Apply) -> list[Variable]:
    if hasattr(node.op, "fgraph"):
        inputs, outputs = compat.inner_variables(node.op)
        return substitute(outputs, dict(zip(inputs, node.inputs, strict=True)))
    # Before 3.0 these Ops have code of their own, and no inner graph.
    axis, name = node.op.axis, type(node.op).__name__
    x = pt.as_tensor_variable(node.inputs[-1])
    if name == "SoftmaxGrad":
        weighted = node.inputs[0] * x
        return [weighted - weighted.sum(axis, keepdims=True) * x]
    shifted = x - x.max(axis, keepdims=True)
    total = (raised := pt.exp(shifted)).sum(axis, keepdims=True)
    return [raised / total if name == "Softmax" else shifted - pt.log(total)]


def separate_scatters(fgraph: FunctionGraph) -> None:
    """``a[i].inc(x)[j].inc(y)`` becomes ``a[i].inc(x) + zeros[j].inc(y)``, which takes one pass.

    That is the gradient of a parameter that is looked up twice, as in ``skill[i] - skill[j]``.
    """
    scatters = [node for node in fgraph.toposort() if _is_scatter(node)]
    for node in reversed(scatters):
        table, *others = node.inputs
        if _is_scatter(table.owner) and prod(n or inf for n in table.type.shape) <= SMALL_TABLE:
            zeros = pt.constant(np.zeros(table.type.shape, table.type.dtype))
            new = pt.add(table, node.op(zeros, *others))
            fgraph.replace(node.outputs[0], new, reason="bcast_accelerate")


def _is_scatter(node: Apply | None) -> bool:
    if node is None or type(op := node.op) not in compat.INDEX_WRITES or type(op) is IncSubtensor:
        return False
    is_float = node.outputs[0].type.dtype.startswith("float")
    return is_float and not (op.set_instead_of_inc or op.inplace or compat.ignores_duplicates(op))
