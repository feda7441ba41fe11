"""Numba and JAX dispatch for the batching Ops."""
