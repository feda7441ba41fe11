"""The base class of the broadcasting Ops."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike, TensorVariable

from pytensor_bcast.compat import PortableOp
from pytensor_bcast.ops.c_code import SelfVersionedCOp

#: What `infer_shape` takes and returns: a symbolic shape for each variable.
TensorShapes = Sequence[Sequence[Variable]]


class TensorOp(PortableOp, SelfVersionedCOp):
    """An Op with C code whose one output is a tensor."""

    if TYPE_CHECKING:

        def __call__(self, *inputs: TensorLike, **options: Any) -> TensorVariable: ...

    def output(self, *inputs: TensorLike) -> TensorVariable:
        """Build a node and return its output, without the overhead of `Op.__call__`."""
        return cast(TensorVariable, self.make_node(*cast(Sequence[Variable], inputs)).outputs[0])
