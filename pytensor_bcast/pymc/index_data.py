"""The values of index arrays that follow from a model's data alone."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Join, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape

from pytensor_bcast import compat
from pytensor_bcast.pymc.axes import PASSING

_CHEAP = (DimShuffle, Elemwise, Join, Reshape, ScalarFromTensor, TensorFromScalar)


def index_values(index: Variable, data: Mapping[Variable, object]) -> np.ndarray | None:
    """Return an index's value, if indexing and elementwise arithmetic make it from `data`."""
    found = dict(data)

    def value(variable: Variable) -> object:
        return variable.data if isinstance(variable, Constant) else found[variable]

    with suppress(Exception), np.errstate(all="ignore"):
        for node in toposort([index]):
            if isinstance(node.op, PASSING):
                found[node.outputs[0]] = value(node.inputs[0])
            elif isinstance(node.op, (*_CHEAP, *compat.INDEX_READS)):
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
