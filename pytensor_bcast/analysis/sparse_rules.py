"""The rules of sparse matrices, which do not stretch."""

from collections.abc import Sequence

from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.sparse import math

from pytensor_bcast.analysis.registry import Alignment, align_leading, alignments
from pytensor_bcast.ops.lengths import axis_length

_REFUSAL = (
    "A sparse matrix does not broadcast. Give both operands the same shape, or convert it with "
    "`dense_from_sparse`."
)

# The classes have been renamed between releases; their instances have not.
_OPS = (
    *(math.add_s_s, math.add_s_s_data, math.structured_add_s_v),
    *(math.mul_s_s, math.mul_s_d, math.mul_s_v),
)
_COMPARISONS = (math.equal_s_s, math.equal_s_d)


def _same_shape(op: Op, node: Apply) -> Sequence[Alignment]:
    found = align_leading(node, [0, 0])
    return [each._replace(refusal=_REFUSAL) for each in found]


@alignments.register(type(math.add_s_d))
def _add_dense(op: Op, node: Apply) -> Sequence[Alignment]:
    """Stretch the dense operand to the sparse one, as SciPy does. Stock's C code needs a copy."""
    return [
        Alignment(axis, ((1, axis),), target=axis_length(node.inputs[0], axis), dense=True)
        for axis in range(2)
    ]


for _op_class in (*map(type, _OPS), *(type(op).__bases__[0] for op in _COMPARISONS)):
    alignments.register(_op_class, _same_shape)
