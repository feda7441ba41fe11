"""The Numba code of `MatrixLoop`."""
