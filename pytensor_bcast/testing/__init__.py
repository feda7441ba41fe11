"""Test that a graph means the same however it is compiled, whichever lengths are 1 or 0."""

from pytensor_bcast.testing.equivalence import assert_rewrites_equivalent

__all__ = ["assert_rewrites_equivalent"]
