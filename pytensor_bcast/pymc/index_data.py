"""The values of index arrays that follow from a model's data alone."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from pymc.data import MinibatchOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i

from pytensor_bcast import compat
from pytensor_bcast.pymc.axes import PASSING
from pytensor_bcast.pymc.dim_names import Step

_CHEAP = (DimShuffle, Elemwise, Join, Reshape, ScalarFromTensor, TensorFromScalar)
_SHAPES = (MakeVector, Shape, Shape_i)


def index_values(step: Step, index: Variable, data: Mapping[Variable, object]) -> np.ndarray | None:
    """Return the entries that a node's index has, over all minibatches and all steps of a scan."""
    while (node := index.owner) is not None:
        if isinstance(node.op, (ScalarFromTensor, *PASSING)):
            index = node.inputs[0]
        elif isinstance(node.op, MinibatchOp):
            index = node.inputs[node.outputs.index(index)]
        else:
            break
    graph, outer = step.scope.graph, step.parent
    if graph is None or outer is None or index not in graph.inputs:
        return _computed(index, data)
    position, op = graph.inputs.index(index), outer.node.op
    source, is_known = graph.sources[position], position in graph.invariant
    if isinstance(op, Scan):
        is_known |= position < op.info.n_seqs and not op.info.as_while
    if source is None or not is_known:
        return None
    return index_values(outer, outer.node.inputs[source], data)


def _computed(index: Variable, data: Mapping[Variable, object]) -> np.ndarray | None:
    """Return an index's value, if indexing and elementwise arithmetic make it from `data`."""
    found = dict(data)

    def value(variable: Variable) -> object:
        return variable.data if isinstance(variable, Constant) else found[variable]

    with suppress(Exception), np.errstate(all="ignore"):
        for node in toposort([index]):
            if isinstance(node.op, PASSING):
                found[node.outputs[0]] = value(node.inputs[0])
            elif isinstance(node.op, (*_CHEAP, *_SHAPES, *compat.INDEX_READS)):
                cells: list[list[object]] = [[None] for _ in node.outputs]
                # A copy, since an Op may keep what it prepares on the node.
                copy = node.clone()
                copy.op.perform(copy, list(map(value, node.inputs)), cells)
                found.update(zip(node.outputs, (cell[0] for cell in cells), strict=True))
            else:
                return None
        result = np.asarray(value(index))
        return result if result.dtype.kind in "iu" else None
    return None
