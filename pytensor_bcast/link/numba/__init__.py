"""Numba implementations: cached, and never in object mode."""
