"""Test that a graph gives the same results however it is compiled, also at lengths 1 and 0."""

from pytensor_bcast.testing.equivalence import assert_rewrites_equivalent

__all__ = ["assert_rewrites_equivalent"]
