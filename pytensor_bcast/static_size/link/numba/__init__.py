"""Numba code for the fixed-size Ops."""
