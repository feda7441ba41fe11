"""Sparse Ops whose names differ between the supported PyTensor releases."""

from pytensor.sparse import math

from pytensor_bcast.compat import _present

ADD_DENSE = _present(math, "AddSD", "AddSparseDense")
MULTIPLY_DENSE = _present(math, "SparseDenseMultiply", "MultiplySparseDense")
