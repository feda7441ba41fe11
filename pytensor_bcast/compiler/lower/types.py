"""Which variables native code holds as arrays."""

import sys

from pytensor.graph.type import Type
from pytensor.scalar import ScalarType
from pytensor.tensor import TensorType

from pytensor_bcast.compiler.ir.scalars import DTYPES


def is_native(kind: Type) -> bool:
    """Whether a type is a dense array or a scalar of a real dtype. All others stay objects."""
    is_named = type(kind) is getattr(sys.modules.get("pytensor.xtensor.type"), "XTensorType", None)
    is_array = type(kind) is TensorType or is_named
    return (is_array or isinstance(kind, ScalarType)) and getattr(kind, "dtype", None) in DTYPES
