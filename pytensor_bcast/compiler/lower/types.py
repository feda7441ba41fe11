"""Which variables native code holds as arrays."""

from pytensor.graph.type import Type
from pytensor.scalar import ScalarType
from pytensor.tensor import TensorType

from pytensor_bcast.compiler.ir.scalars import DTYPES


def is_native(kind: Type) -> bool:
    """Whether a type is a dense array or a scalar of a real dtype. All others stay objects."""
    return (type(kind) is TensorType or isinstance(kind, ScalarType)) and kind.dtype in DTYPES
