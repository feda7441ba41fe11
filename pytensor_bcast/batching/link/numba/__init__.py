"""Numba code for the batching Ops."""
