"""Vectorised loops for the Numba back end."""
