"""Factor and solve batches of small matrices on Numba, without a LAPACK call for each."""

from pytensor_bcast import link as _link
from pytensor_bcast.accelerate.matrices.rewrite import tiny_matrices

__all__ = ["tiny_matrices"]

_link.register(f"{__name__}.link")
